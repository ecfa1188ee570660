"""`ctx` gives the same from the loop, a thread and a worker process."""

import asyncio
import inspect
import os
import socket
import stat
import sys
import threading
import time
from pathlib import Path

import pytest

import heeler
from heeler import Context, Pool, Retry, Runtime, ScopeClosed, tool
from heeler.testing import Call
from tests.support import faulty
from tests.support.agents import call_once, events_of, play, started
from tests.support.postgres import free_port
from tests.support.waiting import existing, first, forever, pids_in, until

SLEEP = f'setsid sleep {faulty.LINGER} & echo $! $$ >> "$0"; exec sleep {faulty.LINGER}'


async def result_of(it):
    """So that one body serves plain tools, which block, and async ones, which await."""
    return await it if inspect.isawaitable(it) else it


async def run_async(ctx: Context, body: str, args: list):
    return await globals()[body](ctx, *args)


def run_plain(ctx: Context, body: str, args: list):
    try:
        globals()[body](ctx, *args).send(None)
    except StopIteration as stop:
        return stop.value


PLACES = {
    "loop": (run_async, "loop"),
    "thread": (run_plain, "thread"),
    "worker": (run_plain, "process"),
    "async worker": (run_async, "process"),
}


def placed(place):
    function, isolation = PLACES[place]
    return tool(effect="read", name="it", isolation=isolation, retries=0)(function)


@pytest.fixture(params=PLACES)
def it(request):
    return placed(request.param)


def call(body, *args):
    return Call("it", {"body": body.__name__, "args": args})


async def values(it, *calls):
    result = await play([*calls, "done"], [it])
    assert result.residue == []
    return [call.error.message if call.error else call.value for call in result.calls]


async def execs(ctx, argv, options):
    done = await result_of(ctx.exec(argv, **options))
    return done.exit_code, done.stdout, done.stderr


async def test_exec_runs_a_program_and_names_what_goes_wrong(it, tmp_path, pids, monkeypatch):
    monkeypatch.setenv("SECRET", "leaked")
    script = 'cat; echo "$A$SECRET"; pwd >&2; exit 4'
    options = {"input": "é ", "env": {"A": "a"}, "cwd": str(tmp_path)}
    ran, cut, missing, slow = await values(
        it,
        call(execs, ["sh", "-c", script], options),
        call(execs, ["seq", "100000"], {"keep": 4}),
        call(execs, ["no-such-program"], {}),
        call(execs, ["sh", "-c", SLEEP, pids], {"timeout": 0.2}),
    )
    assert ran == [4, "é a\n", f"{tmp_path}\n"]
    assert cut[1] == "1\n2\n\n[... 588,887 bytes dropped ...]\n000\n"
    assert "No such file or directory" in missing
    assert slow == "TimeoutError: sh was killed after 0.2 s."
    assert existing(pids_in(pids)) == []


async def test_a_program_from_exec_dies_with_the_call(it, pids):
    async with started([call(execs, ["sh", "-c", SLEEP, pids], {})], [it]) as (_, task):
        await until(lambda: pids_in(pids))
        assert (await task.cancel()).residue == []
        assert existing(pids_in(pids)) == []


async def execs_side_by_side(ctx, pids):
    hung = asyncio.ensure_future(ctx.exec(["sh", "-c", SLEEP, pids]))
    echoes = await asyncio.gather(*(ctx.exec(["echo", str(n)]) for n in range(3)))
    await until(lambda: pids_in(pids))
    hung.cancel()
    await asyncio.wait([hung])
    return [done.stdout for done in echoes], existing(pids_in(pids))


@pytest.mark.parametrize("place", ["loop", "async worker"])
async def test_execs_run_side_by_side_and_a_cancelled_one_is_killed(place, pids):
    assert await values(placed(place), call(execs_side_by_side, pids)) == [
        [["0\n", "1\n", "2\n"], []]
    ]


async def uses_tmp(ctx):
    locked = ctx.tmp / f"folder{len(list(ctx.tmp.iterdir()))}"
    locked.mkdir()
    (locked / "file").touch()
    locked.chmod(0o500)
    return str(locked), stat.S_IMODE(ctx.tmp.stat().st_mode)


