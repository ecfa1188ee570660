"""Leaves a new task in the store, for whichever runtime first has a free slot."""

import asyncio
from collections.abc import Callable
from math import inf

from heeler.actors.errors import Superseded
from heeler.actors.events import TaskSubmitted
from heeler.actors.job import new_task_id
from heeler.actors.store import SharedStore
from heeler.actors.task_log import TaskLog
from heeler.actors.task_state import TaskState
from heeler.roster import Roster
from heeler.supervisors.errors import Overloaded

_RECOUNT_AFTER = 0.05


class Queue:
    def __init__(
        self, roster: Roster, store: SharedStore, check_running: Callable[[], None]
    ) -> None:
        self._roster = roster
        self._store = store
        self._check_running = check_running
        self._length = 0
        """As last counted, plus what this runtime has added since."""
        self._storing = 0
        self._counted_at = -inf
        self._counting = asyncio.Lock()

    async def add(self, queued: TaskSubmitted, *, needs_caller: bool) -> tuple[str, bool]:
        """Its id, and whether that is sure to be stored: it may have lost the race for its key."""
        await self._take_place()
        journal = self._roster.journal
        log = TaskLog(journal, new_task_id(), TaskState.new(queued))
        log.needs = "adoption"
        log.record(queued)
        self._storing += 1
        stored = log.commit()
        stored.add_done_callback(lambda _: self._stored(log))
        try:
            await asyncio.shield(stored)
        except Superseded:
            return log.task_id, False  # or it was sent twice, and taken by a worker in between
        except asyncio.CancelledError:
            if needs_caller:
                stored.add_done_callback(lambda _: journal.doubted.update({log.task_id: True}))
            raise
        return log.task_id, True

    async def _take_place(self) -> None:
        roster = self._roster
        if self._length >= (limit := roster.tuning.max_tasks):
            async with self._counting:
                if roster.journal.now() - self._counted_at > _RECOUNT_AFTER:
                    self._length = self._storing + await self._store.queued(roster.briefs, limit)
                    self._counted_at = roster.journal.now()
            self._check_running()
            if self._length >= limit:
                raise Overloaded(f"The queue is at its limit of {limit:,} tasks.")
        self._length += 1

    def _stored(self, log: TaskLog) -> None:
        self._storing -= 1
        self._roster.slots.bell.set()
        log.close()
