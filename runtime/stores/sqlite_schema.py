"""The journal's tables, and the rules that SQLite applies to every write."""

FORMAT = 2
APPLICATION_ID = int.from_bytes(b"Heel", "big")

_FORMAT_1 = """
CREATE TABLE IF NOT EXISTS tasks (
    id TEXT PRIMARY KEY,
    agent TEXT NOT NULL,
    user TEXT,
    prompt TEXT NOT NULL,
    status TEXT NOT NULL,
    submitted_at REAL NOT NULL,
    ended_at REAL,
    version INTEGER NOT NULL
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS events (
    task_id TEXT NOT NULL,
    first_seq INTEGER NOT NULL,
    last_seq INTEGER NOT NULL,
    lines BLOB NOT NULL,
    UNIQUE (task_id, first_seq)
);
"""

# `unsettled` has a row only while a task needs something, so recovery never looks at the rest.
_FORMAT_2 = """
CREATE TABLE IF NOT EXISTS {into}.unsettled (
    task_id TEXT PRIMARY KEY,
    agent TEXT NOT NULL,
    is_call INTEGER NOT NULL,
    needs TEXT NOT NULL,
    owner TEXT,
    due_at REAL
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS {into}.orphans ON unsettled (is_call, agent) WHERE needs = 'adoption';
CREATE TABLE IF NOT EXISTS {into}.words (
    task_id TEXT NOT NULL,
    subject TEXT NOT NULL,
    word BLOB NOT NULL,
    UNIQUE (task_id, subject)
);
CREATE TABLE IF NOT EXISTS {into}.turns (
    place INTEGER PRIMARY KEY,
    session TEXT NOT NULL,
    task_id TEXT NOT NULL UNIQUE
);
CREATE INDEX IF NOT EXISTS {into}.sessions ON turns (session);
CREATE TABLE IF NOT EXISTS {into}.owners (
    id TEXT PRIMARY KEY,
    expires_at REAL NOT NULL,
    about BLOB NOT NULL
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS {into}.keys (
    name TEXT PRIMARY KEY,
    task_id TEXT NOT NULL UNIQUE,
    root TEXT
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS {into}.locks (
    token INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL UNIQUE,
    owner TEXT NOT NULL,
    task_id TEXT NOT NULL
);
INSERT OR IGNORE INTO unsettled (task_id, agent, is_call, needs)
SELECT id, agent, 0, 'person' FROM tasks
WHERE status != 'completed' AND ended_at IS NOT NULL
AND (SELECT user_version FROM pragma_user_version) = 1 AND EXISTS (
    SELECT 1 FROM events WHERE task_id = id AND (
        instr(CAST(lines AS TEXT), '"residue":[{{"kind":"unknown_effect"')
        OR instr(CAST(lines AS TEXT), '"residue":[{{"kind":"standing_effect"')
    )
);
"""

TROUBLED = "status != 'completed' AND ended_at IS NOT NULL"
"""Only these are indexed by status, so that a task which goes well pays nothing for that."""

UPGRADE = f"""
BEGIN IMMEDIATE;
{_FORMAT_1}
{_FORMAT_2.format(into="main")}
CREATE INDEX IF NOT EXISTS troubled ON tasks (status, id) WHERE {TROUBLED};
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT};
COMMIT;
"""
"""From an empty file or any earlier format. Harmless if another process has just done it."""

UPGRADE_IN_MEMORY = "PRAGMA temp_store = MEMORY;" + _FORMAT_2.format(into="temp")
"""For reading an older file without changing it."""

ENTRY_COLUMNS = (
    *("place", "task_id", "first_seq", "last_seq", "version", "lines"),
    *("status", "ended_at", "needs", "claimant"),
    *("agent", "user", "prompt", "submitted_at", "key", "is_call", "session", "root", "due_at"),
)

