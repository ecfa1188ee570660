"""Adopts the tasks that other runtimes have left, and takes each up where its log ends."""

import asyncio
import logging
import random
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

from heeler.actors.ending import Closer
from heeler.actors.errors import JournalError, UnknownTask
from heeler.actors.events import Event, TaskResumed, TaskStopping
from heeler.actors.final_state import suspend
from heeler.actors.hearing import hear
from heeler.actors.job import PARK_AFTER, Job
from heeler.actors.limits import Limits
from heeler.actors.permissions import expire_if_due
from heeler.actors.planner import NewPlanner
from heeler.actors.settler import Settler
from heeler.actors.single_call import ResumedCall
from heeler.actors.station import Station
from heeler.actors.stops import SUSPENDED, Ending
from heeler.actors.store import SharedStore, read_log
from heeler.actors.task_log import TaskLog
from heeler.actors.task_state import TaskState
from heeler.actors.words import Word
from heeler.roster import Roster

logger = logging.getLogger("heeler")

_CALLER_GONE = Ending("cancelled", "recovery", "caller_gone", "Its runtime died or lost its lease.")
_ABANDONED = Ending("failed", "recovery", "abandoned", "No runtime resumed it by its deadline.")
_NO_SLOT = Ending(
    "deadline_exhausted", "task", "deadline", "No runtime with its agent had a free slot in time."
)
_SKIP_FOR = 60.0
_AT_ONCE = 200


class _Stored(NamedTuple):
    events: list[Event]
    state: TaskState
    limits: Limits


