"""What becomes of a submission: it finds an earlier task, begins here, or is queued."""

import asyncio
from collections.abc import Callable
from weakref import WeakValueDictionary

import msgspec

from heeler.actors.caps import Caps
from heeler.actors.errors import Superseded
from heeler.actors.events import TaskSubmitted
from heeler.actors.job import Job
from heeler.actors.limits import Limits
from heeler.actors.records import CallRecord, Result
from heeler.actors.single_call import SingleCall
from heeler.actors.station import Station
from heeler.actors.stops import CALLER_LEFT
from heeler.actors.store import SharedStore
from heeler.intake import find_by_key
from heeler.queueing import Queue
from heeler.roster import Roster
from heeler.task import Task
from heeler.wrapping import OnCancel


class Admission:
    def __init__(self, roster: Roster, check_running: Callable[[], None]) -> None:
        self._roster = roster
        self._check_running = check_running
        self._key_turns: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()
        if isinstance(store := roster.journal.store, SharedStore):
            self._queue = Queue(roster, store, check_running)

    async def run(self, submitted: TaskSubmitted, limits: Limits) -> Result:
        if submitted.key is not None and (earlier := await self._earlier(submitted)):
            return await earlier.result()
        if self._roster.must_queue:
            return await see_out(await self._enqueue(submitted, needs_caller=True))
        job = self._roster.start(submitted, limits)
        try:
            result = await job.wait()
        except asyncio.CancelledError:
            await Task(job.id, self._roster, job)._lose_caller()
            raise
        if result is None:
            return await see_out(await self._follow(job))
        return self._roster.typed(submitted, result)

    async def submit(self, submitted: TaskSubmitted, limits: Limits) -> Task:
        if submitted.key is None:
            return await self._begin(submitted, limits)
        # In turn, or those that race for a key would each take a place among `max_tasks`.
        name = submitted.agent, submitted.user, submitted.key
        async with self._key_turns.setdefault(name, asyncio.Lock()):
            return await self._earlier(submitted) or await self._begin(submitted, limits)

    async def call(
        self,
        submitted: TaskSubmitted,
        limits: Limits,
        station: asyncio.Future[Station],
        caps: Caps | None,
        on_cancel: OnCancel | None,
    ) -> CallRecord:
        if submitted.key is not None and (earlier := await self._earlier(submitted)):
            return await self._record_of(earlier, station)
        job = self._roster.enrol(submitted, limits, {})
        if caps is not None:
            job.state.caps = caps
        try:
            await SingleCall(job).run(station)
            result = await job.wait()
        except asyncio.CancelledError:
            if on_cancel is not None and job.state.records:
                on_cancel(job.state.records[0])
            job.interrupt(CALLER_LEFT)
            await self._roster.unless_tree_ends(job.wait())
            raise
        if result is None:
            return await self._record_of(await self._follow(job), station)
        return result.calls[0]

    async def _earlier(self, submitted: TaskSubmitted) -> Task | None:
        task_id = await find_by_key(self._roster.journal.store, submitted)
        if task_id is None:
            self._check_running()  # it may have been left meanwhile
        return None if task_id is None else Task(task_id, self._roster)

    async def _begin(self, submitted: TaskSubmitted, limits: Limits) -> Task:
        if self._roster.must_queue:
            return await self._enqueue(submitted, needs_caller=submitted.key is None)
        job = self._roster.start(submitted, limits)
        try:
            await job.log.commit()
        except Superseded:
            return await self._follow(job)
        except asyncio.CancelledError:
            if submitted.key is None:
                job.interrupt(CALLER_LEFT)  # nobody would ever find it
            raise
        return Task(job.id, self._roster, job)

    async def _enqueue(self, submitted: TaskSubmitted, *, needs_caller: bool) -> Task:
        submitted = msgspec.structs.replace(submitted, queued=True)
        task_id, sure = await self._queue.add(submitted, needs_caller=needs_caller)
        holder = None if sure or submitted.key is None else await self._earlier(submitted)
        if holder is not None and holder.id != task_id:
            return holder
        return Task(task_id, self._roster, queued=submitted)

    async def _follow(self, job: Job) -> Task:
        """A job that left without a result has moved, or has lost the race for its key."""
        lost_race = not job.log.stored and job.state.submitted.key is not None
        earlier = await self._earlier(job.state.submitted) if lost_race else None
        return earlier or Task(job.id, self._roster, job)

    async def _record_of(self, task: Task, station: asyncio.Future[Station]) -> CallRecord:
        """If the call has lost its runtime, this one takes it up, with the caller's tool."""
        wanted = self._roster.recovery.wanted
        wanted[task.id] = await asyncio.shield(station)
        try:
            return (await task.result()).calls[0]
        finally:
            wanted.pop(task.id, None)


async def see_out(task: Task) -> Result:
    """For a caller who takes the task with it, wherever that runs."""
    try:
        return await task.result()
    except asyncio.CancelledError:
        await task._lose_caller()
        raise
