-- The journal's tables, and the rules that PostgreSQL applies to every write. They share the
-- schema "heeler" with an installation of Procrastinate, whose jobs say who runs which task.
--
-- Each function is called as one statement. So a client that freezes holds no lock.
-- Against deadlocks, locks are taken in one order: an owner, turns, tasks by id, jobs.

CREATE TABLE format (version integer NOT NULL, procrastinate text NOT NULL);

CREATE TABLE tasks (
    id text COLLATE "C" PRIMARY KEY,
    agent text NOT NULL,
    "user" text,
    prompt text NOT NULL,
    status text NOT NULL,
    submitted_at float8 NOT NULL,
    ended_at float8,
    due_at float8 NOT NULL,
    version integer NOT NULL,
    last_seq integer NOT NULL,
    needs text NOT NULL,
    owner text,
    job bigint,
    queue text NOT NULL,
    key text,
    session text,
    place bigint,
    root text COLLATE "C"
) WITH (fillfactor = 85);
CREATE UNIQUE INDEX keys ON tasks (key) WHERE key IS NOT NULL;
CREATE INDEX turns ON tasks (session, place) WHERE session IS NOT NULL;
CREATE INDEX unsettled ON tasks (id) WHERE needs != 'nothing';
CREATE INDEX orphans ON tasks (due_at) WHERE needs = 'adoption';
CREATE INDEX troubled ON tasks (status, id) WHERE status != 'completed' AND ended_at IS NOT NULL;
CREATE SEQUENCE places;

CREATE TABLE events (
    task_id text COLLATE "C",
    first_seq integer,
    last_seq integer NOT NULL,
    lines bytea NOT NULL,
    PRIMARY KEY (task_id, first_seq)
);

CREATE TABLE words (
    place bigserial,
    task_id text COLLATE "C",
    subject text,
    word bytea NOT NULL,
    PRIMARY KEY (task_id, subject)
);

-- What Procrastinate does not record of a worker.
CREATE TABLE owners (
    id text PRIMARY KEY,
    worker bigint NOT NULL UNIQUE REFERENCES procrastinate_workers,
    lease interval NOT NULL,
    about bytea NOT NULL
);

CREATE TABLE locks (
    token bigserial PRIMARY KEY,
    name text NOT NULL,
    owner text NOT NULL REFERENCES owners ON DELETE CASCADE,
    task_id text NOT NULL,
    EXCLUDE USING hash (name WITH =)
);

CREATE TABLE trips (name text PRIMARY KEY, until float8 NOT NULL);

CREATE TYPE entry AS (
    task_id text COLLATE "C", first_seq integer, last_seq integer, version integer,
    status text, ended_at float8, needs text, claimant text,
    agent text, "user" text, prompt text, submitted_at float8, due_at float8,
    queue text, key text, session text, root text
);

