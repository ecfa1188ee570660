"""A task's time: what is left, and what fits in it. Pure: time is passed in."""

from collections import deque
from functools import lru_cache
from math import inf

from heeler.actors.limits import Limits
from heeler.supervisors.scope import CONFIRM
from heeler.supervisors.timing import GRACE, JITTER, backoff

_RECENT = 60.0
"""Seconds for which a sample counts. Without an end, one slow spell could bar a call for ever."""
LONGEST_PAUSE = 30.0
_SETTLING = 86_400.0
"""The most that one owner spends on a task's checks and undos."""


class Pace:
    """How long the recent answers of one tool or model took."""

    __slots__ = ("_samples", "slowest")

    def __init__(self) -> None:
        self._samples: deque[tuple[float, float]] = deque(maxlen=15)
        self.slowest = 0.0
        """Of all time: a bound on the median that is cheap to check."""

    def record(self, now: float, seconds: float) -> None:
        self._samples.append((now, seconds))
        if seconds > self.slowest:
            self.slowest = seconds

    def median(self, now: float, task_began: float) -> float:
        """Zero without recent samples, so that an untried call is let in."""
        recent = [sample for sample in self._samples if now - sample[0] <= _RECENT]
        if len(recent) < 3:  # one slow call must not bar the tasks that come after it
            recent = [sample for sample in recent if sample[0] > task_began]
        durations = sorted(seconds for _, seconds in recent)
        return durations[(len(durations) - 1) // 2] if durations else 0.0


NO_CALL = Pace()


class Budget:
    __slots__ = (
        "_reserve",
        "_step",
        "cutoff",
        "deadline",
        "grace",
        "horizon",
        "horizon_layer",
        "submitted",
        "task_deadline",
    )

    def __init__(self, limits: Limits, submitted: float) -> None:
        reserve = limits.reserve or _usual_reserve(limits.deadline)
        self.submitted = submitted
        self.deadline = self.task_deadline = submitted + limits.deadline
        self.cutoff = self.deadline - reserve
        """When work must stop."""
        self.grace = min(GRACE, reserve / 2)
        self._reserve = reserve
        self._step = limits.step
        self.horizon = self.cutoff
        """When the calls of this step must stop, whatever their own limits."""
        self.horizon_layer = "task"

    @property
    def _give_up_at(self) -> float:
        """Which leaves time for the final write."""
        return self.deadline - self._reserve / 4

    def begin_step(self, now: float) -> None:
        if self._step is None:
            return
        if now + self._step < self.cutoff:
            self.horizon, self.horizon_layer = now + self._step, "step"
        else:
            self.horizon, self.horizon_layer = self.cutoff, "task"

    def window(self, now: float, limit: float, layer: str) -> tuple[float, str]:
        """When a call that starts now must end, and which layer says so."""
        if now + limit < self.horizon:
            return now + limit, layer
        return self.horizon, self.horizon_layer

    def fits(self, now: float, call: Pace, after: Pace = NO_CALL, wait: float = 0.0) -> bool:
        """Whether there is time to wait, make a call, and make the one after it."""
        left = self.cutoff - now - wait
        if left > call.slowest + after.slowest:
            return True
        return left > call.median(now, self.submitted) + after.median(now, self.submitted)

    def can_wait(self, now: float, wait: float, call: Pace, after: Pace) -> bool:
        """As `fits`, and the call has to be over within this step too."""
        in_step = now + wait + call.median(now, self.submitted) < self.horizon
        return in_step and self.fits(now, call, after, wait)

    def retry_in(
        self, now: float, failures: int, call: Pace, after: Pace, asked: float | None = None
    ) -> float | None:
        """The wait before a retry, or None if none fits. `asked` is a `Retry-After`."""
        wait = pause_after(failures, asked)
        return wait if self.can_wait(now, wait, call, after) else None

    def shift(self, seconds: float) -> None:
        """Move every limit, for time that does not count."""
        self.deadline += seconds
        self.task_deadline += seconds
        self.cutoff += seconds
        self.horizon += seconds

    def lift(self, now: float) -> float:
        """Free checks and undos of the deadline, and return when the final state is due."""
        # A task that is late already may as well take its reserve to end tidily.
        due = self._give_up_at if now < self.deadline else now + self._reserve
        self.cutoff = self.horizon = now + _SETTLING
        self.deadline = self.cutoff + self._reserve + CONFIRM
        self.horizon_layer = "task"
        return due

    def stop_by(self, now: float) -> float:
        """Until when to wait for work that is told to stop now."""
        # A task that is late already still has its work stopped properly.
        latest = self._give_up_at if now < self._give_up_at else now + 1.5 * self.grace
        return min(latest, now + self.grace + CONFIRM)

    def reached(self, layer: str) -> None:
        """Note that a window has closed. Timers may fire a shade early, so the clock cannot."""
        if layer == "task":
            self.cutoff = self.horizon = -inf
        elif layer == "step":
            self.horizon = -inf


@lru_cache(maxsize=64)
def _usual_reserve(deadline: float) -> float:
    return min(max(deadline * 0.05, 0.1), 3.0, deadline / 2)


def pause_after(faults: int, asked: float | None) -> float:
    return backoff(faults, first=1.0, longest=LONGEST_PAUSE) if asked is None else asked


def longest_pause_after(faults: int) -> float:
    return min(2.0 ** min(faults - 1, 32), LONGEST_PAUSE) * JITTER


def milliseconds(seconds: float) -> float:
    return (seconds * 1e6 + 0.5) // 1 / 1000
