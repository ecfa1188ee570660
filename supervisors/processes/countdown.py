"""A worker's deadline, in memory that it shares with its warden."""

import mmap
import os
import time
from math import inf

_DUE, _NEXT_LOOK, _ROUND, _PREPARING = range(4)


class Countdown:
    """Lets the warden enforce deadlines while the host is blocked, yet sleep through most calls.

    The warden says when it will look next. The worker wakes it only if that is too late.
    """

    def __init__(self) -> None:
        self._cells = memoryview(mmap.mmap(-1, 32)).cast("d")
        self._cells[_DUE] = self._cells[_NEXT_LOOK] = inf
        self.bell, self.button = os.pipe()

    def start(self, due: float, *, preparing: bool = False) -> None:
        """In the worker: work begins that must end by `due`, on the monotonic clock."""
        cells = self._cells
        cells[_PREPARING] = preparing
        cells[_ROUND] += 1
        cells[_DUE] = due
        # A look that is under way may have missed the write above, so it does not count.
        if not time.monotonic() < cells[_NEXT_LOOK] <= due:
            os.write(self.button, b"!")

    def clear(self) -> None:
        self._cells[_DUE] = inf

    @property
    def round(self) -> float:
        """Changes with each piece of work."""
        return self._cells[_ROUND]

    @property
    def preparing(self) -> bool:
        """The worker is starting up, which no call's CPU limit pays for."""
        return bool(self._cells[_PREPARING])

    @property
    def due(self) -> float:
        return self._cells[_DUE]

    def plan_look(self, when: float) -> float:
        """In the warden: promise to look at `when`, or sooner if work is due. Returns the time."""
        self._cells[_NEXT_LOOK] = when
        return min(when, self._cells[_DUE])