async def test_tmp_is_private_lasts_for_the_task_and_is_then_removed(it):
    (one, mode), (two, _) = await values(it, call(uses_tmp), call(uses_tmp))
    assert (mode, two) == (0o700, one.replace("folder0", "folder1"))
    assert not Path(one).parent.exists()


async def defers(ctx, path, ending):
    def note(word):
        with Path(path).open("a") as notes:
            notes.write(word)

    ctx.defer(note, "first")
    ctx.defer(lambda: 1 / 0)
    ctx.defer(note, word="second ")
    if ending == "raise":
        raise KeyError
    if ending == "hang":
        ctx.progress("hanging")
        await result_of(ctx.exec(["sleep", str(faulty.LINGER)]))


@pytest.mark.parametrize("ending", ["return", "raise", "hang"])
async def test_deferred_clean_up_runs_newest_first_however_the_call_ends(it, tmp_path, ending):
    async with started([call(defers, str(tmp_path / "notes"), ending), "done"], [it]) as (_, task):
        if ending == "hang":
            await first(task, "call_progress")
        result = await (task.cancel() if ending == "hang" else task.result())
    assert (tmp_path / "notes").read_text() == "second first"
    expected = {"return": "completed", "raise": "failed", "hang": "cancelled"}[ending]
    assert (result.calls[0].status, result.residue) == (expected, [])


async def defers_async(ctx, path):
    async def roll_back():
        await asyncio.sleep(0.001)
        Path(path).touch()

    ctx.defer(roll_back)
    ctx.progress("hanging")
    await forever()


@pytest.mark.parametrize("place", ["loop", "async worker"])
async def test_an_async_clean_up_is_awaited_after_a_cancel(place, tmp_path):
    async with started([call(defers_async, str(tmp_path / "done"))], [placed(place)]) as (_, task):
        await first(task, "call_progress")
        await task.cancel()
    assert (tmp_path / "done").exists()


async def reports(ctx):
    for n in range(5000):
        ctx.progress(f"page {n}")


async def test_progress_reaches_listeners_in_order_and_a_flood_is_thinned(it):
    async with started([call(reports), "done"], [it]) as (_, task):
        events = await events_of(task)
    heard = [event.message for event in events if event.kind == "call_progress"]
    assert heard[:100] == [f"page {n}" for n in range(100)]
    assert len(heard) < 1000


SERVER = f"""
import socket, sys, time
time.sleep(0.1)
server = socket.create_server(("127.0.0.1", int(sys.argv[1])))
print("x" * 200_000, "listening", "x" * 200_000, file=sys.stderr, flush=True)
time.sleep(0.2)  # so that its logs have to be polled
print("up", flush=True)
time.sleep({faulty.LINGER})
"""


async def serves(ctx, port, ready):
    server = await result_of(
        ctx.service("web", [sys.executable, "-c", SERVER, str(port)], ready=ready)
    )
    socket.create_connection(("127.0.0.1", port)).close()
    return server.pid


async def looks(ctx, name, stop):
    server = await result_of(ctx.service(name))
    while not (logs := await result_of(server.logs())).endswith("up\n"):
        pass
    if stop:
        await result_of(server.stop())
    return server.running, bool(existing([server.pid])), len(logs) < 100_000


@pytest.mark.parametrize("by_port", [True, False])
async def test_a_service_lives_across_calls_and_ends_with_the_task(it, by_port):
    port = free_port()
    start = call(serves, port, port if by_port else "listening")
    one, same, alive, unknown, stopped, two = await values(
        it,
        *(start, start),
        *(call(looks, "web", False), call(looks, "wbe", False), call(looks, "web", True)),
        start,
    )
    assert one == same != two
    assert (alive, stopped) == ([True, True, True], [False, False, True])
    assert "Did you mean 'web'" in unknown
    assert existing([one, two]) == []


async def starts(ctx, argv, ready):
    await result_of(ctx.service("web", argv, ready=ready))


