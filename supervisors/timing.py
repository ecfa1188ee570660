"""The clock, a cheap alarm, and back-off."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Collection
from heapq import heapify, heappop, heappush
from itertools import count
from math import inf
from threading import get_ident
from typing import Any

Clock = Callable[[], float]

_VIRTUAL_EPOCH = float(int(time.time()) + 86_400)

_CLOSED = -inf

JITTER = 1.3

GRACE = 0.25
"""Seconds between telling work to stop and forcing or abandoning it."""


def clock_of(loop: asyncio.AbstractEventLoop) -> Clock:
    """The clock that the loop's timers follow, be it real or virtual.

    uvloop's own `time()` counts whole milliseconds, and asyncio's is a slower way to this one.
    """
    kind = type(loop)
    real = kind.time is asyncio.BaseEventLoop.time or kind.__module__.startswith("uvloop")
    return time.monotonic if real else loop.time


def on_virtual_time(loop: asyncio.AbstractEventLoop) -> bool:
    return clock_of(loop) is not time.monotonic and abs(loop.time() - time.monotonic()) > 1


def wall_clock_of(loop: asyncio.AbstractEventLoop) -> Clock:
    """Unix time, which moves with the loop's if that is virtual."""
    return (lambda: _VIRTUAL_EPOCH + loop.time()) if on_virtual_time(loop) else time.time


def backoff(failures: int, *, first: float, longest: float) -> float:
    """The wait after this many failures in a row: doubled each time, plus up to 30% jitter."""
    return min(first * 2.0 ** min(failures - 1, 32), longest) * random.uniform(1.0, JITTER)


def wake(waiter: asyncio.Future[None] | None) -> None:
    """Resolve a future unless its waiter has gone."""
    if waiter is not None and not waiter.done():
        waiter.set_result(None)


def resolve[T](future: asyncio.Future[T], value: T) -> None:
    """Give a future its value unless its waiter has gone."""
    if not future.done():
        future.set_result(value)


def post(loop: asyncio.AbstractEventLoop, callback: Callable[..., object], *args: object) -> None:
    """Call back from a thread that may have been abandoned, and so outlived the loop."""
    try:
        loop.call_soon_threadsafe(callback, *args)
    except RuntimeError:
        pass


async def wait_until(when: float, futures: Collection[asyncio.Future[Any]]) -> None:
    """Wait for all the futures, but not past `when`. None of them is ever cancelled."""
    if pending := [future for future in futures if not future.done()]:
        await asyncio.sleep(0)  # most cancelled work is over by then, and a timer costs more turns
    if pending := [future for future in pending if not future.done()]:
        left = when - clock_of(asyncio.get_running_loop())()
        await asyncio.wait(pending, timeout=None if left == inf else max(left, 0))


async def heeding_cancel[T](work: Awaitable[T], limit: float) -> T:
    """Await a user's code. If that swallows a cancellation, its caller still goes no further."""
    task = asyncio.current_task()
    before = task.cancelling() if task else 0
    try:
        async with asyncio.timeout(limit):
            return await work
    finally:
        if task and task.cancelling() > before:
            raise asyncio.CancelledError


class Timers:
    """Many alarms behind one of the loop's timers.

    Nearly all are closed long before they are due, so they are sorted only when that timer fires.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.clock = clock_of(loop)
        self.thread = get_ident()
        self._unsorted: dict[Alarm, None] = {}
        self._heap: list[tuple[float, int, Alarm]] = []
        """An entry is stale once its alarm is armed for another time."""
        self._order = count()
        self._tidy_at = 0
        self._due = inf
        self._handle: asyncio.TimerHandle | None = None

    def close(self) -> None:
        self._due = _CLOSED
        if self._handle is not None:
            self._handle.cancel()

    def _fire_at(self, when: float) -> None:
        if self._handle is not None:
            self._handle.cancel()
        self._due, self._handle = when, self.loop.call_at(when, self._fire)

    def _fire(self) -> None:
        now = max(self.clock(), self._due)  # the loop may fire a shade early
        self._due = inf
        self._sort()
        while self._heap:
            when, _, alarm = self._heap[0]
            if alarm._armed_for == when:
                if when > now:
                    return self._fire_at(when)
                if alarm.when == inf:  # cleared, as most are
                    alarm._armed_for = inf
                else:
                    self.loop.call_soon(alarm._check, when)
            heappop(self._heap)

    def _sort(self) -> None:
        if len(self._heap) >= self._tidy_at:
            self._heap = [entry for entry in self._heap if entry[2]._armed_for == entry[0]]
            heapify(self._heap)
            self._tidy_at = 2 * len(self._heap) + 64
        for alarm in self._unsorted:
            heappush(self._heap, (alarm._armed_for, next(self._order), alarm))
        self._unsorted.clear()


class Alarm:
    """A timer for deadlines that seldom fire: moving it later or clearing it costs nothing."""

    __slots__ = ("_armed_for", "_ring", "_timers", "when")

    def __init__(self, timers: Timers, ring: Callable[[], object]) -> None:
        self._timers = timers
        self._ring: Callable[[], object] | None = ring
        self._armed_for = self.when = inf

    def set(self, when: float) -> None:
        self.when = when
        if when < self._armed_for:
            self._armed_for, timers = when, self._timers
            timers._unsorted[self] = None
            if when < timers._due:
                timers._fire_at(when)

    def close(self) -> None:
        self._ring, self._armed_for = None, _CLOSED
        self._timers._unsorted.pop(self, None)

    def _check(self, armed_for: float) -> None:
        if self._armed_for != armed_for or self._ring is None:
            return
        self._armed_for = inf
        if self.when > armed_for:
            self.set(self.when)
        else:
            self.when = inf
            self._ring()
