"""The handle on a submitted task, whichever runtime runs it."""

import asyncio
import sys
from collections.abc import AsyncIterator

from heeler.actors.errors import JournalError, Suspended, UnknownTask
from heeler.actors.events import ApprovalAsked, Event, TaskSubmitted
from heeler.actors.hearing import hear
from heeler.actors.job import Job
from heeler.actors.records import CallRecord, Result
from heeler.actors.stops import CALLER_LEFT
from heeler.actors.store import SharedStore, TaskSummary, read_events, read_log
from heeler.actors.task_state import TaskState
from heeler.actors.words import Cancel
from heeler.lookout import POLL
from heeler.review import Finding, resolve
from heeler.roster import Roster
from heeler.supervisors.options import check_count, check_seconds
from heeler.telling import cancel_call, check_runnable, decide, stored_state, tell


class Task:
    """Get one from `Runtime.submit` or `Runtime.task`.

    Its waits raise `Suspended` if the runtime is left while the task is unfinished.
    """

    def __init__(
        self,
        task_id: str,
        roster: Roster,
        job: Job | None = None,
        *,
        queued: TaskSubmitted | None = None,
    ) -> None:
        self.id = task_id
        self._roster = roster
        self._store = roster.journal.store
        self._job = job or roster.jobs.get(task_id)
        self._ran_here = self._job is not None
        self._queued = queued
        self._is_new = queued is not None or job is not None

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
            summary = None if job else await self.summary()
            ended = job.result is not None if job else summary and summary.ended_at is not None
            if job is None or job.log.stored > after:
                if events := await read_events(self._store, self.id, after):
                    return events
                if job is not None:
                    raise UnknownTask(self.id)  # the store has forgotten it
            if ended:
                return []
            await (job.news(after) if job else self._pause(summary, after))

    async def result(self) -> Result:
        """Wait for the final state. Cancelling this wait leaves the task running."""
        while True:
            if job := self._local_job():
                if result := await job.wait():
                    return self._roster.typed(job.state.submitted, result)
            elif (summary := await self.summary()).ended_at is None:
                await self._pause(summary)
            else:
                state = TaskState.of(await read_log(self._store, self.id))
                if (result := state.result(self.id)) is None:
                    raise UnknownTask(self.id)
                return self._roster.typed(state.submitted, result)

    async def summary(self) -> TaskSummary:
        """Its agent, user and status, as stored."""
        if summary := await self._store.summary(self.id):
            return summary
        raise UnknownTask(self.id)

    async def settled(self) -> Result:
        """As `result`, but it also waits for checks and undos that outlast the final state."""
        await self.result()
        while True:
            if job := self._roster.jobs.get(self.id):
                await job.log.listen()
            elif (summary := await self.summary()).needs in ("owner", "adoption"):
                self._check_not_suspended(summary)
                await asyncio.sleep(POLL)
            else:
                self._job = None  # its result may be out of date
                return await self.result()

    async def cancel(self, *, drain: float = 0, undo: bool | None = None) -> Result:
        """Stop the task and undo its effects, and return once that is done. Safe to repeat.

        Args:
            drain: Seconds for running tool calls to finish.
            undo: Whether to undo, in place of the agent's `undo_on`.
        """
        check_seconds("drain", drain, zero=True)
        if not isinstance(undo, bool | None):
            raise TypeError(f"undo must be True, False or None; got {undo!r}.")
        try:
            if drain:
                await asyncio.wait_for(self._stop(Cancel(undo, gently=True)), drain)
        except TimeoutError:
            pass
        finally:
            if job := self._local_job():
                hear(job, Cancel(undo))
        await self._stop(Cancel(undo))
        return await self.result()

    async def cancel_call(self, call_id: str) -> CallRecord:
        """Stop one call, and return its record. The model is told, and the task goes on."""
        return await cancel_call(self._roster, self.id, call_id)

    async def awaiting(self) -> ApprovalAsked | None:
        """The call that waits for a person now, with its `call_id`, `tool` and `args`."""
        return (await stored_state(self._roster, self.id)).awaiting

    async def approve(
        self, call: str | None = None, *, by: str | None = None, note: str = ""
    ) -> ApprovalAsked:
        """Let a waiting call run. Raises ValueError if it has expired, or was denied or cancelled.

        Give the `call_id` that the person saw. Without one, this is about the latest request.
        """
        return await decide(self._roster, self.id, call, True, by, note)

    async def deny(
        self, call: str | None = None, *, by: str | None = None, note: str = ""
    ) -> ApprovalAsked:
        """As `approve`, but the call is refused. The model reads the note."""
        return await decide(self._roster, self.id, call, False, by, note)

    async def resolve(self, call: str | None = None, *, outcome: Finding, note: str = "") -> Result:
        """Take an effect off the residue of an ended task, once a person has looked into it.

        Args:
            call: Its call id or key. It may be left out if there is only one.
            outcome: "done" if it happened and is to stand, "none" if it never happened, or
                "undone" if it has been taken back by hand.
        """
        if self._roster.leaving:
            raise RuntimeError("This runtime is not running. Use it inside `async with`.")
        if isinstance(self._store, SharedStore) and (await self.summary()).needs == "adoption":
            await self._roster.recovery.abandon(self.id)
        await resolve(self._roster.journal, self.id, call, outcome, note)
        self._job = None  # its result is out of date
        return await self.result()

    async def _stop(self, word: Cancel) -> None:
        if job := self._local_job():
            hear(job, word)
        if not (job and await job.wait()):
            await tell(self._roster, self.id, word, lambda state: state.ended)

    async def _lose_caller(self) -> None:
        """One whose key found an earlier task was only waiting for it."""
        if not self._is_new or self._roster.left:
            return
        if job := self._local_job():
            job.interrupt(CALLER_LEFT)
            await self._roster.unless_tree_ends(job.wait())
            if job.result is not None or not job.released:
                return
        try:
            await self.cancel()
        except Suspended, UnknownTask:
            pass
        except JournalError:
            self._roster.journal.doubted[self.id] = True  # it is cancelled once the store is back

    def _local_job(self) -> Job | None:
        job = self._job
        if job is None or (job.released and job.result is None):
            job = self._job = self._roster.jobs.get(self.id)
            self._ran_here |= job is not None
        return job

    async def _pause(self, summary: TaskSummary | None, after: int = sys.maxsize) -> None:
        self._check_not_suspended(summary)
        await self._roster.wait_for_news(self.id, after)

    def _check_not_suspended(self, summary: TaskSummary | None) -> None:
        check_runnable(summary)
        if self._roster.leaving and (self._ran_here or (summary and summary.needs == "adoption")):
            raise Suspended(self.id)
