"""Adopts the tasks that other runtimes have left, and takes each up where its log ends."""

import asyncio
import logging
import random
from collections.abc import Mapping
from functools import partial

from heeler.actors.errors import JournalError, UnknownTask
from heeler.actors.events import Event, TaskResumed, TaskStopping
from heeler.actors.job import PARK_AFTER, Job
from heeler.actors.limits import Limits
from heeler.actors.planner import Brief, Planner
from heeler.actors.settler import Settler
from heeler.actors.single_call import ResumedCall
from heeler.actors.station import Station
from heeler.actors.stops import CANCELLED, SUSPENDED, Ending
from heeler.actors.store import SharedStore, read_log
from heeler.actors.task_log import TaskLog
from heeler.actors.task_state import TaskState
from heeler.roster import Roster

logger = logging.getLogger("heeler")

_CALLER_GONE = Ending("cancelled", "recovery", "caller_gone", "The caller went with its runtime.")
_SKIP_DAMAGED_FOR = 60.0
_AT_ONCE = 200


class Recovery:
    def __init__(
        self, roster: Roster, briefs: Mapping[str, Brief], tools: Mapping[str, Station | None]
    ) -> None:
        self._roster = roster
        self._briefs = briefs
        self._tools = tools
        self._turn = asyncio.Lock()
        self._damaged: dict[str, float] = {}

    async def adopt_orphans(self, store: SharedStore) -> None:
        roster = self._roster
        async with self._turn:
            if roster.leaving or roster.room <= 0:
                return
            tools = [name for name, station in self._tools.items() if station]
            if not (orphans := await store.orphans(self._briefs.keys(), tools)):
                return
            random.shuffle(orphans)  # so that runtimes which start together share the work
            cancelled = set(await store.cancels())
            while orphans and not roster.leaving and (count := min(roster.room, _AT_ONCE)) > 0:
                some = [task_id for task_id in orphans[-count:] if task_id not in roster.jobs]
                del orphans[-count:]
                # Read together and claimed together, they go on sharing their commits.
                found = await asyncio.gather(*(self._read(store, task_id) for task_id in some))
                for task_id, stored in zip(some, found, strict=True):
                    if stored is not None and not roster.leaving and roster.room > 0:
                        self._adopt(task_id, *stored, cancelled=task_id in cancelled)

    async def _read(
        self, store: SharedStore, task_id: str
    ) -> tuple[list[Event], TaskState, Limits] | None:
        now = self._roster.journal.now
        if self._damaged.get(task_id, 0) > now():
            return None
        try:
            events = await read_log(store, task_id)
            state = TaskState.of(events)
            return None if state.finished else (events, state, Limits(**state.submitted.limits))
        except UnknownTask:
            return None  # another runtime has finished it, and pruned it
        except (JournalError, TypeError, ValueError) as error:
            logger.error("Task %s cannot be resumed: %s", task_id, error)
            self._damaged[task_id] = now() + _SKIP_DAMAGED_FOR
            return None

    def _adopt(
        self, task_id: str, events: list[Event], state: TaskState, limits: Limits, cancelled: bool
    ) -> None:
        roster = self._roster
        log = TaskLog.continuing(roster.journal, task_id, events)
        job = Job(log, state, limits, self._stations_of(state), roster.facilities)
        roster.jobs[task_id] = job
        job.decided = state.stopping is not None or state.ended is not None
        job.record(TaskResumed(roster.journal.owner))
        if ending := (CANCELLED if cancelled else _reason_not_to_go_on(job)):
            job.interrupt(ending)
        job.claim(partial(self._start, job))

    def _stations_of(self, state: TaskState) -> Mapping[str, Station]:
        name = state.submitted.agent
        if not state.submitted.is_call:
            return self._briefs[name].stations
        return {name: station} if (station := self._tools[name]) else {}

    def _start(self, job: Job) -> None:
        state, stopping = job.state, job.state.stopping
        if stopping is None and (ended := state.ended):
            stopping = TaskStopping(ended.status, ended.output, ended.stop, undo=False)
        if stopping is not None:
            started = job.hand_to(partial(Settler, job, stopping))
        elif state.submitted.is_call:
            started = job.hand_to(partial(ResumedCall, job))
        else:
            started = job.hand_to(partial(Planner, job, self._briefs[state.submitted.agent]))
        if not started:
            job.suspend(SUSPENDED)


def _reason_not_to_go_on(job: Job) -> Ending | None:
    state = job.state
    for name, strikes in state.strikes.items():
        if strikes >= PARK_AFTER:
            message = f"Its host has died {strikes} times in a row during a call to {name}."
            return Ending("needs_review", "recovery", "parked", message)
    if state.submitted.is_call and state.submitted.key is None and not state.records:
        return _CALLER_GONE
    changes = [f"{name} is gone" for name in state.tools if name not in job.stations]
    tries = [call.started for call in state.open_calls.values() if call.started.serves is None]
    tries += [intent.started for intent in state.ledger.standing()] if state.ledger else []
    for tried in tries:
        if job.station_of(tried) is None:
            changes.append(f"{tried.tool} is no longer a {tried.effect!r} tool of this agent")
    if changes:
        message = f"The tools have changed since the task began: {changes[0]}."
        return Ending("failed", "recovery", "tool_changed", message)
    return None
