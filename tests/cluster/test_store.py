"""The rules that a shared store applies to every write, and those that only PostgreSQL needs."""

import asyncio
import logging
import socket
import time
import traceback
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from pathlib import Path
from urllib.parse import quote, urlsplit

import procrastinate
import psycopg
import pytest

from heeler import Context, JournalError, Retry, Runtime, UnknownTask, tool
from heeler.actors.store import Entry, Heading, Owner
from heeler.actors.words import Cancel
from heeler.models import ModelError
from heeler.stores import is_postgres, open_store
from heeler.stores.together import Together
from heeler.testing import Call
from tests.support.agents import echo, events_of, scripted
from tests.support.hosts import host
from tests.support.journals import end_leases, findings, jobs_astray, sql
from tests.support.shop import HANG, Acts
from tests.support.waiting import PATIENCE, until, until_blocking

AGENT = scripted([echo])


def owner(name):
    return Owner(name, "", 0, "", time.time() + 999)


def entry(task_id, first=1, last=None, *, version=1, by=None, needs="owner", **heading):
    """Each of its events is a line that names the version and the claimant."""
    last = last or first
    lines = "\n".join(f"{seq} {version} {by}" for seq in range(first, last + 1)).encode()
    head = Heading(heading.pop("agent", "a"), None, "p", time.time(), deadline=999, **heading)
    status, at = ("running", None) if needs in ("owner", "adoption") else ("failed", time.time())
    return Entry(task_id, first, last, version, lines, head, status, at, needs, by)


def queued(task_id, by="a", **heading):
    return entry(task_id, by=by, needs="adoption", **heading)


async def accepts(store, *entries):
    return not await store.append(entries)


@pytest.fixture
async def join():
    """Opens a store for each name, with a lease under that name."""
    async with AsyncExitStack() as stack:

        async def join(where, names):
            stores = [
                await stack.enter_async_context(aclosing(await open_store(where))) for _ in names
            ]
            for store, name in zip(stores, names, strict=True):
                await store.renew(owner(name))
            return stores

        yield join


@asynccontextmanager
async def held_up(database, table, *work):
    """Starts each piece of work once the one before waits for a lock, then lets all go."""
    waiting, tasks = "SELECT count(*) FROM pg_locks WHERE NOT granted", []
    with psycopg.connect(database) as blocker:
        blocker.execute(f"LOCK heeler.{table} IN SHARE MODE")
        for each in work:
            tasks.append(asyncio.create_task(each))
            await until(lambda: sql(database, waiting)[0][0] >= len(tasks) or tasks[-1].done())
        yield tasks
    await asyncio.wait(tasks)


async def overlapping(database, table, *work):
    async with held_up(database, table, *work) as tasks:
        pass
    return [task.result() for task in tasks]


@asynccontextmanager
async def losing_an_answer(database, marker, meanwhile=None):
    """A URL through which the first statement that holds `marker` runs, and is not answered."""
    port, armed, relays = urlsplit(database).port, [True], []

    async def relay(from_client, to_client):
        relays.append(asyncio.current_task())
        from_server, to_server = await asyncio.open_connection("127.0.0.1", port)
        doomed = []

        async def ask():
            while data := await from_client.read(2**16):
                if armed and marker in data:
                    doomed.append(armed.pop())
                to_server.write(data)
            to_server.close()

        asking = asyncio.create_task(ask())
        while (data := await from_server.read(2**16)) and not doomed:
            to_client.write(data)
        if doomed and meanwhile:
            await meanwhile()
        to_client.close()
        await asking

    async with await asyncio.start_server(relay, "127.0.0.1", 0) as server:
        yield database.replace(f":{port}/", f":{server.sockets[0].getsockname()[1]}/")
        await asyncio.gather(*relays)
    assert not armed


@pytest.mark.parametrize("way", ["dismissed", "disclaimed"])
async def test_a_former_owner_can_write_nothing(shared, join, way):
    a, b = await join(shared, "ab")
    assert await accepts(a, entry("1", by="a"))
    assert not await accepts(b, entry("1", 2, version=2, by="b"))
    if way == "dismissed":
        await b.dismiss(owner("a"), unless_renewed=False)
        assert await a.lock("stock", "a", "1") is None
        assert not await a.renew(owner("a"))
    else:
        await a.disclaim("1", "a")
    if is_postgres(shared):
        for late in (entry("1", by="a"), entry("1", 2), entry("1", 2, needs="nothing")):
            assert not await accepts(a, late)
    assert await accepts(b, entry("1", 2, version=2, by="b"))
    late = [entry("1", by="a"), entry("1", 2), entry("1", 3, needs="nothing")]
    assert sorted(await a.append([*late, entry("2", by="a")])) == [0, 1, 2]
    await a.disclaim("1", "a")
    assert await b.read("1", 0) == [b"1 1 a", b"2 2 b"]
    assert await b.holdings() == {"a": 1, "b": 1}


