"""The tools that run in worker processes. Whatever they leave running ends by itself."""

import ctypes
import os
import signal
import sys
import time

from heeler import Breaker, Context, Pool, tool
from tests.soak import book
from tests.support import faulty

WORKERS = 4
FAULTY = {"retries": 0, "breaker": Breaker(open_for=1)}
"""A breaker that stayed open for a minute would keep the faults away."""

_POOL = Pool(size=WORKERS)
_READS = {"effect": "read", "pool": _POOL, **FAULTY}


@tool(**_READS)
def compute() -> int:
    return sum(range(1_000))


@tool(**_READS, timeout=0.3)
def hang_in_worker() -> None:
    faulty.hang_with_daemon("pids")


@tool(**_READS, timeout=0.3)
def hold_the_gil() -> None:
    ctypes.PyDLL(None).sleep(faulty.LINGER)


@tool(**_READS)
def leave_a_daemon() -> None:
    faulty.start_daemon("pids")


@tool(**_READS)
def crash() -> None:
    os._exit(3)


@tool(**_READS)
def flood() -> str:
    sys.stdout.write("flood\n" * 300_000)
    return "x" * 100_000


@tool(**_READS, timeout=10)
def wait_to_be_killed(ctx: Context) -> None:
    ctx.progress(str(os.getpid()))
    time.sleep(faulty.LINGER)


@tool(effect="write", pool=_POOL, check=book.find, undo=book.take_back, settle=0, **FAULTY)
def ship_and_die(ctx: Context) -> str:
    book.enter(ctx.key, "ship")
    os.kill(os.getpid(), signal.SIGKILL)


TOOLS = [
    *(compute, hang_in_worker, hold_the_gil, leave_a_daemon),
    *(crash, flood, wait_to_be_killed, ship_and_die),
]
