"""`ctx.lock`, `ctx.state` and open transactions, wherever a tool runs and however it ends."""

import asyncio
import signal
import sqlite3
import time
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path

import psycopg
import pytest

from heeler import Context, Runtime, tool
from heeler.stores import is_postgres
from heeler.testing import Call
from tests.support import faulty
from tests.support.agents import play
from tests.support.hosts import host
from tests.support.journals import findings, sql
from tests.support.waiting import forever, until


def add_one(ctx: Context, counter: str):
    with ctx.lock("counter") as lock:
        count = int(Path(counter).read_text())
        time.sleep(0.002)
        Path(counter).write_text(str(count + 1))
    return [count, lock.token]


@pytest.mark.parametrize("isolation", ["process", "thread"])
async def test_a_lock_keeps_the_calls_of_two_runtimes_apart(shared, tmp_path, isolation):
    (counter := tmp_path / "counter").write_text("0")
    add = tool(effect="write", isolation=isolation)(add_one)
    async with Runtime(store=shared) as one, Runtime(store=shared) as other:
        calls = (each.call(add, {"counter": str(counter)}) for each in [one, other] * 15)
        counts, tokens = zip(
            *sorted(call.value for call in await asyncio.gather(*calls)), strict=True
        )
    assert (counts, tokens) == (tuple(range(30)), tuple(sorted({*tokens})))


@tool(effect="read")
async def take(ctx: Context):
    async with ctx.lock("stock") as lock:
        return lock.token


def hold_and_hang(ctx: Context):
    ctx.lock("stock").__enter__()
    time.sleep(faulty.LINGER)


async def hold_and_return(ctx: Context):
    await ctx.lock("stock").__aenter__()


@pytest.mark.parametrize("holder", [hold_and_hang, hold_and_return])
async def test_a_lock_is_released_however_its_try_ends(where, holder):
    async with Runtime(store=where) as runtime:
        await runtime.call(tool(effect="read", timeout=0.5, retries=0)(holder))
        assert (await runtime.call(take)).status == "completed"


async def test_e6_a_lock_outlasts_the_lease_because_that_is_renewed(shared):
    release = asyncio.Event()

    @tool(effect="write")
    async def hold(ctx: Context):
        async with ctx.lock("stock") as lock:
            await release.wait()
            return lock.token

    async with Runtime(store=shared, lease=2) as one, Runtime(store=shared) as other:
        holding = asyncio.create_task(one.call(hold))
        await until(lambda: sql(shared, "SELECT 1 FROM locks"))
        waiting = asyncio.create_task(other.call(take))
        first_lease = min(it.expires_at for it in await one._roster.journal.store.owners())
        await until(lambda: time.time() > first_lease + 0.6)  # past the other's next looks
        assert not waiting.done()
        release.set()
        assert (await holding).value < (await waiting).value


FROZEN = """
    @tool(effect="write")
    async def hold(ctx: Context):
        async with ctx.lock("stock") as lock:
            print(lock.token)
            try:
                await forever()
            finally:
                print("fenced" if ctx.cancelled else "free to write")

    async def main():
        async with Runtime(store=sys.argv[1], lease=2) as runtime:
            await runtime.call(hold)

    asyncio.run(main())
"""


@contextmanager
def no_commit_under_way(path):
    """A process that is frozen in the middle of one keeps the whole file locked."""
    with closing(sqlite3.connect(path, timeout=20)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        yield


@pytest.mark.parametrize("sent", [signal.SIGSTOP, signal.SIGKILL])
async def test_e6_a_holder_that_freezes_or_dies_loses_the_lock(shared, tmp_path, sent):
    with host(tmp_path, FROZEN, str(shared)) as process:
        token = int(process.stdout.readline())
        with nullcontext() if is_postgres(shared) else no_commit_under_way(shared):
            process.send_signal(sent)
        async with Runtime(store=shared) as runtime:
            assert (await runtime.call(take)).value > token
        process.send_signal(signal.SIGCONT)
        assert process.stdout.readline() == ("fenced\n" if sent == signal.SIGSTOP else "")
    assert await findings(shared) == []


def tally(ctx: Context):
    ctx.state.setdefault("seen", []).append(ctx.version)
    return dict(ctx.state)


async def test_state_is_shared_by_tools_in_workers_and_threads():
    tools = [tool(effect="read", name=it, isolation=it)(tally) for it in ("process", "thread")]
    result = await play([Call("process"), Call("thread"), Call("process"), "done"], tools)
    assert result.calls[-1].value == {"seen": [1, 1, 1]}


async def book_on_the_loop(ctx: Context, url: str):
    async with ctx.deps.transaction():
        await ctx.deps.execute("INSERT INTO bookings VALUES (1)")
        await forever()


def book_in_a_worker(ctx: Context, url: str):
    connection = psycopg.connect(url)
    ctx.defer(connection.close)
    connection.execute("INSERT INTO bookings VALUES (1)")
    time.sleep(faulty.LINGER)


@pytest.mark.parametrize("book", [book_on_the_loop, book_in_a_worker])
async def test_a_timeout_rolls_an_open_transaction_back(postgres, book):
    async with await psycopg.AsyncConnection.connect(postgres, autocommit=True) as database:
        await database.execute(
            "DROP TABLE IF EXISTS bookings; CREATE TABLE bookings (id int UNIQUE)"
        )
        async with Runtime(store=":memory:", deps=database) as runtime:
            call = await runtime.call(tool(effect="write", timeout=1)(book), {"url": postgres})
        assert call.status == "timed_out"
        await database.execute("SET lock_timeout = '5s'; INSERT INTO bookings VALUES (1)")
        assert database.info.transaction_status.name == "IDLE"


async def test_a_change_to_the_state_within_a_lock_is_seen_by_the_next_holder():
    @tool(effect="read")
    async def note(ctx: Context, n: int):
        async with ctx.lock("notes"):
            (notes := ctx.state.setdefault("notes", [])).append(n)
        await asyncio.sleep(0.01)
        return notes

    result = await play(
        [[Call("note", {"n": n}) for n in range(3)], Call("note", {"n": 3})], [note]
    )
    assert result.calls[-1].value == [0, 1, 2, 3]


async def test_waiting_in_vain_for_a_lock_opens_no_breaker():
    @tool(effect="read")
    async def hold(ctx: Context):
        async with ctx.lock("stock"):
            hurried = tool(effect="read", timeout=0.02, retries=0)(take.function)
            return [(await runtime.call(hurried)).error.stage for _ in range(6)]

    async with Runtime(store=":memory:") as runtime:
        assert (await runtime.call(hold)).value == ["lock"] * 6
