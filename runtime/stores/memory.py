"""A journal that lasts as long as its runtime."""

from bisect import bisect_right
from collections import deque
from collections.abc import Sequence
from contextlib import nullcontext
from itertools import islice

from heeler.actors.store import Entry, TaskSummary

KEEP_BYTES = 256 * 2**20
"""Of the events of finished tasks. Past that, the tasks that ended first are forgotten."""


class MemoryStore:
    def __init__(self, keep_bytes: int = KEEP_BYTES) -> None:
        self._logs: dict[str, tuple[Entry, ...] | list[Entry]] = {}
        self._finished: deque[tuple[str, int]] = deque()
        self._room = keep_bytes

    async def append(self, entries: Sequence[Entry]) -> None:
        for entry in entries:
            self.append_now(entry)

    def append_now(self, entry: Entry) -> None:
        log = self._logs.get(entry.task_id)
        if log is None and entry.first_seq > 1:
            return  # a late note on a task that has been forgotten
        was_finished = log is not None and log[-1].ended_at is not None
        log = log if isinstance(log, list) else list(log or ())
        if log and log[-1].first_seq == entry.first_seq:
            log.pop()
        log.append(entry)
        # The garbage collector has to visit a list for ever, but not a tuple of these.
        self._logs[entry.task_id] = log if entry.ended_at is None else tuple(log)
        if entry.ended_at is not None and not was_finished:
            self._retire(entry.task_id, sum([len(each.lines) for each in log]))

    async def read(self, task_id: str, after: int) -> list[bytes]:
        log = self._logs.get(task_id, ())
        start = bisect_right(log, after, key=lambda entry: entry.last_seq)
        return [entry.lines for entry in log[start : start + 64]]

    async def summary(self, task_id: str) -> TaskSummary | None:
        return _summarise(self._logs[task_id][-1]) if task_id in self._logs else None

    async def summaries(self, limit: int) -> list[TaskSummary]:
        return [_summarise(log[-1]) for log in islice(reversed(self._logs.values()), limit)]

    def paused(self) -> nullcontext[None]:
        return nullcontext()

    async def aclose(self) -> None:
        pass

    def _retire(self, task_id: str, size: int) -> None:
        self._finished.append((task_id, size))
        self._room -= size
        while self._room < 0 and len(self._finished) > 1:
            oldest, freed = self._finished.popleft()
            del self._logs[oldest]
            self._room += freed


def _summarise(entry: Entry) -> TaskSummary:
    heading = entry.heading
    return TaskSummary(
        entry.task_id,
        heading.agent,
        heading.user,
        heading.prompt,
        entry.status,
        heading.submitted_at,
        entry.ended_at,
    )