async def test_an_owner_that_has_just_renewed_is_not_dismissed(shared, join):
    a, b = await join(shared, "ab")
    end_leases(shared)
    [stalled] = [it for it in await b.owners() if it.id == "a"]
    assert await a.renew(owner("a"))
    await b.dismiss(stalled, unless_renewed=True)
    assert await a.renew(owner("a"))


async def test_a_dismissal_waits_for_a_commit_under_way_and_takes_its_tasks_too(audited, join):
    a, b = await join(audited, "ab")
    work = a.append([entry("1", by="a")]), b.dismiss(owner("a"), unless_renewed=False)
    await overlapping(audited, "events", *work)
    assert await b.orphans(["a"], [], 9) == ["1"]


async def test_an_entry_or_a_claim_can_be_sent_again_and_may_have_grown(shared, join):
    a, b = await join(shared, "ab")
    for _ in range(2):
        assert await accepts(a, queued("1", key="k", session="s"))
    assert await b.orphans(["a"], [], 9) == ["1"]
    for last in (2, 2, 3):
        assert await accepts(b, entry("1", 2, last, version=2, by="b"))
    for _ in range(2):
        assert await accepts(b, entry("1", 4, version=2, needs="nothing"))
    assert await a.read("1", 0) == [b"1 1 a", b"2 2 b\n3 2 b", b"4 2 None"]
    assert (await a.summary("1")).needs == "nothing"


async def test_an_entry_that_arrives_late_takes_nothing_back(audited, join):
    [a] = await join(audited, "a")
    for each in (entry("1", by="a"), entry("1", 2, 3, needs="nothing")):
        assert await accepts(a, each)
    await a.append([entry("1", by="a"), entry("1", 2)])
    assert await a.read("1", 0) == [b"1 1 a", b"2 1 None\n3 1 None"]
    assert (await a.summary("1")).status == "failed"


async def test_a_claim_from_the_middle_of_an_entry_that_has_grown_is_refused(shared, join):
    a, b = await join(shared, "ab")
    assert await accepts(a, entry("1", by="a"))  # which is all that b reads
    assert await accepts(a, entry("1", 1, 2, by="a"))
    await b.dismiss(owner("a"), unless_renewed=False)
    for last in (2, 3):
        assert not await accepts(b, entry("1", 2, last, version=2, by="b"))


async def test_a_submission_whose_answer_is_lost_stands_though_a_worker_has_begun(audited):
    order = Acts(HANG)
    agent = scripted([Call("order")], [order.tool("read", timeout=100)])
    async with (
        losing_an_answer(audited, b"task_submitted", lambda: until(lambda: len(order))) as url,
        Runtime([agent], store=audited, drain=0),
        Runtime([agent], store=url, slots=0) as front,
    ):
        task = await front.submit(agent, "go")
        await front._roster.facilities.lease.disclaim_doubted(())
        assert (sql(audited, "SELECT * FROM words"), (await task.summary()).status) == (
            [],
            "running",
        )


async def test_a_submission_whose_answer_is_lost_stands_though_its_lease_has_ended(audited):
    async def dismiss():
        sql(audited, "SELECT dismiss(id, false) FROM owners")

    async with (
        losing_an_answer(audited, b"task_submitted", dismiss) as url,
        Runtime([AGENT], store=url) as runtime,
    ):
        assert (await (await runtime.submit(AGENT, "go")).result()).status == "completed"


@pytest.mark.parametrize("needs", ["owner", "nothing"])
async def test_of_claims_or_resolves_that_race_one_wins(shared, join, needs):
    stores, ids = await join(shared, "abc"), [str(number) for number in range(30)]
    before = "adoption" if needs == "owner" else "person"
    assert await accepts(stores[0], *(entry(it, by="a", needs=before) for it in ids))
    for task_id in ids:
        claims = [entry(task_id, 2, version=2, by=name, needs=needs) for name in "abc"]
        won = await asyncio.gather(*map(accepts, stores, claims, strict=True))
        assert won.count(True) == 1
        assert await stores[0].read(task_id, 1) == [claims[won.index(True)].lines]


