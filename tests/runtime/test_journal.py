import asyncio
import os
import random
import stat
import time
from contextlib import aclosing
from itertools import count

import pytest
from msgspec.structs import replace

from heeler import JournalError, Runtime, UnknownTask, tool
from heeler.actors.store import Entry, Heading, Owner, SharedStore
from heeler.actors.task_state import TaskState
from heeler.stores import open_store
from heeler.stores.memory import MemoryStore
from heeler.testing import Call
from tests.support.agents import echo, events_of, kinds, scripted
from tests.support.journals import sql
from tests.support.waiting import first, forever

AGENT = scripted([echo])


def entry(task_id, first, last, lines, status="running"):
    state = (status, None, "owner") if status == "running" else (status, 2.0, "nothing")
    claimant = "me" if first == 1 else None
    return Entry(task_id, first, last, 1, lines, Heading("a", None, "p", 1.0), *state, claimant)


async def test_a_store_reads_from_any_event_and_takes_a_write_twice(where):
    async with aclosing(await open_store(where)) as store:
        if isinstance(store, SharedStore):
            await store.renew(Owner("me", "", 0, "", time.time() + 999))
        await store.append([entry("1", 1, 2, b"ab"), entry("2", 1, 1, b"x")])
        await store.append([entry("1", 3, 3, b"c")])
        await store.append([entry("1", 3, 4, b"cd", "failed")])
        assert [await store.read("1", after) for after in (0, 1, 2, 3, 4)] == [
            *([b"ab", b"cd"], [b"ab", b"cd"]),
            *([b"cd"], [b"cd"], []),
        ]
        listed = [(task.id, task.status) for task in await store.summaries(5)]
        assert listed == [("2", "running"), ("1", "failed")]
        assert await store.summary("3") is None


async def test_batches_of_every_size_are_stored_exactly_with_a_few_statements(path):
    rng, statements, new, logs = random.Random(8), set(), count(), {}
    async with aclosing(await open_store(path)) as store:
        insert = store._insert
        store._insert = lambda text, values: statements.add(text) or insert(text, values)
        for size in range(1, 130):
            batch = []
            for task_id in rng.sample(sorted(logs), min(rng.randrange(size), len(logs))):
                seq = logs[task_id] = logs[task_id] + 1
                batch.append(replace(entry(task_id, seq, seq, b"x"), plain=True))
            while len(batch) < size:
                logs[task_id := str(next(new))] = 1
                batch.append(entry(task_id, 1, 1, b"x"))
            rng.shuffle(batch)
            batch.insert(place := rng.randrange(size), entry("pruned", 2, 2, b"x"))
            assert await store.append(batch) == [place]
    assert dict(sql(path, "SELECT task_id, count(*) FROM events GROUP BY task_id")) == logs
    assert {task_id for (task_id,) in sql(path, "SELECT id FROM tasks")} == set(logs)
    assert len(statements) < 64


async def test_the_memory_store_forgets_the_oldest_finished_tasks_past_its_limit():
    store = MemoryStore(keep_bytes=25)
    await store.append([entry("live", 1, 1, b"x" * 99)])
    await store.append([entry(str(n), 1, 1, b"x" * 10, "completed") for n in range(4)])
    assert [task.id for task in await store.summaries(9)] == ["live", "3", "2"]


async def test_events_resume_from_any_point_of_a_long_log(where):
    @tool(effect="write")
    async def step():
        return "é\n\u2028"

    agent = scripted([*[Call("step")] * 99, "done"], [step], max_steps=100)
    async with Runtime([agent], store=where) as runtime:
        task = await runtime.submit(agent, "go \udc80")
        events = await events_of(task)
        assert len(events) == 400
        for after in (1, 137, 399, 400, 999):
            assert [event async for event in task.events(after=after)] == events[after:]
        assert await (await runtime.task(task.id)).result() == await task.result()
        with pytest.raises(UnknownTask):
            await runtime.task("missing")


async def test_a_listener_hears_the_end_of_a_task_that_a_shutdown_cancels():
    agent = scripted([lambda _: forever()])
    async with Runtime([agent], store=":memory:", drain=0) as runtime:
        task = await runtime.submit(agent, "go")
        listener = asyncio.create_task(events_of(task))
    assert (await listener)[-1].stop.reason == "shutdown"
    assert await events_of(task) == await listener


async def test_the_files_are_readable_by_their_owner_only(path):
    before = os.umask(0)
    try:
        async with Runtime([AGENT], store=path) as runtime:
            await runtime.run(AGENT, "secret")
            modes = {file.name: stat.S_IMODE(file.stat().st_mode) for file in path.parent.iterdir()}
    finally:
        os.umask(before)
    assert modes == {f"journal.db{suffix}": 0o600 for suffix in ("", "-wal", "-shm")}
    assert stat.S_IMODE(path.parent.stat().st_mode) == 0o700


async def test_the_file_has_a_format_version_and_full_durability(path):
    async with aclosing(await open_store(path)) as store:
        assert await store._writer.execute_fetchall("PRAGMA synchronous") == [(2,)]
    assert sql(path, "PRAGMA user_version") == [(2,)]
    assert sql(path, "PRAGMA journal_mode") == [("wal",)]


async def test_after_a_clean_exit_all_is_in_the_one_file(path):
    for _ in range(30):
        async with Runtime([AGENT], store=path) as runtime:
            await runtime.run(AGENT, "go")
        assert list(path.parent.iterdir()) == [path]


