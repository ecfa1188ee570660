"""Calls in worker processes: how fast they are, and how fast a hung one is killed and replaced.

Every side has two workers, and is driven from asyncio, as in a service.
"""

import asyncio
import random
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import asynccontextmanager

import psutil

from benchmarks import process_work
from benchmarks.harness import rate

WORKERS = 2
KILLS = 20


@asynccontextmanager
async def _heeler(limit):
    from heeler import Pool, Runtime, tool

    pool = Pool(size=WORKERS)
    noop = tool(effect="read", pool=pool)(process_work.noop)
    hang = tool(effect="read", pool=pool, retries=0, timeout=limit, breaker=None)(process_work.hang)

    async def call(n):
        return (await runtime.call(noop, {"n": n})).value

    async def times_out(path):
        return (await runtime.call(hang, {"path": path})).status == "timed_out"

    async with Runtime(store=":memory:") as runtime:
        yield call, times_out


@asynccontextmanager
async def _pebble(limit):
    from pebble import ProcessPool

    def call(n):
        return asyncio.wrap_future(pool.schedule(process_work.noop, (n,), timeout=30))

    async def times_out(path):
        hanging = asyncio.wrap_future(pool.schedule(process_work.hang, (path,), timeout=limit))
        return isinstance((await asyncio.gather(hanging, return_exceptions=True))[0], TimeoutError)

    with ProcessPool(WORKERS) as pool:
        yield call, times_out


@asynccontextmanager
async def _executor(limit):
    with ProcessPoolExecutor(WORKERS) as pool:
        yield lambda n: asyncio.wrap_future(pool.submit(process_work.noop, n)), None


_SIDES = {"Heeler": _heeler, "Pebble": _pebble, "ProcessPoolExecutor": _executor}


async def calls(side, at_once):
    async with _SIDES[side](30) as (call, _):
        return (await rate(lambda: call(7), 7, at_once))[0]


async def kill(side):
    """Median milliseconds from the deadline to confirmed death, and to the next good call."""
    limit, deaths, calls = 0.2, [], []
    async with _SIDES[side](limit) as (call, times_out):
        for n in range(-2, KILLS):
            # Pebble looks at deadlines on a fixed tick, so hangs must not fall in step with it.
            await asyncio.sleep(random.Random(n).uniform(0.05, 0.15))
            with tempfile.NamedTemporaryFile("r") as noted:
                deadline = time.perf_counter() + limit
                if not await times_out(noted.name):
                    raise AssertionError("The call did not time out")
                pid = int(noted.read())
                while psutil.pid_exists(pid):  # noqa: ASYNC110
                    await asyncio.sleep(0.0002)
                deaths.append(1000 * (time.perf_counter() - deadline))
            if await call(7) != 7:
                raise AssertionError("The next call failed")
            calls.append(1000 * (time.perf_counter() - deadline))
    samples = {"confirmed death": deaths, "the next good call": calls}
    return {until: statistics.median(times[2:]) for until, times in samples.items()}


async def hangs(count=2_000):
    """What is left after hangs of six kinds, eight at a time."""
    from heeler import Context, Pool, Runtime, command, tool

    options = {"effect": "read", "retries": 0, "timeout": 0.1, "breaker": None}
    script = f'setsid sleep {process_work.HANG} & echo $$ $! >> "$0"; sleep {process_work.HANG}'
    in_worker = tool(pool=Pool(size=8), **options)(process_work.hang)
    shell = command("shell", ["sh", "-c", script, "{path}"], **options)

    @tool(**options)
    async def on_loop(ctx: Context, path: str):
        await asyncio.create_subprocess_exec("sh", "-c", script, path)
        await ctx.exec(["sh", "-c", script, path])

    kinds = [(in_worker, {"how": how}) for how in ("sleep", "daemon", "deaf", "spin")]
    kinds += [(shell, {}), (on_loop, {})]
    me, turns, survivors, noted = psutil.Process(), asyncio.Semaphore(8), 0, 0

    async def hang(n):
        nonlocal survivors, noted
        hanging, args = kinds[n % len(kinds)]
        async with turns:
            with tempfile.NamedTemporaryFile("r") as file:
                record = await runtime.call(hanging, {"path": file.name, **args})
                pids = [int(pid) for pid in file.read().split()]
        if record.status != "timed_out":
            raise AssertionError(f"A hang ended as {record}")
        noted += len(pids)
        survivors += sum(_status(pid) not in (None, psutil.STATUS_ZOMBIE) for pid in pids)

    async def at_rest():
        """Descriptors of the host and keeper, less those that idle workers account for."""
        await asyncio.sleep(1)
        [keeper] = me.children()
        return me.num_fds() + keeper.num_fds() - 4 * len(keeper.children())

    async with Runtime(store=":memory:") as runtime:
        await asyncio.gather(*map(hang, range(len(kinds))))
        before = await at_rest()
        await asyncio.gather(*map(hang, range(count)))
        growth = await at_rest() - before
        below = me.children(recursive=True)
        zombies = sum(_status(each.pid) == psutil.STATUS_ZOMBIE for each in below)
    if noted < count:
        raise AssertionError(f"Only {noted} processes were seen in {count} hangs")
    return {"survivors": survivors, "zombies": zombies, "growth in descriptors": growth}


def _status(pid):
    try:
        return psutil.Process(pid).status()
    except psutil.NoSuchProcess:
        return None