@pytest.mark.parametrize("contested", ["key", "session", "task"])
async def test_commits_that_want_the_same_in_opposite_orders_do_not_deadlock(
    audited, join, contested
):
    a, b = await join(audited, "ab")
    await a.append([queued("x"), queued("y")])

    def batch(name, order):
        if contested == "task":
            return [entry(it, 2, version=2, by=name) for it in order]
        return [queued(name + it, by=name, **{contested: it}) for it in order]

    work = a.append(batch("a", "xy")), b.append(batch("b", "yx"))
    refused = await overlapping(audited, "events", *work)
    assert refused == [[], [] if contested == "session" else [0, 1]]
    assert (a._commits.losses, b._commits.losses) == (0, 0)


async def test_a_dismissal_does_not_deadlock_with_claims_on_what_was_fetched(audited, join):
    a, b = await join(audited, "ab")
    await a.append([queued("1"), queued("2"), queued("3")])
    assert await a.orphans(["a"], [], 2) == ["1", "2"]
    claims = [entry(it, 2, version=2, by="b") for it in "231"]
    await overlapping(
        audited, "events", b.append(claims), b.dismiss(owner("a"), unless_renewed=False)
    )
    assert (b._commits.losses, b._chores.losses) == (0, 0)
    assert await b.orphans(["a"], [], 9) == ["1", "2"]


async def test_many_keyed_commits_at_once_fit_in_the_servers_table_of_locks(audited, join):
    [a] = await join(audited, "a")
    many = [queued(str(it), key=str(it), session=f"s{it}") for it in range(3000)]
    async with held_up(audited, "events", accepts(a, *many)) as [stored]:
        [(held,)] = sql(audited, "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'")
    assert (held < 2100, stored.result()) == (True, True)


async def test_a_task_and_its_job_are_stored_together_or_not_at_all(audited, join):
    [a] = await join(audited, "a")
    counts = "SELECT (SELECT count(*) FROM tasks), (SELECT count(*) FROM procrastinate_jobs)"
    both = [entry("1", by="a"), queued("2")]
    for table, check in {
        "events": "task_id != '2'",
        "procrastinate_jobs": "status != 'todo'",
    }.items():
        sql(audited, f"ALTER TABLE {table} ADD CONSTRAINT breaks CHECK ({check})")
        with pytest.raises(JournalError, match="breaks"):
            await a.append(both)
        assert sql(audited, counts) == [(0, 0)]
        sql(audited, f"ALTER TABLE {table} DROP CONSTRAINT breaks")
    await a.append(both)
    assert (sql(audited, counts), jobs_astray(audited)) == ([(2, 2)], [])
    await a.append(
        [entry("1", 2, needs="person"), entry("2", 2, version=2, by="a", needs="nothing")]
    )
    assert sql(audited, counts) == [(2, 0)]
    assert sql(audited, "SELECT * FROM procrastinate_events") == []


async def test_a_fetch_whose_answer_is_lost_loses_no_task(audited, join):
    [a] = await join(audited, "a")
    await a.append([queued(it) for it in "123"])
    async with losing_an_answer(audited, b"agent:a") as url:
        [b] = await join(url, "b")
        assert sorted(await b.orphans(["a"], [], 2)) == ["1", "2", "3"]
        await b.aclose()


async def test_tasks_that_cannot_be_read_do_not_block_the_queue(shared, caplog):
    async with Runtime([AGENT], store=shared, slots=0) as front:
        *damaged, whole = [await front.submit(AGENT, "go") for _ in range(4)]
        sql(shared, "UPDATE events SET lines = ? WHERE task_id != ?", b"{", whole.id)
        async with Runtime([AGENT], store=shared, slots=1), asyncio.timeout(PATIENCE):
            assert (await whole.result()).output == "go"
    assert all(f"Task {task.id} cannot be resumed" in caplog.text for task in damaged)


async def test_a_lock_has_one_holder_and_its_tokens_rise_under_contention(shared, join):
    stores, tokens, holders = await join(shared, "abc"), [], []

    async def contend(store, name):
        for _ in range(15):
            while (token := await store.lock("stock", name, "1")) is None:
                await asyncio.sleep(0)
            holders.append(name)
            tokens.append(token)
            assert [it.token for it in await store.locks()] == [token]
            assert holders == [name]
            holders.clear()
            await store.unlock("stock", name)

    await asyncio.gather(*map(contend, stores, "abc", strict=True))
    assert (len(tokens), tokens) == (45, sorted({*tokens}))


