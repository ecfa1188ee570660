"""The host's handle on one tree of processes."""

import asyncio
import os
import signal
import socket
from collections.abc import Callable
from typing import Literal

from heeler.supervisors.processes.capture import Capture
from heeler.supervisors.processes.frames import Link
from heeler.supervisors.processes.orders import TO_HOST, Ended, Launch, Started, Stop
from heeler.supervisors.processes.sessions import Session
from heeler.supervisors.timing import wake

_LAST_WORDS = 1_000


class ProcessEnded(ChildProcessError):
    """A process ended while it was needed."""

    def __init__(self, process: Process, before: str = "") -> None:
        self.ended = process.ended.result()
        self.what = f"{process.name} {self.ended}{before if process.pid else ''}."
        printed = process.stderr.text()[-_LAST_WORDS:].strip()
        super().__init__(f"{self.what} Its last output: {printed}" if printed else self.what)


class Process:
    """A program or worker with all its descendants. Get one from `KeeperLink.launch`."""

    kind: Literal["process"] = "process"

    def __init__(self, launch: Launch, control: socket.socket, outputs: list[Capture]) -> None:
        self.name = os.fsdecode(launch.argv[0]) if launch.argv else "The worker process"
        self.pid: int | None = None
        self.stdout, self.stderr = outputs[0], outputs[-1]
        loop = asyncio.get_running_loop()
        self.started: asyncio.Future[None] = loop.create_future()
        self.ended: asyncio.Future[Ended] = loop.create_future()
        """Done once the whole tree is confirmed dead. Await `wait()`, which cannot cancel it."""
        self.on_end: list[Callable[[], object]] = []
        """Called the moment it ends, ahead of anything that waits."""
        self._link = Link(control, TO_HOST, self._receive, lambda _: self.give_up())
        self._link.send(launch)

    def __str__(self) -> str:
        return f"{self.name} (pid {self.pid}) is not confirmed dead"

    def stop(self, grace: float) -> None:
        """SIGTERM and SIGCONT to the whole tree, and SIGKILL after `grace`."""
        self._link.send(Stop(grace))

    async def wait(self) -> Ended:
        return await asyncio.shield(self.ended)

    def give_up(self) -> None:
        """Stop expecting a report: neither warden nor keeper is left to send one."""
        if self.pid is not None and not self.ended.done():
            Session(self.pid).send(signal.SIGKILL)
        self._receive(Ended("keeper"))

    def _receive(self, report: Started | Ended) -> None:
        if isinstance(report, Started):
            self.pid = report.pid
            wake(self.started)
        elif not self.ended.done():
            self._link.close()
            self.stdout.close()
            self.stderr.close()
            self.ended.set_result(report)
            wake(self.started)
            while self.on_end:
                self.on_end.pop(0)()
