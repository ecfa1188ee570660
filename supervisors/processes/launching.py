"""How a warden starts its one child: a program, or a worker forked from itself."""

import importlib
import io
import os
import signal
import subprocess
import sys
import tempfile
import traceback
from typing import NoReturn

from heeler.supervisors.processes import system
from heeler.supervisors.processes.countdown import Countdown
from heeler.supervisors.processes.orders import Launch


class _NoInput(io.TextIOBase):
    def read(self, size: int | None = -1) -> NoReturn:
        raise EOFError("Standard input cannot be read: nobody is there to type.")

    def readline(self, size: int = -1) -> NoReturn:  # type: ignore[override]
        self.read()

    @property
    def buffer(self) -> _NoInput:
        return self


def _unreadable() -> int:
    # As nohup does: a read fails, where an empty input would pass for a real one.
    return os.open(os.devnull, os.O_WRONLY)


def _holding(data: bytes) -> int:
    with tempfile.TemporaryFile() as file:
        file.write(data)
        file.seek(0)
        return os.dup(file.fileno())


def start_program(launch: Launch, streams: list[int]) -> int:
    """Raises OSError or ValueError if it cannot be started."""
    if launch.piped:
        stderr, stdin, stdout = streams
    else:
        stdin = _unreadable() if launch.stdin is None else _holding(launch.stdin)
        stdout, stderr = streams[0], streams[-1]
    program = subprocess.Popen(
        launch.argv,
        cwd=launch.cwd,
        env=launch.env,
        stdin=stdin,
        stdout=stdout,
        stderr=stderr,
        start_new_session=True,  # no terminal, and `kill 0` cannot reach the warden
    )
    program.returncode = 0  # the warden does the reaping, so Popen must not
    return program.pid


def start_worker(launch: Launch, output: int, channel: int, countdown: Countdown) -> int:
    if pid := os.fork():
        return pid
    try:
        os.setsid()
        system.die_with_parent()
        for target, source in enumerate((_unreadable(), output, output)):
            os.dup2(source, target)
        system.keep_only([channel, countdown.button])
        os.set_inheritable(channel, False)
        for number in (signal.SIGCHLD, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        sys.stdin = _NoInput()
        os.chdir(launch.cwd)
        os.environb.clear()
        os.environb.update(launch.env)
        sys.path[:] = map(os.fsdecode, launch.path)
        importlib.invalidate_caches()
        module, _, function = launch.entry.partition(":")
        getattr(importlib.import_module(module), function)(channel, countdown)
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)
