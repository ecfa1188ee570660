"""The handle on a submitted task, whichever runtime runs it."""

import asyncio
from collections.abc import AsyncIterator

from heeler.actors.errors import Suspended, UnknownTask
from heeler.actors.events import Event
from heeler.actors.job import Job
from heeler.actors.records import Result
from heeler.actors.steward import LOOK_EVERY
from heeler.actors.stops import CANCELLED
from heeler.actors.store import SharedStore, TaskSummary, read_events, read_log
from heeler.actors.task_state import TaskState
from heeler.review import Finding, resolve
from heeler.roster import Roster
from heeler.supervisors.options import check_count, check_seconds

_POLL = 0.1
"""Seconds between looks at a task that another process runs."""
_LOOKS_FOR_AN_OWNER = round(8 * LOOK_EVERY / _POLL)


class Task:
    """Get one from `Runtime.submit` or `Runtime.task`.

    Its waits raise `Suspended` if the runtime is left while the task is unfinished.
    """

    def __init__(self, task_id: str, roster: Roster, job: Job | None = None) -> None:
        self.id = task_id
        self._roster = roster
        self._store = roster.journal.store
        self._job = job or roster.jobs.get(task_id)
        self._ran_here = self._job is not None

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
        while True:
            job = self._local_job()
            summary = None if job else await self._summary()
            ended = job.result is not None if job else summary and summary.ended_at is not None
            if job is None or job.log.stored > after:
                if events := await read_events(self._store, self.id, after):
                    return events
                if job is not None:
                    raise UnknownTask(self.id)  # the store has forgotten it
            if ended:
                return []
            await (job.news(after) if job else self._pause(summary))

    async def result(self) -> Result:
        """Wait for the final state. Cancelling this wait leaves the task running."""
        while True:
            if job := self._local_job():
                if result := await job.wait():
                    return result
            elif (summary := await self._summary()).ended_at is None:
                await self._pause(summary)
            elif result := TaskState.of(await read_log(self._store, self.id)).result(self.id):
                return result
            else:
                raise UnknownTask(self.id)

    async def cancel(self, *, drain: float = 0) -> Result:
        """Stop the task and undo its effects, and return once that is done. Safe to repeat.

        If this runtime runs the task, its running tool calls get `drain` seconds to finish, and no
        new call starts. A task that has already ended keeps its result.
        """
        check_seconds("drain", drain, zero=True)
        if job := self._local_job():
            try:
                if drain:
                    job.interrupt(CANCELLED.gently)
                    await asyncio.wait_for(job.wait(), drain)
            except TimeoutError:
                pass
            finally:
                job.interrupt(CANCELLED)
            if result := await job.wait():
                return result
        await self._cancel_elsewhere()
        return await self.result()

    async def resolve(self, call: str | None = None, *, outcome: Finding, note: str = "") -> Result:
        """Take an effect off the residue of an ended task, once a person has looked into it.

        Args:
            call: Its call id or key. It may be left out if there is only one.
            outcome: "done" if it happened and is to stand, "none" if it never happened, or
                "undone" if it has been taken back by hand.
        """
        if self._roster.leaving:
            raise RuntimeError("This runtime is not running. Use it inside `async with`.")
        if isinstance(self._store, SharedStore) and (await self._summary()).needs == "adoption":
            await self._roster.recovery.abandon(self._store, self.id)
        result = await resolve(self._roster.journal, self.id, call, outcome, note)
        self._job = None  # its result is out of date
        return result

    def _local_job(self) -> Job | None:
        job = self._job
        if job is None or (job.released and job.result is None):
            job = self._job = self._roster.jobs.get(self.id)
            self._ran_here |= job is not None
        return job

    async def _summary(self) -> TaskSummary:
        if summary := await self._store.summary(self.id):
            return summary
        raise UnknownTask(self.id)

    async def _pause(self, summary: TaskSummary | None) -> None:
        if summary and summary.needs == "nothing":
            raise RuntimeError(f"Task {self.id} was left by Heeler 0.1, and nothing runs it.")
        if self._roster.leaving and (self._ran_here or (summary and summary.needs == "adoption")):
            raise Suspended(self.id)
        await asyncio.sleep(_POLL)

    async def _cancel_elsewhere(self) -> None:
        """Leave word in the store, which stands even if no runtime has the task just now."""
        summary, unowned = await self._summary(), 0
        if summary.ended_at is not None or not isinstance(self._store, SharedStore):
            return
        if self._roster.leaving:
            raise Suspended(self.id)
        await self._store.ask_cancel(self.id)
        while (summary := await self._summary()).ended_at is None:
            unowned = unowned + 1 if summary.needs == "adoption" else 0
            if unowned > _LOOKS_FOR_AN_OWNER:
                raise Suspended(self.id)
            await self._pause(summary)