async def test_a_service_that_cannot_get_ready_says_why(it):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        died, busy = await values(
            it,
            call(starts, ["sh", "-c", "echo no config; exit 2"], "listening"),
            call(starts, ["true"], taken.getsockname()[1]),
        )
    assert "exited with status 2 before it was ready. Its last output: no config" in died
    assert "already in use" in busy


async def test_a_service_that_is_not_ready_in_time_dies_with_its_call(pids):
    @tool(effect="read", timeout=0.5, retries=0)
    async def start(ctx: Context):
        await ctx.service("web", ["sh", "-c", SLEEP, pids], ready="never")

    result = await play([Call("start"), lambda _: str(existing(pids_in(pids)))], [start])
    assert (result.calls[0].status, result.output) == ("timed_out", "[]")


async def test_once_the_call_is_over_ctx_refuses_everything():
    kept = []

    @tool(effect="read")
    async def keeps(ctx: Context):
        kept.append(ctx)

    await call_once(keeps)
    [ctx] = kept
    for use in (
        *(lambda: ctx.deps, lambda: ctx.tmp, lambda: ctx.spawn(forever())),
        *(lambda: ctx.exec(["true"]), lambda: ctx.service("web", ["true"])),
        *(lambda: ctx.defer(print), lambda: ctx.progress("late")),
    ):
        with pytest.raises(ScopeClosed):
            use()
    assert (ctx.cancelled, ctx.remaining) == (True, 0)


@pytest.mark.looptime
async def test_clean_up_waits_for_the_calls_tasks_and_is_not_cut_off_by_the_limit():
    log = []

    async def linger(word, seconds):
        try:
            await asyncio.sleep(seconds)
            log.append(word)
        except asyncio.CancelledError:
            log.append(f"{word} cancelled")
            raise

    @tool(effect="read", timeout=1, retries=0)
    async def fails(ctx: Context):
        ctx.defer(linger, "unlock", 0.2)
        ctx.spawn(linger("write", 1))
        await asyncio.sleep(0.9)
        raise KeyError

    assert ((await call_once(fails)).residue, log) == ([], ["write cancelled", "unlock"])


async def execs_in_a_thread(ctx):
    return (await asyncio.to_thread(ctx.exec, ["echo", "hi"])).stdout


@pytest.mark.parametrize("place", ["loop", "async worker"])
async def test_exec_blocks_in_a_thread_of_an_async_tool(place):
    assert await values(placed(place), call(execs_in_a_thread)) == ["hi\n"]


async def moves(ctx):
    before = os.getcwd()
    os.chdir("/")
    return before


async def detaches(ctx):
    with heeler.detached():
        pass


async def test_a_worker_returns_to_its_folder_and_refuses_to_detach():
    one = tool(effect="read", name="it", pool=Pool(size=1))(run_plain)
    first, second, refusal = await values(one, call(moves), call(moves), call(detaches))
    assert first == second == os.getcwd()
    assert "nothing outlives its call" in refusal


def retries_over_a_thread():
    threading.Thread(target=lambda: time.sleep(faulty.LINGER)).start()
    raise Retry


async def retries_over_a_subprocess():
    await asyncio.create_subprocess_exec("sleep", str(faulty.LINGER))
    raise Retry


@pytest.mark.parametrize("function", [retries_over_a_thread, retries_over_a_subprocess])
async def test_retry_does_not_vouch_for_work_that_is_cut_off_with_it(function):
    [record] = (await call_once(tool(effect="write")(function))).calls
    assert (record.outcome, record.attempts) == ("unknown", 1)


def gives_up(ctx: Context):
    while not ctx.cancelled:
        pass
    return "gave up"


@pytest.mark.parametrize("isolation", ["process", "thread"])
async def test_a_tool_that_returns_because_its_time_is_up_has_not_done_its_work(isolation):
    pay = tool(effect="write", timeout=0.02, isolation=isolation, breaker=None)(gives_up)
    async with Runtime(store=":memory:") as runtime:
        records = [await runtime.call(pay) for _ in range(10)]
    assert {record.status for record in records} == {"timed_out"}
    assert "done" not in {record.outcome for record in records}
