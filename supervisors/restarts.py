"""When to restart and when to give up. Pure: time is passed in."""

from collections import deque

from heeler.supervisors.options import check_count, check_seconds
from heeler.supervisors.timing import backoff


class RestartBudget:
    def __init__(
        self,
        *,
        max_restarts: int,
        within: float,
        max_in_a_row: int | None,
        backoff: float,
        max_backoff: float,
    ) -> None:
        check_count("max_restarts", max_restarts, least=0)
        check_seconds("within", within)
        check_count("max_in_a_row", max_in_a_row, optional=True)
        check_seconds("backoff", backoff, zero=True)
        check_seconds("max_backoff", max_backoff, zero=True)
        self._max_restarts = max_restarts
        self._within = within
        self._max_in_a_row = max_in_a_row or max(10, 2 * max_restarts)
        self._backoff = backoff
        self._max_backoff = max_backoff
        self._recent: deque[float] = deque()

    def in_a_row(self, before: int, uptime: float) -> int:
        """Count a child's new failure. Staying up for a whole window clears its record."""
        return 1 if uptime >= self._within else before + 1

    def spend(self, now: float, in_a_row: int) -> str | None:
        """Pay for one restart, or say why there can be none."""
        while self._recent and now - self._recent[0] >= self._within:
            self._recent.popleft()
        if len(self._recent) >= self._max_restarts:
            return f"{self._max_restarts + 1} exits within {self._within:g} s"
        # Back-off spreads failures out, so the window alone might never fill.
        if in_a_row > self._max_in_a_row:
            return f"{in_a_row} exits in a row"
        self._recent.append(now)
        return None

    def delay(self, in_a_row: int) -> float:
        if in_a_row == 1:
            return 0.0
        return backoff(in_a_row - 1, first=self._backoff, longest=self._max_backoff)
