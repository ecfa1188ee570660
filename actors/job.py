"""A task for as long as this runtime owns it: what outlasts its planners."""

import asyncio
import inspect
import os
import time
from collections.abc import Callable, Mapping
from typing import Any, Self

import msgspec

from heeler.actors.budget import Budget
from heeler.actors.events import CallStarted
from heeler.actors.facilities import Facilities, Tell
from heeler.actors.limits import Limits
from heeler.actors.model import Message
from heeler.actors.premises import Premises
from heeler.actors.records import CallRecord, Residue, Result
from heeler.actors.stops import LEASE_LOST, Ending
from heeler.actors.task_log import TaskLog
from heeler.actors.task_state import TaskState
from heeler.actors.ticket import Unavailable
from heeler.supervisors.scope import Leftover
from heeler.supervisors.timing import Alarm, Clock, heeding_cancel, resolve, wait_until, wake
lazy from heeler.actors.dispatch import Dispatcher
lazy from heeler.actors.station import Station

PARK_AFTER = 4
"""Deaths of the host in a row during one call. The last try before that is made alone."""
_TO_BUILD_DEPS = 30.0


def new_task_id() -> str:
    """Sorts by time, which keeps the journal's indexes growing at one end."""
    return f"{time.time_ns() // 1000:014x}{os.urandom(5).hex()}"


