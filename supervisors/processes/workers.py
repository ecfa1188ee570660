"""Warm worker processes, and a bounded pool of them."""

import asyncio
import logging
import os
import socket
import sys
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any, Protocol, Self

import msgspec

from heeler.supervisors.processes.frames import Link
from heeler.supervisors.processes.keeper import KeeperLink
from heeler.supervisors.processes.orders import Launch
from heeler.supervisors.processes.process import Process, ProcessEnded
from heeler.supervisors.scope import Scope, ScopeClosed
from heeler.supervisors.timing import GRACE, Alarm, Timers, clock_of, wake

logger = logging.getLogger("heeler")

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


class Borrower(Protocol):
    @property
    def waiting(self) -> bool: ...

    def take(self, worker: Worker) -> None:
        """Give it back with `release`, or stop its process."""

    def refuse(self, error: Exception) -> None: ...


class _Acquiring:
    def __init__(self) -> None:
        self.worker: asyncio.Future[Worker] = asyncio.get_running_loop().create_future()

    @property
    def waiting(self) -> bool:
        return not self.worker.done()

    def take(self, worker: Worker) -> None:
        self.worker.set_result(worker)

    def refuse(self, error: Exception) -> None:
        self.worker.set_exception(error)


class WorkerPool:
    """Up to `size` workers, started on demand, with one warm spare to hide start-up.

    A worker is replaced when it dies or has been used `max_uses` times. Workers beyond the spare
    are let go after `idle_for` seconds.
    """

    def __init__(
        self,
        start: Callable[[Scope], Awaitable[Worker]],
        *,
        size: int,
        max_uses: int | None = None,
        idle_for: float = 60.0,
    ) -> None:
        """`start` returns a ready worker, and has the scope hold its process meanwhile."""
        self._start = start
        self._size = size
        self._max_uses = max_uses
        self._idle_for = idle_for
        self._loop = asyncio.get_running_loop()
        self._clock = clock_of(self._loop)
        self._scope = Scope(self._loop, lambda error: logger.error("Pool failed", exc_info=error))
        self._idle: list[Worker] = []
        self._waiters: deque[Borrower] = deque()
        self._alive = 0
        self._starting = 0
        self._closing = False
        self._timers = Timers(self._loop)
        self._trim_alarm = Alarm(self._timers, self._trim)

    def lend(self, borrower: Borrower) -> bool:
        """Give a borrower the next free worker. Returns False if it has to wait for that."""
        if self._closing:
            borrower.refuse(ScopeClosed())
            return True
        worker = self._idle.pop() if self._idle else None
        if worker is not None:
            borrower.take(worker)
        else:
            while self._waiters and not self._waiters[0].waiting:
                self._waiters.popleft()
            self._waiters.append(borrower)
        if not self._idle:
            self._top_up()
        return worker is not None

    async def acquire(self) -> Worker:
        self.lend(borrower := _Acquiring())
        try:
            return await borrower.worker
        except asyncio.CancelledError:
            if not borrower.worker.cancelled() and borrower.worker.exception() is None:
                self._offer(borrower.worker.result())
            raise

    def release(self, worker: Worker) -> None:
        worker.uses += 1
        if worker.uses == self._max_uses:
            worker.process.stop(GRACE)
        else:
            self._offer(worker)

    async def warm(self) -> None:
        """Wait for a first worker. Raises whatever stops it from starting."""
        self._offer(await self.acquire())

    async def close(self) -> None:
        self._closing = True
        self._trim_alarm.close()
        self._timers.close()
        while waiter := self._next_waiter():
            waiter.refuse(ScopeClosed())
        await self._scope.close(GRACE)

    def _next_waiter(self) -> Borrower | None:
        while self._waiters:
            if (waiter := self._waiters.popleft()).waiting:
                return waiter
        return None

    def _offer(self, worker: Worker) -> None:
        if worker.process.ended.done():
            return
        if self._waiters and (waiter := self._next_waiter()):
            waiter.take(worker)
            return
        worker.idle_since = self._clock()
        self._idle.append(worker)
        if len(self._idle) > 2:
            self._trim_alarm.set(self._idle[0].idle_since + self._idle_for)

    def _top_up(self, spare: int = 1) -> None:
        while (
            self._alive + self._starting < self._size
            and self._starting + len(self._idle) < len(self._waiters) + spare
            and not self._closing
        ):
            self._starting += 1
            self._scope.spawn(self._add_worker())

    async def _add_worker(self) -> None:
        try:
            worker = await self._start(self._scope)
        except Exception as error:
            # Each failure is paid for by one waiter, so a broken start cannot loop.
            self._starting -= 1
            if waiter := self._next_waiter():
                waiter.refuse(error)
            self._top_up(spare=0)
            return
        self._starting -= 1
        self._alive += 1
        worker.process.on_end.append(lambda: self._lose(worker))
        if worker.process.ended.done():
            self._lose(worker)
        self._offer(worker)

    def _lose(self, worker: Worker) -> None:
        self._alive -= 1
        died_idle = worker in self._idle
        if died_idle:
            self._idle.remove(worker)
        self._top_up(spare=0 if died_idle else 1)

    def _trim(self) -> None:
        # Two stay: one for the next call, and the spare that taking it would start again.
        while len(self._idle) > 2:
            if self._idle[0].idle_since + self._idle_for > self._clock():
                self._trim_alarm.set(self._idle[0].idle_since + self._idle_for)
                return
            self._idle.pop(0).process.stop(GRACE)
