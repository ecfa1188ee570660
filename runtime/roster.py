"""The tasks that one runtime owns: how they come in, and how it lets go of them."""

import asyncio
import sys
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any, Protocol

import msgspec

from heeler.actors.brief import Brief
from heeler.actors.events import TaskSubmitted
from heeler.actors.facilities import Facilities
from heeler.actors.job import Job, new_task_id
from heeler.actors.journal import Journal
from heeler.actors.limits import Limits
from heeler.actors.planner import NewPlanner
from heeler.actors.records import Result
from heeler.actors.slots import TaskSlots
from heeler.actors.station import Station
from heeler.actors.stops import SHUTDOWN, SUSPENDED
from heeler.actors.store import SharedStore
from heeler.actors.task_log import TaskLog
from heeler.actors.task_state import TaskState
from heeler.lookout import POLL, Lookout
from heeler.supervisors.address import Address
from heeler.supervisors.errors import Overloaded
from heeler.tuning import Tuning

_TO_UNDO = 10.0
"""Seconds for the checks and undos of tasks that are cancelled because they cannot be resumed."""


class Adopter(Protocol):
    wanted: dict[str, Station]

    async def abandon(self, task_id: str) -> None: ...

    async def reopen(self, task_id: str) -> None: ...


class Roster:
    facilities: Facilities
    tree: Address
    recovery: Adopter
    """These exist only once the tree does."""

    def __init__(self, journal: Journal, tuning: Tuning, slots: int | None) -> None:
        self.journal = journal
        self.tuning = tuning
        self.jobs: dict[str, Job] = {}
        self.slots = TaskSlots(slots, self.jobs)
        self._lookout = Lookout(store) if isinstance(store := journal.store, SharedStore) else None
        self.briefs: dict[str, Brief] = {}
        self.leaving = self.left = False
        self._emptied = asyncio.Event()

    @property
    def room(self) -> int:
        return self.tuning.max_tasks - len(self.jobs)

    @property
    def free(self) -> int:
        """How many more tasks it may begin now."""
        lease = self.facilities.lease
        cut_off = lease is not None and lease.in_cluster and not lease.holds
        return 0 if self.leaving or cut_off else int(max(min(self.room, self.slots.free), 0))

    @property
    def must_queue(self) -> bool:
        return self.slots.count is not None and (self.slots.backlog or not self.free)

    async def wait_for_news(self, task_id: str, after: int = sys.maxsize) -> None:
        """Of a task that runs elsewhere: its end, or an event later than `after`."""
        if self._lookout is None or self.leaving:
            await asyncio.sleep(POLL)
        else:
            await self._lookout.wait(task_id, after)

    def enrol(
        self,
        submitted: TaskSubmitted,
        limits: Limits,
        stations: Mapping[str, Station],
        start: Callable[[Job], bool] | None = None,
    ) -> Job:
        """Take in a new task. Nothing is logged unless `start` succeeds."""
        if len(self.jobs) >= (limit := self.tuning.max_tasks):
            raise Overloaded(f"This runtime is at its limit of {limit:,} tasks.")
        log = TaskLog(self.journal, new_task_id(), TaskState.new(submitted))
        job = Job.of(log, limits, stations, self.facilities)
        if start is not None and not start(job):
            log.close()
            raise Overloaded("The planners' supervisor is restarting. Try again.")
        log.record(submitted)
        self.jobs[job.id] = job
        return job

    def start(self, submitted: TaskSubmitted, limits: Limits) -> Job:
        brief = self.briefs[submitted.agent]
        return self.enrol(
            submitted, limits, brief.stations, lambda job: job.hand_to(NewPlanner(job, brief))
        )

    def typed(self, submitted: TaskSubmitted, result: Result) -> Result:
        """The journal has the answer as JSON. It stays so if its type is not at hand."""
        brief = None if submitted.is_call else self.briefs.get(submitted.agent)
        if brief and brief.output and result.status in ("completed", "needs_review"):
            with suppress(ValueError):
                return msgspec.structs.replace(
                    result, output=brief.output.read(result.output or "")
                )
        return result

    def forget(self, job: Job) -> None:
        del self.jobs[job.id]
        if self.slots.count is not None:
            self.slots.forget(job.id)
        if self.leaving and not self.jobs:
            self._emptied.set()

    async def drain(self) -> None:
        """Tasks that another runtime can resume start no new call. The others go on meanwhile."""
        self.leaving = True
        for job in list(self.jobs.values()):
            if self._can_resume(job):
                job.interrupt(SUSPENDED.gently)
        if self._lookout is not None:
            await self._lookout.close()
        await self._wait_until_empty(self.tuning.drain)

    async def leave(self) -> None:
        """Drain, then suspend the tasks that are left, or cancel those that cannot be resumed."""
        try:
            await self.drain()
        finally:
            try:
                for job in list(self.jobs.values()):
                    job.interrupt(SUSPENDED if self._can_resume(job) else SHUTDOWN)
                await self._wait_until_empty(_TO_UNDO)
            finally:
                for job in list(self.jobs.values()):
                    job.interrupt(SUSPENDED)
                await self._wait_until_empty(None)
                self.left = True

    async def unless_tree_ends(
        self, awaited: Awaitable[object], limit: float | None = None
    ) -> None:
        """With the tree gone there is no writer: closing the journal stores what is left."""
        waits: list[asyncio.Future[Any]] = [asyncio.ensure_future(awaited), self.tree.monitor()]
        try:
            await asyncio.wait(waits, timeout=limit, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for wait in waits:
                wait.cancel()

    def _can_resume(self, job: Job) -> bool:
        """Nobody could ever ask for the result of a single call that has no key."""
        submitted = job.state.submitted
        return self.facilities.can_suspend and not (submitted.is_call and submitted.key is None)

    async def _wait_until_empty(self, seconds: float | None) -> None:
        if self.jobs:
            await self.unless_tree_ends(self._emptied.wait(), seconds)