async def test_no_word_outlasts_a_task_that_ends_as_it_is_left(audited, join):
    a, b = await join(audited, "ab")
    await a.append([entry("1", by="a"), entry("2", by="a")])
    ends = [a.append([entry(it, 2, needs="nothing")]) for it in "12"]
    await overlapping(audited, "events", ends[0], b.leave_word("1", Cancel()))
    await overlapping(audited, "words", b.leave_word("2", Cancel()), ends[1])
    assert await b.words() == []


async def test_reads_share_their_trips_and_any_failure_reaches_every_reader():
    trips = []

    async def invert(numbers):
        trips.append(len(numbers))
        return [1 / number for number in numbers]

    together = Together(invert)
    assert await asyncio.gather(*map(together.ask, [1, 2, 4] * 100)) == [1, 0.5, 0.25] * 100
    async with asyncio.timeout(PATIENCE):
        failed = await asyncio.gather(*map(together.ask, [1, 0]), return_exceptions=True)
    assert (trips, [*map(type, failed)]) == ([200, 100, 2], [ZeroDivisionError] * 2)


async def test_a_read_that_is_under_way_when_the_store_closes_gets_its_answer(audited, monkeypatch):
    monkeypatch.setattr("heeler.stores.postgres._FOR_LAST_READS", PATIENCE)
    store = await open_store(audited)
    reading = asyncio.create_task(store.summary("1"))
    for _ in range(3):  # until it has begun to connect
        await asyncio.sleep(0)
    await store.aclose()
    assert await reading is None


async def test_very_long_names_are_stored_and_told_apart(shared):
    noise = "".join(chr(0x20000 + number * 7919 % 40_000) for number in range(20_000))
    name = noise[:999]

    @tool(effect="write")
    async def hold(ctx: Context):
        async with ctx.lock(name + "a"), ctx.lock(name + "b"):
            return ctx.user

    agents = [scripted([Call("hold"), "done"], [hold]).replace(name=noise + it) for it in "ab"]
    options = {"user": noise, "key": name, "session": name}
    async with (
        Runtime(agents, store=shared, slots=0) as front,
        Runtime(agents, store=shared, slots=1),
    ):
        one, other, again = [await front.run(it, "go", **options) for it in [*agents, agents[0]]]
        listed = [(it.agent, it.user) for it in await front.tasks()]
    assert (one.calls[0].value, one.task_id != other.task_id, again) == (noise, True, one)
    assert listed == [(noise + "b", noise), (noise + "a", noise)]


@pytest.mark.parametrize(
    "odd", ["\0 \udc80", "' %s \\ {\"} NULL é" + "x" * 10_000], ids=["nul", "quotes"]
)
async def test_odd_text_is_stored_as_text_and_an_odd_id_is_unknown(shared, odd):
    agent = scripted([Call("order"), echo], [Acts(odd).tool("write")])
    async with Runtime([agent], store=shared) as runtime:
        result = await runtime.run(agent, odd, data={odd: odd})
        assert await (await runtime.task(result.task_id)).result() == result
        with pytest.raises(UnknownTask):
            await runtime.task(odd)
        assert await runtime.tasks(before=f" {odd}") == []
    with pytest.raises(UnknownTask):
        await findings(shared, odd)


async def test_a_result_of_16_mb_reaches_another_runtime(shared):
    agent = scripted([large := "é" * 8 * 2**20])
    async with Runtime([agent], store=shared) as runtime, Runtime(store=shared) as other:
        task = await other.task((await runtime.submit(agent, "go")).id)
        assert ((await task.result()).output == large) is True


async def test_a_read_is_bounded_in_bytes_since_an_answer_may_hold_only_1_gb(audited, join):
    [a] = await join(audited, "a")
    await a.append([entry("1", by="a")])
    large = "SELECT '1', n, n, repeat('x', 9000000)::bytea FROM generate_series(2, 5) AS n"
    sql(audited, f"INSERT INTO events {large}")
    assert [len(await a.read("1", after)) for after in (0, 3, 5)] == [3, 2, 0]


async def test_runtimes_that_start_together_install_the_schema_once(audited):
    stores = await asyncio.gather(*(open_store(audited) for _ in range(6)))
    await asyncio.gather(*(store.aclose() for store in stores))
    assert sql(audited, "SELECT count(*) FROM format") == [(1,)]