class Job(msgspec.Struct, eq=False):
    id: str
    log: TaskLog
    state: TaskState
    limits: Limits
    budget: Budget
    stations: Mapping[str, Station]
    facilities: Facilities
    loop: asyncio.AbstractEventLoop
    clock: Clock
    now: Clock
    """Unix time."""
    deps: Any

    resumed: bool = False
    """An earlier owner has worked on it."""
    late_because: str | None = None
    earlier: tuple[Message, ...] = ()
    """The earlier turns of its session."""
    premises: Premises | None = None
    leftovers: tuple[tuple[Leftover, Residue], ...] = ()
    owed_hooks: tuple[tuple[Station, CallRecord], ...] = ()
    cancelled_calls: tuple[str, ...] = ()

    stopping: Ending | None = None
    """What whoever runs the task has been told. While it is set, no call starts."""
    leaving: Ending | None = None
    """The suspension that has been asked for, even if an ending takes its place."""
    decided: bool = False
    """How the task ends can no longer change."""
    keeps_effects: bool = False
    """It is ending early, and is to undo nothing."""
    result: Result | None = None
    released: bool = False

    on_interrupt: Tell | None = None
    """Reaches whoever runs the task now, as the next two do."""
    tries: Dispatcher | None = None
    cutoff: Alarm | None = None
    quiet: asyncio.Future[None] | None = None
    """For a parent, which waits until this task's calls have stopped."""

    _actors: int = 0
    _paused: float = 0.0
    _awaiting: bool = False
    _has_own_deps: bool = False
    _resting: frozenset[asyncio.Future[None]] = frozenset()
    _waiters: list[asyncio.Future[Result | None]] = []
    _tidy_at: int = 8
    """So many waiters may gather before those that have left are dropped."""

    @classmethod
    def of(
        cls,
        log: TaskLog,
        limits: Limits,
        stations: Mapping[str, Station],
        facilities: Facilities,
    ) -> Self:
        state, clock, now = log.state, facilities.timers.clock, facilities.now
        age = max(now() - state.submitted.at, 0) if log.stored else 0
        budget = Budget(limits, clock() - age)
        at_hand = log.loop, clock, now, facilities.deps
        job = cls(log.task_id, log, state, limits, budget, stations, facilities, *at_hand)
        log.job = job
        if age and age > limits.deadline + state.paused and not state.awaiting:
            job.late_because = "no runtime was running it"
        if log.stored and not state.queued:
            job.resumed, job.premises = True, Premises(job)
            job.follow_pause()
        return job

    @property
    def suspending(self) -> bool:
        return self.stopping is not None and self.stopping.status is None

    @property
    def went_down_with_the_tree(self) -> bool:
        """Or while its runtime was being left. Then another owner can go on."""
        going = self.leaving is not None or not self.facilities.tree_stands()
        return going and self.facilities.can_suspend

    def still_ours(self) -> bool:
        """Whether no other runtime can have taken the task over by now."""
        lease = self.facilities.lease
        return lease is None or (lease.holds and self.leaving is not LEASE_LOST)

    def hide(self, text: str) -> str:
        return text if self.facilities.secrets is None else self.facilities.secrets.hide(text)

    def follow_pause(self) -> None:
        """Bring the deadline and the listed status into line with the state's approvals."""
        if (awaiting := self.state.awaiting is not None) != self._awaiting:
            self._awaiting = awaiting
            self.facilities.slots.note_wait(self.id, 1 if awaiting else -1)
        if (paused := self.state.paused) != self._paused:
            self.budget.shift(paused - self._paused)
            self._paused = paused
            self.log.restate("awaiting_approval" if self.state.awaiting else "running")
            if self.cutoff is not None:
                self.cutoff.set(self.budget.cutoff)
        self.stir()

    async def rest(self, seconds: float) -> None:
        """Sleep, until the time is over or `stir` is called."""
        stirred = self.loop.create_future()
        self._resting |= {stirred}
        try:
            await wait_until(self.clock() + seconds, [stirred])
        finally:
            self._resting -= {stirred}

    def stir(self) -> None:
        for stirred in self._resting:
            wake(stirred)

    async def build_deps(self) -> str | None:
        """Call `task_deps`, once for each owner. Returns why that failed, if it did."""
        if self._has_own_deps or (build := self.facilities.task_deps) is None:
            return None
        try:
            deps = build(self.state.submitted.user, self.state.submitted.data)
            if inspect.isawaitable(deps):
                deps = await heeding_cancel(deps, _TO_BUILD_DEPS)
        except Exception as error:
            self.deps = Unavailable(why := f"task_deps failed: {error!r}")
            return why
        self.deps, self._has_own_deps = deps, True
        return None

    def hand_to(self, actor: Callable[[], object]) -> bool:
        """Start the actor that runs the task from here on. False if that is not possible."""
        # The one before it may still be on its way out, so each has a name of its own.
        name = f"{self.id}.{self.log.version}.{self._actors}" if self.log.seq else self.id
        self._actors += 1
        self.on_interrupt = self.facilities.start_actor(name, actor)
        if self.on_interrupt is not None and self.stopping is not None:
            self.on_interrupt(self.stopping)
        return self.on_interrupt is not None

    def interrupt(self, ending: Ending) -> None:
        """Ask for the task to stop. An ending beats a suspension, and otherwise the first reason
        stands unless it was a gentle one."""
        asked = self.stopping
        if ending.status is None:
            self.leaving = ending
            if asked is not None and asked.status is not None:
                ending = msgspec.structs.replace(asked, after_calls=ending.after_calls)
        elif self.decided:
            return
        outranks = asked is None or (asked.status is None and ending.status is not None)
        if outranks or (asked and asked.after_calls and not ending.after_calls):
            self.stopping = ending
            if self.on_interrupt is not None:
                self.on_interrupt(ending)

    def suspects(self, name: str) -> bool:
        """Whether a call is on its last chance, and so has to hold `Facilities.trial`."""
        return self.state.strikes.get(name, 0) >= PARK_AFTER - 1

    def station_of(self, tried: CallStarted) -> Station | None:
        """None if the tool has gone since, or has another effect."""
        own = self.stations.get(tried.instead_of or tried.tool)
        found = own and own.find(tried.tool)
        return found if found and found.tool.effect == tried.effect else None

    def claim(self, then: Callable[[], None]) -> None:
        """Store the first event of this owner. Unless another was quicker, go on with `then`."""

        def claimed(error: BaseException | None) -> None:
            if error is not None:
                return self.release()
            self.result = self.state.result(self.id)  # only its undos may be left
            if self.result is not None:
                self.wake_waiters()
            then()

        self.log.once_stored(claimed)

    def open_premises(self) -> Premises:
        if self.premises is None:
            self.premises = Premises(self)
        return self.premises

    async def news(self, after: int) -> None:
        """Wait until an event later than `after` may be stored, or the waiting is over."""
        if self.log.stored <= after and self.result is None and not self.released:
            await self.log.listen()

    def wait(self) -> asyncio.Future[Result | None]:
        """For the result, or None if the task has left this runtime without one."""
        waiter: asyncio.Future[Result | None] = self.loop.create_future()
        if self.result is not None or self.released:
            waiter.set_result(self.result)
            return waiter
        if len(self._waiters) >= self._tidy_at:
            self._waiters = [other for other in self._waiters if not other.cancelled()]
            self._tidy_at = 2 * len(self._waiters) + 8
        self._waiters.append(waiter)
        return waiter

    def wake_waiters(self) -> None:
        self.log.wake_listeners()
        for waiter in self._waiters:
            resolve(waiter, self.result)

    def release(self) -> None:
        """This runtime is done with the task."""
        self.released = True
        self.premises = self.tries = None  # cycles that would wait for the collector
        wake(self.quiet)
        self.log.close()
        self.facilities.on_release(self)
        self.wake_waiters()
