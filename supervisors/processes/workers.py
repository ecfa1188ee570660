"""The host's handle on a warm worker process."""

import asyncio
import os
import socket
import sys
from collections import deque
from collections.abc import Callable
from typing import Any, Self

import msgspec

from heeler.supervisors.processes.frames import Link
from heeler.supervisors.processes.keeper import KeeperLink
from heeler.supervisors.processes.orders import Launch
from heeler.supervisors.processes.process import Process, ProcessEnded
from heeler.supervisors.timing import wake

_KEEP_OUTPUT = 4096


class Worker:
    """A Python process that runs `entry(channel, countdown)`, and a socket to it."""

    def __init__(
        self, process: Process, channel: socket.socket, decoder: msgspec.msgpack.Decoder[Any]
    ) -> None:
        self.process = process
        self.uses = 0
        self.loads = 0
        """How much of its owner's code it has been sent."""
        self.idle_since = 0.0
        self.listener: Callable[[Any], None] | None = None
        """While set, it gets each message in place of `receive`, and at last a `ProcessEnded`."""
        self._loop = asyncio.get_running_loop()
        self._inbox: deque[Any] = deque()
        self._arrival: asyncio.Future[None] | None = None
        self._link = Link(channel, decoder, self._deliver, self._broken)
        self.send = self._link.send
        process.on_end.append(self._ended)

    @classmethod
    async def launch(
        cls,
        keeper: KeeperLink,
        entry: str,
        decoder: msgspec.msgpack.Decoder[Any],
        *,
        memory: int | None = None,
        cpu: float | None = None,
    ) -> Self:
        launch = Launch(
            entry=entry,
            cwd=os.getcwdb(),
            env=dict(os.environb),
            path=tuple(map(os.fsencode, sys.path)),
            memory=memory,
            cpu=cpu,
        )
        ours, theirs = socket.socketpair()
        with theirs:
            try:
                process = await keeper.launch(
                    launch, keep=_KEEP_OUTPUT, one_output=True, channel=theirs
                )
            except BaseException:
                ours.close()
                raise
        return cls(process, ours, decoder)

    async def receive(self) -> Any:
        """The worker's next message. Raises `ProcessEnded` once there can be none."""
        while not self._inbox:
            if self.process.ended.done():
                raise ProcessEnded(self.process)
            self._arrival = self._loop.create_future()
            await self._arrival
        return self._inbox.popleft()

    def _deliver(self, message: object) -> None:
        if self.listener is not None:
            self.listener(message)
        else:
            self._inbox.append(message)
            wake(self._arrival)

    def _broken(self, garbage: ValueError | None) -> None:
        if garbage is not None:
            self.process.stop(0)

    def _ended(self) -> None:
        self._link.drain()
        self._link.close()
        listener, self.listener = self.listener, None
        if listener is not None:
            listener(ProcessEnded(self.process))
        wake(self._arrival)