async def test_an_apps_own_procrastinate_is_left_alone_and_can_list_our_jobs(audited):
    def app(schema):
        options = {"options": f"-c search_path={schema}"}
        connector = procrastinate.PsycopgConnector(conninfo=audited, kwargs=options, min_size=1)
        return procrastinate.App(connector=connector).open_async()

    async with app("public") as theirs, app("heeler") as ours:
        await theirs.schema_manager.apply_schema_async()
        await theirs.configure_task("theirs", queue="agent:test").defer_async()
        before = [*await theirs.job_manager.list_jobs_async()]
        async with Runtime([AGENT], store=audited, slots=0) as front:
            task = await front.submit(AGENT, "go")
            [job] = await ours.job_manager.list_jobs_async()
            async with Runtime([AGENT], store=audited):
                await task.result()
        assert (job.queue, job.status, job.task_kwargs) == (
            "agent:test",
            "todo",
            {"task_id": task.id},
        )
        assert [*await ours.job_manager.list_jobs_async()] == []
        assert [*await theirs.job_manager.list_jobs_async()] == before


async def test_a_database_that_holds_no_journal_of_ours_is_refused_and_left_alone(database):
    async def refused(message, **options):
        relations = "SELECT oid FROM pg_class ORDER BY oid"
        before = sql(database, relations)
        with pytest.raises(JournalError, match=message):
            await open_store(database, **options)
        assert sql(database, relations) == before

    await refused("There is no journal", create=False)
    sql(database, "CREATE SCHEMA heeler; CREATE TABLE heeler.dogs ()")
    await refused("not a Heeler journal")
    sql(database, "DROP TABLE dogs")
    await (await open_store(database)).aclose()
    sql(database, "UPDATE format SET version = 99")
    await refused("format 99")


PASSWORD = "SESAME:@/?#%& 'é SESAME"


@pytest.fixture
def guarded(database):
    """The URL for an ordinary role, which has to give its password."""
    name = database.rpartition("/")[2]
    escaped = PASSWORD.replace("'", "''")
    sql(database, f"CREATE ROLE {name} LOGIN PASSWORD '{escaped}'")
    sql(database, f"GRANT CREATE ON DATABASE {name} TO {name}")
    rules = Path(sql(database, "SHOW hba_file")[0][0])
    rules.write_text(f"host all {name} 127.0.0.1/32 scram-sha-256\n{rules.read_text()}")
    [(asked,)] = sql(database, "SELECT now() FROM pg_reload_conf()")
    until_blocking(lambda: sql(database, "SELECT pg_conf_load_time() > ?", asked)[0][0])
    return database.replace("//test@", f"//{name}:{quote(PASSWORD, safe='')}@")


async def test_a_wrong_address_gets_a_clear_error_without_the_password(guarded):
    encoded, port = quote(PASSWORD, safe=""), urlsplit(guarded).port
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        wrong = {
            guarded.replace(encoded, encoded + "x"): "password authentication failed",
            guarded.replace(f":{port}/", f":{closed.getsockname()[1]}/"): "refused",
            guarded + "x": "does not exist",
            guarded.replace(encoded, "SESAME%zz"): "not a valid PostgreSQL URL",
            # Read as they stand, these would make a host or a database of part of the password.
            guarded.replace(encoded, "x@%2FSESAME"): "%40",
            f"postgresql://127.0.0.1:{port}/SESAME@127.0.0.1/x?user=test": "%2F",
        }
        for url, message in wrong.items():
            with pytest.raises(JournalError, match=message) as raised:
                await open_store(url)
            assert "SESAME" not in "".join(
                traceback.format_exception(raised.type, raised.value, None)
            )


async def test_the_password_is_in_no_log_error_or_event(guarded, database, caplog):
    caplog.set_level(logging.DEBUG)
    async with Runtime([AGENT], store=guarded) as runtime:
        events = await events_of(await runtime.submit(AGENT, "go"))
        sql(database, "ALTER TABLE tasks ADD CHECK (false) NOT VALID")
        with pytest.raises(JournalError) as raised:
            await runtime.submit(AGENT, "go")
        said = events, raised.value, runtime, sql(database, "SELECT * FROM owners")
    assert "cannot be written" in caplog.text
    assert "SESAME" not in caplog.text + repr(said)


SKEWED = """
    @tool(effect="read", timeout=60)
    async def wait():
        print("running")
        await until(lambda: os.path.exists("go on"))

    async def main():
        agent = scripted([Call("wait"), "done"], [wait], deadline=100)
        async with Runtime([agent], store=sys.argv[1]) as runtime:
            await (await runtime.task(sys.argv[2])).result()

    asyncio.run(main())
"""