_IS_STALE = """
    NEW.version < coalesce(
        (SELECT version FROM tasks WHERE id = NEW.task_id),
        NEW.version + (NEW.first_seq > 1)  -- it has been pruned
    )
"""
_KEY_IS_TAKEN = """
    NEW.key IS NOT NULL
    AND EXISTS (SELECT 1 FROM keys WHERE name = NEW.key AND task_id != NEW.task_id)
"""
_CLAIM_FAILS = """
    CASE coalesce((SELECT owner FROM unsettled WHERE task_id = NEW.task_id), '')
        WHEN '' THEN NEW.first_seq - 1 IS NOT (
            SELECT last_seq FROM events WHERE task_id = NEW.task_id ORDER BY first_seq DESC LIMIT 1
        )
        WHEN NEW.claimant  -- the same claim again
            THEN NEW.version != (SELECT version FROM tasks WHERE id = NEW.task_id)
        ELSE true
    END
"""
_REFUSE = "SELECT CASE WHEN note_refusal(NEW.place) THEN RAISE(IGNORE) END"
_STORE_EVENTS = """
    INSERT OR REPLACE INTO events VALUES (NEW.task_id, NEW.first_seq, NEW.last_seq, NEW.lines)
"""

# A batch is one INSERT into this view: atomic without a BEGIN that a cancellation could leave
# open, and a single trip to the database's thread. None of this is part of the file. An entry that
# changes nothing about its task but the log leaves out the columns after `lines`.
PREPARE = f"""
PRAGMA synchronous = FULL;
PRAGMA fullfsync = ON;
PRAGMA temp_store = MEMORY;
CREATE TEMP VIEW entries ({", ".join(ENTRY_COLUMNS)})
AS SELECT {", ".join("0" * len(ENTRY_COLUMNS))};

CREATE TEMP TRIGGER store_events INSTEAD OF INSERT ON entries
WHEN NEW.last_seq > 0 AND NEW.agent IS NULL BEGIN
    {_REFUSE} WHERE {_IS_STALE};
    {_STORE_EVENTS};
END;

CREATE TEMP TRIGGER store_entry INSTEAD OF INSERT ON entries
WHEN NEW.last_seq > 0 AND NEW.agent IS NOT NULL BEGIN
    {_REFUSE} WHERE CASE
        WHEN NEW.claimant IS NULL THEN {_IS_STALE}
        WHEN NEW.first_seq = 1 THEN {_IS_STALE} OR {_KEY_IS_TAKEN}
        ELSE {_CLAIM_FAILS}
    END;
    {_STORE_EVENTS};

    -- INSERT ... SELECT would make a temporary table for each row. So a row that is not wanted has
    -- a null in a column that refuses one, and is ignored.
    INSERT INTO tasks VALUES (
        NEW.task_id, NEW.agent, NEW.user, NEW.prompt,
        NEW.status, NEW.submitted_at, NEW.ended_at, NEW.version
    ) ON CONFLICT (id) DO UPDATE
    SET status = NEW.status, ended_at = NEW.ended_at, version = NEW.version;
    INSERT OR IGNORE INTO keys VALUES (NEW.key, NEW.task_id, NEW.root);
    INSERT OR IGNORE INTO turns VALUES (NULL, NEW.session, NEW.task_id);
    DELETE FROM words WHERE NEW.ended_at IS NOT NULL AND task_id = NEW.task_id;

    -- What a runtime without a lease takes on is up for adoption from the start.
    INSERT OR IGNORE INTO unsettled (task_id, agent, is_call, needs, owner, due_at) VALUES (
        iif(NEW.claimant IS NULL, NULL, NEW.task_id), NEW.agent, NEW.is_call,
        iif(EXISTS (SELECT 1 FROM owners WHERE id = NEW.claimant), 'owner', 'adoption'),
        (SELECT id FROM owners WHERE id = NEW.claimant), NEW.due_at
    ) ON CONFLICT (task_id) DO UPDATE SET needs = excluded.needs, owner = excluded.owner;
    UPDATE unsettled SET needs = NEW.needs, owner = NULL
    WHERE NEW.needs IN ('adoption', 'person') AND task_id = NEW.task_id;
    DELETE FROM unsettled WHERE NEW.needs = 'nothing' AND task_id = NEW.task_id;
END;

CREATE TEMP TRIGGER free_holdings AFTER DELETE ON main.owners BEGIN
    UPDATE unsettled SET needs = 'adoption', owner = NULL WHERE owner = OLD.id;
    DELETE FROM locks WHERE owner = OLD.id;
END;

CREATE TEMP TRIGGER forget_task AFTER DELETE ON main.tasks BEGIN
    DELETE FROM events WHERE task_id = OLD.id;
    DELETE FROM keys WHERE task_id = OLD.id;
    DELETE FROM turns WHERE task_id = OLD.id;
END;
"""
