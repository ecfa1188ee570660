"""A bounded pool of warm workers."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Protocol

from heeler.supervisors.processes.workers import Worker
from heeler.supervisors.scope import Scope, ScopeClosed
from heeler.supervisors.timing import GRACE, Alarm, Timers, clock_of

logger = logging.getLogger("heeler")

_KEPT_IDLE = 2
"""One for the next call, and the spare that taking it would start again."""
_IDLE_FOR = 60.0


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
    are let go after a minute of idleness.
    """

    def __init__(
        self, start: Callable[[Scope], Awaitable[Worker]], *, size: int, max_uses: int | None
    ) -> None:
        """`start` returns a ready worker, and has the scope hold its process meanwhile."""
        self._start = start
        self._size = size
        self._max_uses = max_uses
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
        if len(self._idle) > _KEPT_IDLE:
            self._trim_alarm.set(self._idle[0].idle_since + _IDLE_FOR)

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
        while len(self._idle) > _KEPT_IDLE:
            if (due := self._idle[0].idle_since + _IDLE_FOR) > self._clock():
                self._trim_alarm.set(due)
                return
            self._idle.pop(0).process.stop(GRACE)