@pytest.mark.parametrize("skew", [-3600, 3600])
async def test_leases_deadlines_and_events_go_by_the_databases_clock(audited, tmp_path, skew):
    wrong_clock = f"import time; time.time = lambda true=time.time: true() + {skew}\n"
    async with Runtime([scripted([], deadline=100)], store=audited, slots=0) as front:
        task, store, began = (
            await front.submit("test", "go"),
            front._roster.journal.store,
            time.time(),
        )
        with host(tmp_path, SKEWED, audited, task.id, first=wrong_clock) as process:
            assert await asyncio.to_thread(process.stdout.readline) == "running\n"
            leases = [it.expires_at for it in await store.owners()]
            (tmp_path / "go on").touch()
            events = await events_of(task)
    assert (events[-1].status, max(it.version for it in events), len(leases)) == ("completed", 2, 2)
    assert all(abs(at - began) < 120 for at in [*leases, *(it.at for it in events)])


@pytest.mark.parametrize("kind", ["tools", "models"])
async def test_a_breaker_opens_on_every_worker_but_not_for_a_namesake(audited, kind):
    def agents(acts):
        async def model(_):
            acts.keys.append(None)
            raise ModelError("server", "Down.", retryable=True)

        failing = [model] if kind == "models" else [Call("order"), "done"]
        return [
            scripted(failing, [acts.tool("read", retries=0)], attempts=1),
            scripted([Call("order"), "done"], [Acts().tool("read")]).replace(name="other"),
        ]

    def breakers(runtime):
        return sorted(it.breaker for it in getattr(runtime.workforce(), kind))

    here, there = Acts(then=Retry()), Acts(then=Retry())
    async with (
        Runtime(agents(here), store=audited, drain=0) as one,
        Runtime(agents(there), store=audited, drain=0) as two,
    ):
        for _ in range(5):
            await one.submit("test", "go")
        await until(lambda: "open" in breakers(two))
        assert (breakers(one), breakers(two), len(there)) == (
            ["closed", "open"],
            ["closed", "open"],
            0,
        )
        assert (await two.run("other", "go")).calls[0].value == "ordered"


HISTORY = """
INSERT INTO tasks (id, agent, prompt, status, submitted_at, ended_at, due_at, version, last_seq,
    needs, queue, key, session, place)
SELECT lpad(to_hex(n), 14, '0'), 'a', 'p', CASE WHEN n < 9 THEN 'failed' ELSE 'completed' END, 0, 0,
    0, 1, 1, CASE WHEN n < 5 THEN 'person' ELSE 'nothing' END, 'agent:a', n, n / 3, n
FROM generate_series(1, 100000) AS n;
INSERT INTO events SELECT lpad(to_hex(n), 14, '0'), 1, 1, 'x' FROM generate_series(1, 100000) AS n
"""
ROWS_READ = """
SELECT (SELECT sum(seq_tup_read) FROM pg_stat_user_tables)
    + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes)
"""


async def test_no_listing_read_or_write_goes_through_100_000_old_tasks(database):
    def alone():
        others = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()"
        return sql(database, others) == [(1,)]

    async def use(store, new):
        old = f"{50_000:014x}"
        await store.renew(owner("a"))
        await store.append([queued(new, key=new, session="s")])
        for only in (
            {},
            {"before": old},
            {"unsettled": True},
            {"needs": "person"},
            {"needs": "nothing"},
        ):
            await store.summaries(10, **only)
        for status in ("completed", "failed", "cancelled", "running"):
            await store.summaries(10, status=status)
        await store.read(old, 0), await store.summary(old), await store.find("a", None, "k")
        await store.turns_before(old), await store.moved({old: 1}), await store.holdings()
        (
            await store.urgent(["a"], 0),
            await store.queued(["a"], 9),
            await store.orphans(["a"], [], 9),
        )
        await store.append([entry(new, 2, version=2, by="a")])
        await store.leave_word(new, Cancel()), await store.prune(["a"], 0)
        await store.dismiss(owner("a"), unless_renewed=False)

    async with aclosing(await open_store(database)) as store:
        for number in range(12):  # so that plans are made, and kept, while the tables are small
            await use(store, f"a{number}")
        sql(database, HISTORY)
        await use(store, "b")
        sql(database, "ANALYZE tasks, events")
        await use(store, "c")
    await until(alone)  # a connection reports what it has read when it ends
    [(read,)] = sql(database, ROWS_READ)
    assert 0 < read < 50_000
