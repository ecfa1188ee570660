"""Things for worker processes to do. Whatever they leave running ends by itself."""

import os
import signal
import time
from pathlib import Path

LINGER = 15
"""Longer than any test waits for a kill, and still only seconds."""


def note_pid(path):
    with Path(path).open("a") as pids:
        print(os.getpid(), file=pids)


def start_daemon(pids):
    """A grandchild in its own session that ignores SIGTERM. Returns once it is running."""
    ready, tell = os.pipe()
    if (child := os.fork()) == 0:
        os.setsid()
        if os.fork() == 0:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            note_pid(pids)
            os.write(tell, b"!")
            time.sleep(LINGER)
        os._exit(0)
    os.waitpid(child, 0)
    os.read(ready, 1)
    os.close(ready)
    os.close(tell)


def hang_with_daemon(pids: str):
    note_pid(pids)
    start_daemon(pids)
    print("about to hang")
    time.sleep(LINGER)


def whoami() -> int:
    return os.getpid()
