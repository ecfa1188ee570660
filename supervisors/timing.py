"""The clock, a cheap alarm, and back-off."""

import asyncio
import random
import time
from collections.abc import Callable, Collection
from heapq import heapify, heappop, heappush
from itertools import count
from math import inf
from typing import Any, TypeVar

T = TypeVar("T")

Clock = Callable[[], float]

_VIRTUAL_EPOCH = float(int(time.time()) + 86_400)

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


def resolve(future: asyncio.Future[T], value: T) -> None:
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
        left = when - clock_of(asyncio.get_running_loop())()
        await asyncio.wait(pending, timeout=None if left == inf else max(left, 0))


class _Timer(list[Any]):
    """[when, order, callback]: a list, so that the heap compares it without calling Python."""

    __slots__ = ()

    def cancel(self) -> None:
        self[2] = None


class Timers:
    """Many timers behind one of the loop's, at a fraction of the cost of each having its own."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.clock = clock_of(loop)
        self._heap: list[_Timer] = []
        self._order = count()
        self._tidy_at = 0
        self._due = inf
        self._alarm = Alarm(loop, self._fire)

    def call_at(self, when: float, callback: Callable[[], object]) -> _Timer:
        if len(self._heap) >= self._tidy_at:
            self._heap = [timer for timer in self._heap if timer[2] is not None]
            heapify(self._heap)
            self._tidy_at = 2 * len(self._heap) + 64
        timer = _Timer((when, next(self._order), callback))
        heappush(self._heap, timer)
        if when < self._alarm.when:
            self._due = when
            self._alarm.set(when)
        return timer

    def close(self) -> None:
        self._alarm.close()

    def _fire(self) -> None:
        now = max(self.clock(), self._due)  # the loop may fire a shade early
        while self._heap and (self._heap[0][0] <= now or self._heap[0][2] is None):
            if (timer := heappop(self._heap))[2] is not None:
                self.loop.call_soon(_run_unless_cancelled, timer)
        if self._heap:
            self._due = self._heap[0][0]
            self._alarm.set(self._due)


def _run_unless_cancelled(timer: _Timer) -> None:
    if timer[2] is not None:
        timer[2]()


class Alarm:
    """A timer for deadlines that seldom fire: moving it later or clearing it costs nothing."""

    __slots__ = ("_armed_for", "_handle", "_ring", "_timers", "when")

    def __init__(
        self, timers: asyncio.AbstractEventLoop | Timers, ring: Callable[[], object]
    ) -> None:
        self._timers = timers
        self._ring: Callable[[], object] | None = ring
        self._handle: asyncio.TimerHandle | _Timer | None = None
        self._armed_for = inf
        self.when = inf

    def set(self, when: float) -> None:
        self.when = when
        if when < self._armed_for:
            if self._handle is not None:
                self._handle.cancel()
            self._armed_for = when
            self._handle = self._timers.call_at(when, self._check)

    def close(self) -> None:
        if self._handle is not None:
            self._handle.cancel()
        self._handle = self._ring = None
        self._armed_for = -inf

    def _check(self) -> None:
        due = self.when <= self._armed_for
        self._handle, self._armed_for = None, inf
        if not due:
            self.set(self.when)
        elif self._ring is not None:
            self.when = inf
            self._ring()
