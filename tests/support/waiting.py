"""Waits for things that happen outside the loop."""

import asyncio
import time
from pathlib import Path

import psutil

PATIENCE = 20


async def until(condition):
    async with asyncio.timeout(PATIENCE):
        while not (found := condition()):
            await asyncio.sleep(0.005)
    return found


def until_blocking(condition, patience=PATIENCE):
    give_up = time.monotonic() + patience
    while not (found := condition()):
        assert time.monotonic() < give_up, "the condition never came true"
        time.sleep(0.005)
    return found


async def first(task, kind):
    """The first event of a kind, once it has happened."""
    async for event in task.events():
        if event.kind == kind:
            return event
    raise AssertionError(f"the task ended without a {kind} event")


async def forever():
    await asyncio.Event().wait()


def now():
    return asyncio.get_running_loop().time()


def pids_in(path):
    path = Path(path)
    return [int(line) for line in path.read_text().split()] if path.exists() else []


def existing(pids):
    """Zombies included."""
    return [pid for pid in pids if psutil.pid_exists(pid)]


def running(pids):
    """For processes whose parent has died, so that reaping them is up to init."""
    found = []
    for pid in pids:
        try:
            if psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                found.append(pid)
        except psutil.NoSuchProcess:
            pass
    return found
