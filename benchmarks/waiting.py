"""Thousands of tasks that wait: the memory that each takes, and how late they end."""

import asyncio
import statistics
import tempfile
import time
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

from benchmarks import peers
from benchmarks.harness import resident_kib
from benchmarks.usual import COMPLETED, Script, check, check_stored

_AT_ONCE = 100
_PATIENCE = 120


async def memory(side, durable, manner, count=10_000):
    """KiB by which the resident set grows for each task that waits inside its second model call.

    Each has done one step. They arrive 100 at a time, after 100 others have run to their end. All
    then finish, and are checked. An "awaited" task has a caller, whose own asyncio task is counted.
    Of a "submitted" one only its handle is kept, where a side can run a task without a caller.
    """
    arrived, release = asyncio.Semaphore(0), asyncio.Event()

    async def in_model(turn):
        if turn == 2:
            arrived.release()
            await release.wait()

    async def all_wait(count):
        release.clear()
        handles = []
        for _ in range(count // _AT_ONCE):
            handles += await asyncio.gather(*(start() for _ in range(_AT_ONCE)))
            async with asyncio.timeout(_PATIENCE):
                for _ in range(_AT_ONCE):
                    await arrived.acquire()
        resident = resident_kib()
        release.set()
        for handle in handles:
            check(await outcome_of(handle), script.expected)
        return resident

    script = Script(calls=1, in_model=in_model)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "store.db") if durable else None
        async with _starter(side, manner, path, script) as (start, outcome_of):
            await all_wait(_AT_ONCE)
            before = resident_kib()
            growth = await all_wait(count) - before
        if durable:
            stored = COMPLETED if side == "Heeler" else peers.load(side).STORED
            check_stored(path, stored, _AT_ONCE + count)
    return growth / count


async def lateness(side, durable, deadline=20, count=5_000):
    """Milliseconds from each task's deadline until its caller has the outcome; below 0 if sooner.

    Every task hangs in an async tool. The deadlines are spread evenly over the second that begins
    `deadline` seconds after the start. Heeler stops work a reserve before a deadline, by default 5%
    of it, so a longer `deadline` is easier for it. A peer runs under `asyncio.timeout`, which only
    begins to stop work at the deadline.
    """
    inside = most_inside = 0

    async def hang(_n):
        nonlocal inside, most_inside
        inside += 1
        most_inside = max(most_inside, inside)
        try:
            await asyncio.Event().wait()
        finally:
            inside -= 1

    async def late_by(due):
        check(await times_out(due - time.monotonic()), True)
        return 1000 * (time.monotonic() - due)

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "store.db") if durable else None
        async with _with_deadlines(side, path, Script(in_tool=hang)) as times_out:
            first = time.monotonic() + deadline
            times = await asyncio.gather(*(late_by(first + n / count) for n in range(count)))
            if (most_inside, inside) != (count, 0):
                raise AssertionError(
                    f"{most_inside} of {count} tasks were in the tool at once; {inside} still are"
                )
    cuts = statistics.quantiles(times, n=100, method="inclusive")
    return {"p50": cuts[49], "p99": cuts[98], "tasks that ended late": sum(it > 0 for it in times)}


@asynccontextmanager
async def _with_deadlines(side, path, script):
    """Gives a function of a deadline, which runs a task and says whether the deadline ended it."""

    async def under_asyncio_timeout(seconds):
        try:
            async with asyncio.timeout(seconds):
                await run_task()
        except TimeoutError:
            return True

    async def under_limits(seconds):
        result = await runtime.run("bench", "go", limits=Limits(deadline=seconds))
        return result.status == "deadline_exhausted"

    if side == "Heeler":
        from heeler import Limits

        async with _runtime(path, script) as runtime:
            yield under_limits
    else:
        async with peers.load(side).runner(path, script) as run_task:
            yield under_asyncio_timeout


@asynccontextmanager
async def _starter(side, manner, path, script):
    """Gives a function that starts a task, and one that takes its handle to its outcome."""

    async def as_asyncio_task():
        return asyncio.create_task(run_task())

    async def read(handle):
        result = await (handle.result() if manner == "submitted" else handle)
        return result.output, [call.value for call in result.calls]

    if side == "Heeler":
        async with _runtime(path, script) as runtime:
            submit, run_task = (partial(it, "bench", "go") for it in (runtime.submit, runtime.run))
            yield submit if manner == "submitted" else as_asyncio_task, read
    elif manner == "submitted":
        async with peers.load(side).submitter(path, script) as functions:
            yield functions
    else:
        async with peers.load(side).runner(path, script) as run_task:
            yield as_asyncio_task, lambda handle: handle


def _runtime(path, script):
    from heeler import Agent, Runtime, tool
    from heeler.testing import Call, ScriptedModel

    async def model(request):
        n = await script.reply(sum(message.role == "tool" for message in request.messages))
        return Call("noop", {"n": n}) if n else "done"

    noop = tool(effect="read")(script.noop)
    agent = Agent("bench", model=ScriptedModel(model), tools=[noop])
    return Runtime([agent], store=path or ":memory:")
