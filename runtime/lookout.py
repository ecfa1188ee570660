"""Watches the tasks that run elsewhere, with one query however many wait for them."""

import asyncio
import sys

from heeler.actors.errors import JournalError
from heeler.actors.store import SharedStore
from heeler.supervisors.timing import clock_of, wake

POLL = 0.1
"""The most seconds between looks at a task that another process runs."""
_QUICKEST = 0.01


class Lookout:
    def __init__(self, store: SharedStore) -> None:
        self._store = store
        self._waiters: dict[asyncio.Future[None], tuple[str, int]] = {}
        self._looking: asyncio.Task[None] | None = None

    async def wait(self, task_id: str, after: int = sys.maxsize) -> None:
        """Until the task has ended or has an event later than `after`. It may return sooner."""
        waiter: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiters[waiter] = task_id, min(after, sys.maxsize)
        if self._looking is None or self._looking.done():
            self._looking = asyncio.Task(self._look())
        try:
            await waiter
        finally:
            del self._waiters[waiter]

    async def close(self) -> None:
        for waiter in self._waiters:
            wake(waiter)
        if self._looking is not None and self._looking.cancel():
            await asyncio.wait([self._looking])

    async def _look(self) -> None:
        clock, pause = clock_of(asyncio.get_running_loop()), _QUICKEST
        while self._waiters:
            await asyncio.sleep(pause)
            began, marks = clock(), dict[str, int]()
            for task_id, after in self._waiters.values():
                marks[task_id] = min(after, marks.get(task_id, after))
            try:
                moved = set(await self._store.moved(marks))
            except JournalError:
                moved = set(marks)  # each will meet the error for itself
            for waiter, (task_id, _) in self._waiters.items():
                if task_id in moved:
                    wake(waiter)
            # With thousands waiting, looking takes at most a fifth of the time.
            pause = max(
                _QUICKEST if moved else min(1.5 * pause, POLL), min(4 * (clock() - began), 1)
            )
