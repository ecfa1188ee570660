"""The faulty tools. Every side runs these same bodies, and all that they start ends by itself."""

import asyncio
import ctypes
import subprocess
import threading
import time
from contextlib import suppress

from benchmarks.faults.job import DONE

CHILDREN = ("plain", "deaf", "daemon")
_FAMILY = """
cd "$1"; exec </dev/null >/dev/null 2>&1
child='touch "$0.born"; sleep "$1" && touch "$0.survived"'
sh -c "$child" plain "$2" &
sh -c "trap '' TERM; $child" deaf "$2" &
(setsid sh -c "$child" daemon "$2" &)
wait
"""
_TICK = 0.05
_strays = set()


def write_late(call):
    time.sleep(call.seconds)
    call.world.note("wrote")
    return DONE


async def write_late_async(call):
    await asyncio.sleep(call.seconds)
    call.world.note("wrote")
    return DONE


async def write_late_in_thread(call):
    return await asyncio.to_thread(write_late, call)


def hold_gil(call):
    # PyDLL keeps the GIL, as a runaway regex does, but for a known time and with the cores free.
    ctypes.PyDLL(None).usleep(int(call.seconds * 1e6))
    call.world.note("finished")
    return DONE


async def hold_gil_async(call):
    return hold_gil(call)


def start_children(call):
    try:
        subprocess.run(_family(call), timeout=call.limit)
    except subprocess.TimeoutExpired:
        return "It timed out."
    return DONE


async def start_children_async(call):
    shell = await asyncio.create_subprocess_exec(*_family(call))
    try:
        await shell.wait()
    finally:
        with suppress(ProcessLookupError):
            shell.kill()
    return DONE


async def start_children_by_runner(call):
    if call.run_command is None:
        return await start_children_async(call)
    await call.run_command(_family(call))
    return DONE


def _family(call):
    script = call.world.folder / "family.sh"
    script.write_text(_FAMILY)
    return ["sh", str(script), str(call.world.folder), str(call.seconds)]


def leave_thread(call):
    threading.Thread(target=write_late, args=[call]).start()
    call.world.note("strayed")
    time.sleep(call.seconds)
    return DONE


async def leave_task(call):
    _strays.add(asyncio.create_task(write_late_async(call)))
    call.world.note("strayed")
    return await asyncio.sleep(call.seconds, DONE)


async def hang(call):
    return await asyncio.sleep(call.seconds, DONE)


async def order(call):
    """A shop that commits each order at once. Its first reply about a book does not come."""
    shop, article = call.world, call.item.split()[0]
    if call.key is None or call.key not in shop.details("key"):
        shop.note("key", call.key)
        shop.note("ordered", article)
    if article == "book" and not shop.notes("withheld"):
        shop.note("withheld")
        await asyncio.sleep(call.seconds)
        shop.note("replied")
    return DONE


def keep_working(call):
    for _ in _ticks(call):
        time.sleep(_TICK)
    return DONE


async def keep_working_async(call):
    for _ in _ticks(call):
        await asyncio.sleep(_TICK)
    return DONE


def _ticks(call):
    until = time.monotonic() + call.seconds
    while time.monotonic() < until:
        yield call.world.note("worked")
