"""The handle on a submitted task."""

import asyncio
from collections.abc import AsyncIterator

import msgspec

from heeler.actors.errors import UnknownTask
from heeler.actors.events import Event, result_of
from heeler.actors.job import Ending, Job
from heeler.actors.records import Result
from heeler.actors.store import Store, read_events
from heeler.supervisors.options import check_count, check_seconds

_POLL = 0.1
"""Seconds between looks at a task that another process runs."""

_CANCELLED = Ending("cancelled", "user", "cancelled", "The task was cancelled.")


class Task:
    """Get one from `Runtime.submit` or `Runtime.task`."""

    def __init__(self, task_id: str, store: Store, job: Job | None) -> None:
        self.id = task_id
        self._store = store
        self._job = job
        """None unless this runtime runs the task."""

    def __repr__(self) -> str:
        return f"<Task {self.id}>"

    async def events(self, *, after: int = 0) -> AsyncIterator[Event]:
        """Every event later than number `after`, as it is stored, until the task has ended.

        Events are read from the journal, so a slow listener misses none and slows nothing.
        """
        while events := await self.next_events(after):
            for event in events:
                yield event
            after = events[-1].seq

    async def next_events(self, after: int) -> list[Event]:
        """Wait for some events later than number `after`. None come once the task has ended."""
        check_count("after", after, least=0)
        job = self._job
        while True:
            finished = await self._finished()
            if job is None or job.log.stored > after:
                if events := await read_events(self._store, self.id, after):
                    return events
                if job is not None:
                    raise UnknownTask(self.id)  # the store has forgotten it
            if finished:
                return []
            await (asyncio.sleep(_POLL) if job is None else job.news(after))

    async def result(self) -> Result:
        """Wait for the final state. Cancelling this wait leaves the task running."""
        if self._job is not None:
            return await self._job.wait()
        result = result_of(self.id, [event async for event in self.events()])
        if result is None:
            raise UnknownTask(self.id)
        return result

    async def cancel(self, *, drain: float = 0) -> Result:
        """Stop the task, and return once all its work has stopped. Safe to repeat.

        Tool calls that are running get `drain` seconds to finish, and no new call starts. A task
        that has already ended keeps its result.
        """
        check_seconds("drain", drain, zero=True)
        if self._job is not None:
            try:
                if drain:
                    self._job.interrupt(msgspec.structs.replace(_CANCELLED, after_calls=True))
                    await asyncio.wait_for(self._job.wait(), drain)
            except TimeoutError:
                pass
            finally:
                self._job.interrupt(_CANCELLED)
        elif not await self._finished():
            raise RuntimeError(f"Task {self.id} was submitted to another runtime: cancel it there.")
        return await self.result()

    async def _finished(self) -> bool:
        if self._job is not None:
            return self._job.result is not None
        summary = await self._store.summary(self.id)
        if summary is None:
            raise UnknownTask(self.id)
        return summary.ended_at is not None