class Recovery:
    def __init__(self, roster: Roster, tools: Mapping[str, list[Station]]) -> None:
        self._roster = roster
        self._briefs = roster.briefs
        self._tools = tools
        self._turn = asyncio.Lock()
        self._skipped: dict[str, float] = {}
        self._in_hand: list[str] = []
        """Fetched, and waiting for a slot that was taken meanwhile."""
        self.wanted: dict[str, Station] = {}
        """The single calls that somebody here is asking for again, with the tool that they gave."""

    async def adopt_orphans(self, store: SharedStore) -> None:
        roster, slots = self._roster, self._roster.slots
        async with self._turn:
            while slots.count != 0 and (free := roster.free):
                most = None if slots.count is None else min(free, _AT_ONCE)
                if most and not roster.facilities.in_cluster:
                    most += len(self._skipped)  # these stay at the head of the queue
                orphans = self._in_hand or await store.orphans(self._briefs, self._tools, most)
                if most is None:
                    random.shuffle(orphans)  # so that runtimes which start together share the work
                slots.backlog = most is not None and bool(self._in_hand or len(orphans) >= most)
                self._in_hand = orphans
                adopted = await self._adopt(store, orphans, lambda: roster.free)
                if most is None:
                    orphans.clear()
                if not (slots.backlog and adopted):
                    break
            if slots.count and not (slots.backlog or roster.free or roster.leaving):
                slots.backlog = bool(self._in_hand or await store.queued(self._briefs, 1))
                if slots.backlog and roster.free:
                    slots.bell.set()

    async def adopt_urgent(self, store: SharedStore) -> None:
        """Those that cannot wait for a free slot: to end on time, or for a caller here."""
        roster = self._roster
        async with self._turn:
            found = await store.urgent(
                self._briefs if roster.slots.count else (), roster.journal.now()
            )
            for task_id in [*self.wanted] if not roster.free else ():
                if (task := await store.summary(task_id)) and task.needs == "adoption":
                    found.append(task_id)
            await self._adopt(store, found, lambda: 0 if roster.leaving else _AT_ONCE, urgent=True)

    async def _adopt(
        self, store: SharedStore, ids: list[str], room: Callable[[], int], urgent: bool = False
    ) -> int:
        """Takes from `ids` for as long as there is room. Returns how many it has claimed."""
        roster, claimed = self._roster, 0
        words: defaultdict[str, list[Word]] = defaultdict(list)
        for task_id, word in await store.words() if ids else ():
            words[task_id].append(word)
        while ids and (count := min(room(), _AT_ONCE)):
            # Read together and claimed together, they go on sharing their commits.
            for stored in await asyncio.gather(*map(self._read, ids[:count])):
                if not room():
                    break
                task_id = ids.pop(0)
                if stored and task_id not in roster.jobs and not stored.state.finished:
                    if self._take_up(task_id, stored, words[task_id], urgent):
                        claimed += 1
                        continue
                    self._skip(task_id)
                if roster.facilities.in_cluster and not urgent:
                    roster.journal.doubted.setdefault(task_id, False)  # which gives it back
        return claimed

    def _take_up(self, task_id: str, stored: _Stored, words: list[Word], urgent: bool) -> bool:
        only_to_end = urgent and stored.state.queued  # which takes none of the agent's code
        if (stations := {} if only_to_end else self._stations_of(task_id, stored.state)) is None:
            return False
        job = self._enrol(task_id, stored, stations)
        for word in words:
            hear(job, word)
        expire_if_due(job)
        self._claim(job, _NO_SLOT if only_to_end else _reason_not_to_go_on(job))
        return True

    async def abandon(self, task_id: str) -> None:
        """End a task that is past its deadline and that nobody resumes, to list its effects."""
        async with self._turn:
            if (stored := await self._read_now(task_id)) is None or stored.state.finished:
                return
            due = stored.state.submitted.at + stored.limits.deadline + stored.state.paused
            if self._roster.journal.now() > due:
                self._claim(job := self._enrol(task_id, stored, {}), _ABANDONED)
                while not job.released:
                    await job.log.listen()

    async def reopen(self, task_id: str) -> None:
        """Have a task that has ended undo its effects after all, unless it has been told to."""
        async with self._turn:
            if (stored := await self._read_now(task_id)) is None:
                return
            state, ended = stored.state, stored.state.ended
            if ended and state.finished and not (state.stopping and state.stopping.undo):
                job = self._enrol(task_id, stored, self._briefs[state.submitted.agent].stations)
                job.log.record(TaskStopping(ended.status, ended.output, ended.stop, undo=True))
                self._claim(job, None)

    async def _read_now(self, task_id: str) -> _Stored | None:
        self._skipped.pop(task_id, None)
        return await self._read(task_id)

    async def _read(self, task_id: str) -> _Stored | None:
        journal = self._roster.journal
        skipped = self._skipped.get(task_id, 0) > journal.now() and task_id not in self.wanted
        if skipped or task_id in self._roster.jobs:
            return None
        try:
            events = await read_log(journal.store, task_id)
            state = TaskState.of(events)
            return _Stored(events, state, Limits(**state.submitted.limits))
        except UnknownTask:
            return None  # another runtime has finished it, and pruned it
        except (JournalError, TypeError, ValueError) as error:
            logger.error("Task %s cannot be resumed: %s", task_id, error)
            self._skip(task_id)
            return None

    def _skip(self, task_id: str) -> None:
        self._skipped[task_id] = self._roster.journal.now() + _SKIP_FOR

    def _enrol(self, task_id: str, stored: _Stored, stations: Mapping[str, Station]) -> Job:
        roster, (events, state, limits) = self._roster, stored
        log = TaskLog.continuing(roster.journal, task_id, events, state)
        job = Job.of(log, limits, stations, roster.facilities)
        roster.jobs[task_id] = job
        job.decided = state.stopping is not None or state.ended is not None
        brief = self._briefs.get(state.submitted.agent) if stations else None
        tools = (brief.offer() if brief else ()) if state.queued else None
        job.log.record(TaskResumed(roster.journal.owner, tools))
        return job

    def _claim(self, job: Job, ending: Ending | None) -> None:
        if ending is not None:
            job.interrupt(ending)
        job.claim(partial(self._start, job))

    def _stations_of(self, task_id: str, state: TaskState) -> Mapping[str, Station] | None:
        name = state.submitted.agent
        if not state.submitted.is_call:
            return self._briefs[name].stations if self._has(name) else None
        alike = [it for it in self._tools.get(name, ()) if it.tool.origin in state.submitted.tools]
        station = self.wanted.get(task_id, alike[0] if len(alike) == 1 else None)
        return None if station is None else {name: station}

    def _has(self, agent: str) -> bool:
        return agent in self._briefs and self._roster.slots.count != 0

    def _start(self, job: Job) -> None:
        state, stopping = job.state, job.state.stopping
        if stopping is None and (ended := state.ended):
            stopping = TaskStopping(ended.status, ended.output, ended.stop, undo=False)
        if stopping is not None:
            started = job.hand_to(partial(Settler, job, stopping))
        elif job.stopping is not None:
            started = job.hand_to(partial(Closer, job, job.stopping))
        elif state.submitted.is_call:
            started = job.hand_to(partial(ResumedCall, job))
        else:
            started = job.hand_to(NewPlanner(job, self._briefs[state.submitted.agent]))
        if not started:
            suspend(job, SUSPENDED)


def _reason_not_to_go_on(job: Job) -> Ending | None:
    state = job.state
    for name, strikes in state.strikes.items():
        if strikes >= PARK_AFTER:
            message = f"Its host has died or hung {strikes} times in a row during a call to {name}."
            return Ending("needs_review", "recovery", "parked", message)
    if state.submitted.is_call and state.submitted.key is None and not state.records:
        return _CALLER_GONE
    offered = () if state.submitted.is_call else state.tools
    changes = [f"{name} is gone" for name in offered if name not in job.stations]
    tries = [call.started for call in state.open_calls.values() if call.started.serves is None]
    tries += [intent.started for intent in state.ledger.standing()] if state.ledger else []
    for tried in tries:
        if job.station_of(tried) is None:
            changes.append(f"{tried.tool} is no longer a {tried.effect!r} tool of this agent")
    if changes:
        message = f"The tools have changed since the task began: {changes[0]}."
        return Ending("failed", "recovery", "tool_changed", message)
    return None