-- Whoever numbers something under one of these names commits before the next one does. Names share
-- 2,048 locks, because the server has room for only some thousands.
CREATE FUNCTION take_turns(names text[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(1214604652, turn) FROM (
        SELECT DISTINCT hashtext(name) & 2047 AS turn FROM unnest(names) AS name
        WHERE name IS NOT NULL ORDER BY turn
    ) AS turns;
END
$$;

CREATE FUNCTION requeue(job bigint, delay interval) RETURNS void LANGUAGE sql AS $$
    SELECT procrastinate_retry_job_v2(id, now() + delay, NULL, NULL, NULL)
    FROM procrastinate_jobs WHERE id = job AND status = 'doing'
$$;

-- Brings a task's job into line with what the task needs, and returns its id.
CREATE FUNCTION settle_job(job bigint, e entry, worker bigint) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    args jsonb := jsonb_build_object('task_id', e.task_id);
BEGIN
    IF e.needs NOT IN ('owner', 'adoption') THEN
        PERFORM procrastinate_finish_job_v1(job, 'succeeded', true)
        FROM procrastinate_jobs WHERE id = job AND status IN ('todo', 'doing');
        RETURN NULL;
    ELSIF e.needs = 'adoption' AND job IS NULL THEN
        RETURN (procrastinate_defer_jobs_v2(ARRAY[
            (e.queue, 'heeler.task', 0, NULL, NULL, args, NULL, NULL)::procrastinate_job_to_defer_v2
        ]))[1];
    ELSIF e.needs = 'adoption' THEN
        PERFORM requeue(job, NULL);
    ELSIF job IS NULL THEN  -- its submitter has a free slot, and has begun
        INSERT INTO procrastinate_jobs (queue_name, task_name, args, status, worker_id)
        VALUES (e.queue, 'heeler.task', args, 'doing', worker) RETURNING id INTO job;
    ELSE  -- it was not fetched, since it is claimed only to be ended
        UPDATE procrastinate_jobs SET status = 'doing', worker_id = worker
        WHERE id = job AND status = 'todo';
    END IF;
    RETURN job;
END
$$;

-- False if its key is taken.
CREATE FUNCTION add_task(e entry, worker bigint) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    new_job bigint;
BEGIN
    IF e.key IS NOT NULL THEN
        IF EXISTS (SELECT FROM tasks WHERE key = e.key) THEN
            RETURN false;
        END IF;
    END IF;
    IF e.needs = 'owner' AND worker IS NULL THEN  -- its submitter has lost its lease
        e.needs := 'adoption';
        e.version := e.version + 1;
    END IF;
    new_job := settle_job(NULL, e, worker);
    INSERT INTO tasks VALUES (
        e.task_id, e.agent, e."user", e.prompt, e.status, e.submitted_at, e.ended_at, e.due_at,
        e.version, e.last_seq, e.needs, CASE WHEN e.needs = 'owner' THEN e.claimant END, new_job,
        e.queue, e.key, e.session, CASE WHEN e.session IS NOT NULL THEN nextval('places') END, e.root
    );
    RETURN true;
END
$$;

CREATE FUNCTION may_claim(t tasks, e entry, worker bigint) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    fetched_by bigint;
BEGIN
    SELECT CASE WHEN status = 'doing' THEN worker_id END INTO fetched_by
    FROM procrastinate_jobs WHERE id = t.job FOR UPDATE;
    RETURN t.owner IS NULL AND (worker IS NOT NULL OR e.needs != 'owner')
        AND (fetched_by IS NULL OR fetched_by IS NOT DISTINCT FROM worker);
END
$$;

-- The fence. False if the entry is refused.
CREATE FUNCTION store_entry(e entry, new_lines bytea, worker bigint) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    t tasks;
    stored bytea;
    claims boolean := e.claimant IS NOT NULL;
BEGIN
    SELECT * INTO t FROM tasks WHERE id = e.task_id FOR UPDATE;
    IF NOT FOUND THEN
        IF e.first_seq > 1 THEN  -- it has been pruned
            RETURN false;
        ELSIF NOT add_task(e, worker) THEN
            RETURN false;
        END IF;
    ELSE
        IF e.first_seq <= t.last_seq THEN  -- it is sent again, as its answer was lost
            SELECT lines INTO stored FROM events WHERE task_id = t.id AND first_seq = e.first_seq;
            IF stored = new_lines AND e.needs != 'owner' THEN  -- its writer let go with it
                RETURN true;
            ELSIF stored IS NULL OR e.version != t.version
                OR substr(stored, 1, length(new_lines)) != substr(new_lines, 1, length(stored))
            THEN
                RETURN false;
            ELSIF e.last_seq <= t.last_seq THEN
                RETURN true;
            END IF;
            claims := false;
        ELSIF e.first_seq > t.last_seq + 1 OR (NOT claims AND e.version != t.version) THEN
            RETURN false;
        ELSIF claims AND NOT may_claim(t, e, worker) THEN
            RETURN false;
        END IF;
        IF claims OR (e.needs != t.needs AND e.needs != 'owner') THEN
            e.queue := t.queue;
            t.job := settle_job(t.job, e, worker);
            t.needs := e.needs;
            t.owner := CASE WHEN e.needs = 'owner' THEN e.claimant END;
        END IF;
        UPDATE tasks SET
            last_seq = e.last_seq, version = e.version, needs = t.needs, owner = t.owner,
            job = t.job, status = coalesce(e.status, status), ended_at = e.ended_at
        WHERE id = t.id;
        IF e.ended_at IS NOT NULL THEN
            DELETE FROM words WHERE task_id = t.id;
        END IF;
    END IF;
    INSERT INTO events VALUES (e.task_id, e.first_seq, e.last_seq, new_lines)
    ON CONFLICT (task_id, first_seq) DO UPDATE SET last_seq = e.last_seq, lines = new_lines;
    RETURN true;
END
$$;

-- Returns the places of the entries that it refused.
CREATE FUNCTION append(writer text, entries json, all_lines bytea[]) RETURNS SETOF integer
LANGUAGE plpgsql AS $$
DECLARE
    its_worker bigint;
    given entry[] := array(SELECT it FROM json_populate_recordset(NULL::entry, entries) AS it);
    place integer := 0;
    lines bytea;
BEGIN
    -- So the writer is dismissed either before all of these or after them.
    SELECT worker INTO its_worker FROM owners WHERE id = writer FOR KEY SHARE;
    PERFORM take_turns(array(
        SELECT unnest(ARRAY[key, session]) FROM unnest(given) WHERE first_seq = 1
    ));
    PERFORM FROM tasks WHERE id = ANY(array(SELECT task_id FROM unnest(given)))
    ORDER BY id FOR UPDATE;
    FOREACH lines IN ARRAY all_lines LOOP
        IF NOT store_entry(given[place + 1], lines, its_worker) THEN
            RETURN NEXT place;
        END IF;
        place := place + 1;
    END LOOP;
END
$$;

-- False if the owner had no lease.
CREATE FUNCTION renew(owner_id text, seconds float8, its_about bytea) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    its_worker bigint;
BEGIN
    SELECT worker INTO its_worker FROM owners WHERE id = owner_id FOR KEY SHARE;
    IF its_worker IS NULL THEN
        INSERT INTO owners SELECT owner_id, worker_id, make_interval(secs => seconds), its_about
        FROM procrastinate_register_worker_v1();
    ELSE
        PERFORM procrastinate_update_heartbeat_v1(its_worker);
    END IF;
    RETURN its_worker IS NOT NULL;
END
$$;

CREATE FUNCTION dismiss(owner_id text, only_if_stalled boolean) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    o owners;
    held text[];
BEGIN
    SELECT * INTO o FROM owners WHERE id = owner_id FOR UPDATE;
    PERFORM FROM procrastinate_workers
    WHERE id = o.worker AND (NOT only_if_stalled OR last_heartbeat + o.lease <= now());
    IF FOUND THEN
        held := array(SELECT args ->> 'task_id' FROM procrastinate_jobs WHERE worker_id = o.worker);
        PERFORM FROM tasks WHERE id = ANY(held) ORDER BY id FOR UPDATE;
        -- The version rises now, so that it can write nothing even before another takes over.
        UPDATE tasks SET needs = 'adoption', owner = NULL, version = version + 1
        WHERE id = ANY(held) AND owner = o.id;
        PERFORM requeue(id, NULL) FROM procrastinate_jobs
        WHERE worker_id = o.worker AND status = 'doing';
        DELETE FROM owners WHERE id = o.id;
        PERFORM procrastinate_unregister_worker_v1(o.worker);
    END IF;
END
$$;

-- The delay lets the jobs behind it through, if nobody can run this one.
CREATE FUNCTION disclaim(its_id text, owner_id text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    its_worker bigint;
    its_job bigint;
BEGIN
    SELECT worker INTO its_worker FROM owners WHERE id = owner_id FOR KEY SHARE;
    SELECT job INTO its_job FROM tasks WHERE id = its_id FOR UPDATE;
    UPDATE tasks SET needs = 'adoption', owner = NULL, version = version + 1
    WHERE id = its_id AND owner = owner_id;
    PERFORM requeue(id, '1 s') FROM procrastinate_jobs
    WHERE id = its_job AND worker_id = its_worker AND status = 'doing';
END
$$;

-- With `again`, it also gives those of an earlier fetch whose answer was lost. Without the setting,
-- stale statistics can make each fetch sort the whole queue.
CREATE FUNCTION fetch_tasks(owner_id text, queues varchar[], most integer, again boolean)
RETURNS SETOF text LANGUAGE plpgsql SET enable_sort = off AS $$
DECLARE
    its_worker bigint;
    fetched text;
BEGIN
    SELECT worker INTO its_worker FROM owners WHERE id = owner_id FOR KEY SHARE;
    IF again THEN
        RETURN QUERY SELECT tasks.id::text COLLATE "default" FROM procrastinate_jobs AS jobs
        JOIN tasks ON tasks.id = jobs.args ->> 'task_id'
        WHERE worker_id = its_worker AND jobs.status = 'doing' AND tasks.owner IS NULL;
    END IF;
    WHILE most > 0 AND its_worker IS NOT NULL LOOP
        fetched := (procrastinate_fetch_job_v2(queues, its_worker)).args ->> 'task_id';
        EXIT WHEN fetched IS NULL;
        RETURN NEXT fetched;
        most := most - 1;
    END LOOP;
END
$$;

CREATE FUNCTION leave_word(its_id text, its_subject text, new_word bytea) RETURNS bytea
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO words (task_id, subject, word) SELECT id, its_subject, new_word FROM tasks
    WHERE id = its_id AND ended_at IS NULL FOR SHARE ON CONFLICT DO NOTHING;
    RETURN (SELECT word FROM words WHERE task_id = its_id AND subject = its_subject);
END
$$;

CREATE FUNCTION take_lock(its_name text, owner_id text, its_task text) RETURNS bigint
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM owners WHERE id = owner_id FOR KEY SHARE;
    PERFORM take_turns(ARRAY[its_name]);
    INSERT INTO locks (name, owner, task_id) SELECT its_name, id, its_task FROM owners
    WHERE id = owner_id AND NOT EXISTS (SELECT FROM locks WHERE name = its_name) FOR KEY SHARE;
    RETURN (SELECT token FROM locks WHERE name = its_name AND owner = owner_id);
END
$$;
