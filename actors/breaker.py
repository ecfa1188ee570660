"""Keeps requests away from a tool or model that is failing, for all tasks together."""

import asyncio
from collections import deque
from dataclasses import dataclass
from math import inf
from typing import Literal

from heeler.supervisors.options import check_count, check_seconds
from heeler.supervisors.timing import Clock

BreakerState = Literal["closed", "open", "recovering", "off"]

_HEALED_AFTER = 32
"""Answers since the probe. Each lets one more request run at once, until there is no limit."""


@dataclass(frozen=True, kw_only=True)
class Breaker:
    """`faults` in a row `within` so many seconds stop all requests, for `open_for` seconds."""

    faults: int = 5
    within: float = 10.0
    open_for: float = 60.0

    def __post_init__(self) -> None:
        check_count("faults", self.faults, most=10_000)
        check_seconds("within", self.within)
        check_seconds("open_for", self.open_for)


class Circuit:
    """One breaker's state: closed, open, or letting traffic return by degrees.

    A request notes the `phase` in which it was let in. One from an earlier phase proves nothing.
    """

    __slots__ = (
        "_answers",
        "_changed",
        "_faults",
        "_out",
        "_rule",
        "_until",
        "calm",
        "closed",
        "phase",
    )

    def __init__(self, rule: Breaker | None) -> None:
        self._rule = rule
        self.closed = self.calm = True
        """While it is calm, a success has nothing to report."""
        self.phase = 0
        self._faults: deque[float] = deque(maxlen=rule.faults if rule else 0)
        self._until = -inf
        self._answers = self._out = 0
        self._changed = asyncio.Event()

    def follow(self, rule: Breaker | None) -> None:
        """Go by another rule from here on. An open breaker stays so, unless there is no rule."""
        self._rule, self._faults = rule, deque(self._faults, maxlen=rule.faults if rule else 0)
        if rule is None and not self.closed:
            self._until, self.calm = -inf, True
            self._begin_phase(closed=True)
            self._wake_all()

    def open_until(self, until: float, now: float) -> bool:
        """On another worker's word. False if it is open already, or has no rule."""
        if self._rule is None or self.open_for(now):
            return False
        self._until, self.calm = min(until, now + self._rule.open_for), False
        self._begin_phase(closed=False)
        self._wake_all()
        return True

    def state(self, now: float) -> BreakerState:
        if self.closed:
            return "closed" if self._rule else "off"
        return "open" if self.open_for(now) else "recovering"

    def open_for(self, now: float) -> float:
        """Seconds until any request may go."""
        left = self._until - now
        return left if left > 0.001 else 0.0  # timers may fire a shade early

    async def enter(self, clock: Clock) -> int | None:
        """Wait for a place, and return the phase. None if the breaker is open."""
        while not self.closed:
            if self.open_for(clock()):
                return None
            if self._out <= self._answers:
                self._out += 1
                break
            await self._changed.wait()
        return self.phase

    def leave(self, phase: int, now: float, fault: bool | None, asked: float | None = None) -> bool:
        """Report a request, and return whether that opened the breaker.

        `fault` is None if it says nothing about the other side. `asked` is a `Retry-After`.
        """
        if phase != self.phase or self._rule is None:
            return False
        faults, probing, opened = self._faults, not self.closed and not self._answers, False
        if fault:
            faults.append(now)
        elif fault is not None and faults:
            faults.clear()
        if not self.closed:
            self._note_return(fault)
        if fault and (
            probing or (len(faults) == faults.maxlen and now - faults[0] <= self._rule.within)
        ):
            self._until = now + min(max(asked, 1.0) if asked else inf, self._rule.open_for)
            self._begin_phase(closed=False)
            opened = True
        self.calm = self.closed and not faults
        return opened

    def _note_return(self, fault: bool | None) -> None:
        self._out -= 1
        if fault is not None:
            self._answers = self._answers // 2 if fault else self._answers + 1
        if self._answers >= _HEALED_AFTER:
            self._begin_phase(closed=True)
        self._wake_all()

    def _wake_all(self) -> None:
        self._changed.set()
        self._changed.clear()

    def _begin_phase(self, *, closed: bool) -> None:
        self.closed, self.phase = closed, self.phase + 1
        self._answers = self._out = 0
        self._faults.clear()
