"""How many tasks a runtime works on at once, and when it should look for more."""

import asyncio
from collections import Counter
from collections.abc import Iterator, Sized
from contextlib import contextmanager
from math import inf


class TaskSlots:
    """A task that waits for a person or for another task holds none. Otherwise those that wait
    could take every slot from the ones that they wait for."""

    def __init__(self, count: int | None, jobs: Sized) -> None:
        self.count = count
        """None for no limit, and no queue."""
        self.backlog = False
        """Tasks are thought to be queued, so a new one may not go ahead of them."""
        self.bell = asyncio.Event()
        self._jobs = jobs
        self._idle: Counter[str] = Counter()

    @property
    def free(self) -> float:
        return inf if self.count is None else self.count - len(self._jobs) + len(self._idle)

    def note_wait(self, task_id: str, change: int) -> None:
        if self.count is None:
            return
        self._idle[task_id] += change
        if self._idle[task_id] <= 0:
            del self._idle[task_id]
        self._offer()

    @contextmanager
    def given_up_by(self, task_id: str) -> Iterator[None]:
        self.note_wait(task_id, 1)
        try:
            yield
        finally:
            self.note_wait(task_id, -1)

    def forget(self, task_id: str) -> None:
        self._idle.pop(task_id, None)
        self._offer()

    def _offer(self) -> None:
        if self.backlog:
            self.bell.set()