async def newer(path):
    await (await open_store(path)).aclose()
    sql(path, "PRAGMA user_version = 99")


async def foreign(path):
    sql(path, "CREATE TABLE orders (id)")


async def text(path):
    path.write_text("Not a database, but somebody's notes.\n" * 50)


@pytest.mark.parametrize(
    ("make", "message"),
    [(newer, "format 99"), (foreign, "not a Heeler journal"), (text, "not a database")],
)
async def test_e11_a_file_that_is_not_ours_is_refused_and_left_alone(tmp_path, make, message):
    path = tmp_path / "file.db"
    await make(path)
    before = path.read_bytes()
    with pytest.raises(JournalError, match=message):
        await Runtime([AGENT], store=path).__aenter__()
    assert path.read_bytes() == before


async def test_a_gap_in_a_log_is_an_error(shared):
    async with Runtime([AGENT], store=shared) as runtime:
        result = await runtime.run(AGENT, "go")
        sql(shared, "DELETE FROM events WHERE first_seq = 1")
        with pytest.raises(JournalError, match="lacks event 1"):
            await (await runtime.task(result.task_id)).result()


async def test_a_result_for_a_call_that_nobody_asked_for_is_damage():
    @tool(effect="read")
    async def look():
        return 1

    agent = scripted([Call("look"), "done"], [look])
    async with Runtime([agent], store=":memory:") as runtime:
        events = await events_of(await runtime.submit(agent, "go"))
    with pytest.raises(JournalError, match="does not follow from the rest"):
        TaskState.of(event for event in events if event.kind != "model_replied")


async def test_a_submission_and_an_intent_are_on_disk_before_anything_follows(shared):
    @tool(effect="write")
    async def pay():
        rows = sql(shared, "SELECT lines FROM events ORDER BY first_seq")
        return [lines.decode() for (lines,) in rows]

    agent = scripted([Call("pay"), "done"], [pay])
    async with Runtime([agent], store=shared) as runtime:
        task = await runtime.submit(agent, "go")
        assert sql(shared, "SELECT id FROM tasks") == [(task.id,)]
        [call] = (await task.result()).calls
        assert sql(shared, "SELECT status FROM tasks") == [("completed",)]
    assert '"kind":"call_started"' in call.value[-1]
    assert call.key in call.value[-1]


async def test_commits_are_shared_between_tasks(shared, monkeypatch):
    async with Runtime([AGENT], store=shared) as runtime:
        store = runtime._roster.journal.store
        commits, append = [], store.append
        monkeypatch.setattr(store, "append", lambda entries: commits.append(1) or append(entries))
        await asyncio.gather(*(runtime.run(AGENT, "go") for _ in range(1200)))
    assert sql(shared, "SELECT count(*) FROM tasks WHERE status = 'completed'") == [(1200,)]
    assert len(commits) < (60 if runtime.slots is None else 300)  # a slot is freed by a commit


async def test_runtimes_can_start_together_on_one_store_and_follow_each_others_tasks(shared):
    agent = scripted([lambda _: forever()])
    runtimes = [Runtime([agent], store=shared) for _ in range(4)]
    await asyncio.gather(*(runtime.__aenter__() for runtime in runtimes))
    task = await runtimes[0].submit(agent, "go")
    seen = await runtimes[1].task(task.id)
    await first(seen, "model_started")
    assert (await seen.cancel()).status == "cancelled"
    assert await task.result() == await seen.result()
    await asyncio.gather(*(runtime.__aexit__(None, None, None) for runtime in runtimes))


async def test_e11_on_a_full_disk_no_effect_starts_and_the_log_is_whole_once_there_is_room(path):
    paid, asked = [], asyncio.Event()

    @tool(effect="write")
    async def pay(note: str):
        paid.append(note)

    async def model(_):
        await asked.wait()
        return Call("pay", {"note": "x" * 100_000})

    agent = scripted([model], [pay])
    async with Runtime([agent], store=path) as runtime:
        task, writer = await runtime.submit(agent, "go"), runtime._roster.journal.store._writer
        await writer.execute_fetchall("PRAGMA max_page_count = 1")
        asked.set()
        result = await task.result()
        assert (result.status, result.stop.layer, paid) == ("failed", "journal", [])
        assert "full" in result.residue[0].message
        with pytest.raises(JournalError, match="full"):
            await runtime.submit(agent, "x" * 100_000)
        await writer.execute_fetchall("PRAGMA max_page_count = 100000")
    async with Runtime(store=path) as runtime:
        assert kinds(await events_of(await runtime.task(task.id)))[-1] == "task_ended"
    assert sql(path, "SELECT id FROM tasks") == [(task.id,)]


@pytest.mark.looptime
async def test_e11_a_stalled_store_makes_a_task_late_and_that_is_recorded(monkeypatch):
    class SlowStore(MemoryStore):
        append_now = None

        async def append(self, entries):
            await asyncio.sleep(7 if entries[0].ended_at else 0)
            return [each for each in entries if not MemoryStore.append_now(self, each)]

    monkeypatch.setattr("heeler.stores.MemoryStore", SlowStore)
    agent = scripted(["done"], deadline=5)
    async with Runtime([agent], store=":memory:") as runtime:
        result = await runtime.run(agent, "go")
        assert await (await runtime.task(result.task_id)).result() == result
    assert (result.stop.late_ms, result.stop.late_cause) == (2000, "the store was slow")
