"""What runs in worker processes. It imports nothing heavy, so that no side pays for another."""

import os
import signal
import time

HANG = 10
"""Seconds after which a hang would end by itself."""


def noop(n: int) -> int:
    return n


def page(n: int, size: int) -> str:
    """Give a page of text."""
    return str(n).zfill(size)


def note(path: str, *pids: int):
    with open(path, "a") as file:
        print(*pids, file=file)


def hang(path: str, how: str = "sleep"):
    note(path, os.getpid())
    if how == "daemon" and os.fork() == 0:
        os.setsid()
        if os.fork():
            os._exit(0)
        note(path, os.getpid())
        time.sleep(HANG)
        os._exit(0)
    if how == "deaf":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if how == "spin":
        signal.alarm(HANG)
        sum(range(10**13))
    time.sleep(HANG)
