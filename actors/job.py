"""A task for as long as this runtime owns it: what outlasts its planners."""

import asyncio
import inspect
import os
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import msgspec

from heeler.actors.budget import Budget, milliseconds
from heeler.actors.context import Unavailable
from heeler.actors.errors import Superseded
from heeler.actors.events import (
    CallStarted,
    Event,
    ResidueChanged,
    TaskEnded,
    TaskLate,
    TaskSuspended,
)
from heeler.actors.facilities import Facilities, Tell
from heeler.actors.limits import Limits
from heeler.actors.model import Message
from heeler.actors.premises import Premises
from heeler.actors.records import CallRecord, Residue, Result, Status, Stop
from heeler.actors.stops import LEASE_LOST, Ending
from heeler.actors.task_log import TaskLog
from heeler.actors.task_state import NOTES, TaskState
from heeler.supervisors.scope import Leftover
from heeler.supervisors.timing import resolve, wait_until, wake

if TYPE_CHECKING:
    from heeler.actors.station import Station

PARK_AFTER = 4
"""Deaths of the host in a row during one call. The last try before that is made alone."""
_TO_BUILD_DEPS = 30.0


def new_task_id() -> str:
    """Sorts by time, which keeps the journal's indexes growing at one end."""
    return f"{time.time_ns() // 1000:014x}{os.urandom(5).hex()}"


class Job:
    # What few tasks need has its default here, which costs the others nothing.
    earlier: tuple[Message, ...] = ()
    """The earlier turns of its session."""
    cancelled_calls: tuple[str, ...] = ()
    on_cancel_call: Callable[[str], None] | None = None
    on_shift: Callable[[], None] | None = None
    """Called when the deadline has moved."""
    keeps_effects = False
    """It is ending early, and is to undo nothing."""
    quiet: asyncio.Future[None] | None = None
    """For a parent, which waits until this task's calls have stopped."""
    _paused = 0.0
    _awaiting = False
    _resting: frozenset[asyncio.Future[None]] = frozenset()
    _has_own_deps = False

    def __init__(
        self,
        log: TaskLog,
        state: TaskState,
        limits: Limits,
        stations: Mapping[str, "Station"],
        facilities: Facilities,
    ) -> None:
        self.id = log.task_id
        self.log = log
        self.state = state
        self.limits = limits
        self.stations = stations
        self.facilities = facilities
        self.timers, self.now = facilities.timers, facilities.now
        self.loop, self.clock = log.loop, self.timers.clock
        self.resumed = log.stored > 0 and not state.queued
        age = max(self.now() - state.submitted.at, 0) if log.stored else 0
        self.budget = Budget(limits, self.clock() - age)
        late = age > limits.deadline + state.paused and not state.awaiting
        self.late_because = "no runtime was running it" if late else None
        self.deps = facilities.deps
        self.premises: Premises | None = Premises(self) if self.resumed else None
        self.leftovers: list[tuple[Leftover, Residue]] = []
        self.owed_hooks: list[tuple[Station, CallRecord]] = []
        self.stopping: Ending | None = None
        """What whoever runs the task has been told. While it is set, no call starts."""
        self.leaving: Ending | None = None
        """The suspension that has been asked for, even if an ending takes its place."""
        self.decided = False
        """How the task ends can no longer change."""
        self.on_interrupt: Tell | None = None
        self.result: Result | None = None
        self.released = False
        self._actors = 0
        self._waiters: list[asyncio.Future[Result | None]] = []
        log.on_superseded = lambda: self.interrupt(LEASE_LOST)
        if self.resumed:
            self.follow_pause()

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

    def record(self, event: Event) -> None:
        self.log.add(event)
        NOTES[type(event)](self.state, event)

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
            if self.on_shift is not None:
                self.on_shift()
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
            async with asyncio.timeout(_TO_BUILD_DEPS):
                self.deps = await deps if inspect.isawaitable(deps) else deps
        except Exception as error:
            self.deps = Unavailable(why := f"task_deps failed: {error!r}")
            return why
        self._has_own_deps = True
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

    def station_of(self, tried: CallStarted) -> "Station | None":
        """None if the tool has gone since, or has another effect."""
        own = self.stations.get(tried.instead_of or tried.tool)
        found = own and own.find(tried.tool)
        return found if found and found.tool.effect == tried.effect else None

    def claim(self, then: Callable[[], None]) -> None:
        """Store the first event of this owner. Unless another was quicker, go on with `then`."""

        def claimed(error: BaseException | None) -> None:
            if error is not None:
                return self._release()
            self.result = self.state.result(self.id)  # only its undos may be left
            if self.result is not None:
                self._wake()
            then()

        self._once_stored(claimed)

    def open_premises(self) -> Premises:
        if self.premises is None:
            self.premises = Premises(self)
        return self.premises

    async def news(self, after: int) -> None:
        """Wait until an event later than `after` may be stored, or the waiting is over."""
        if self.log.stored <= after and self.result is None and not self.released:
            await self.log.listen()

    async def wait(self) -> Result | None:
        """The result, or None if the task has left this runtime without one."""
        if self.result is not None or self.released:
            return self.result
        waiter: asyncio.Future[Result | None] = self.loop.create_future()
        self._waiters.append(waiter)
        try:
            return await waiter
        finally:
            self._waiters.remove(waiter)

    def stop_now(self, ending: Ending) -> Stop:
        elapsed = milliseconds(self.clock() - self.budget.submitted)
        return Stop(ending.layer, ending.reason, ending.message, self.now(), elapsed)

    def end(
        self, status: Status, output: str | None, stop: Stop, residue: list[Residue], settling: bool
    ) -> None:
        """Write the one final state. Waiters get the result when it is stored."""
        if (secrets := self.facilities.secrets) is not None:
            stop = secrets.hide_within(stop)
        if not settling:
            self._let_go(residue)
        asked_at, deadline = self.clock(), self.budget.task_deadline
        if asked_at > deadline:  # said here too, in case this is the last write to be stored
            late = self._lateness(asked_at, deadline)
            stop = msgspec.structs.replace(stop, late_ms=late.late_ms, late_cause=late.cause)
        self.log.ended = TaskEnded(status, output, stop, residue, self.state.usage, settling)
        self.record(self.log.ended)
        self._once_stored(lambda error: self._ended(error, asked_at, deadline, not settling))

    def amend(self, residue: list[Residue]) -> None:
        """The checks and undos that outlasted the final state are over."""
        self._let_go(residue)
        self.record(ResidueChanged(residue))
        self._once_stored(lambda error: self._deliver(error, release=True))

    def suspend(self, ending: Ending) -> None:
        """Put the task up for adoption."""
        self.on_interrupt, self.decided, self.log.needs = None, True, "adoption"
        self.record(TaskSuspended(ending.message, tuple(left for _, left in self.leftovers)))
        self._once_stored(lambda _: self._release())

    def _let_go(self, residue: list[Residue]) -> None:
        self.on_interrupt = None
        unsettled = residue and any(left.is_effect for left in residue)
        self.log.needs = "person" if unsettled else "nothing"

    def _once_stored(self, then: Callable[[BaseException | None], None]) -> None:
        write = self.log.commit()
        if write.done():
            then(write.exception())
        else:
            write.add_done_callback(lambda write: then(write.exception()))

    def _ended(
        self, error: BaseException | None, asked_at: float, deadline: float, release: bool
    ) -> None:
        if late := self.clock() > deadline and self.log.needs != "adoption":
            self.record(self._lateness(asked_at, deadline))
        if late and error is None:  # the final state is stored, whatever becomes of the note
            self._once_stored(lambda _: self._deliver(None, release=release))
        else:
            self._deliver(error, release=release)

    def _lateness(self, asked_at: float, deadline: float) -> TaskLate:
        now = self.clock()
        slow_store = now - asked_at >= (now - deadline) / 2
        cause = self.late_because or self.facilities.blame(deadline)
        cause = cause or ("the store was slow" if slow_store else "the event loop was busy")
        return TaskLate(milliseconds(now - deadline), cause)

    def _deliver(self, error: BaseException | None, *, release: bool) -> None:
        if not isinstance(error, Superseded):  # then the new owner's word counts
            result = self.state.result(self.id)
            if result is not None and error is not None:
                risk = "If this runtime exits before it is, another may resume the task."
                note = Residue("journal", f"This final state is not stored. {risk} {error}")
                result = msgspec.structs.replace(result, residue=[*result.residue, note])
            self.result = result
        if release:
            self._release()
        elif self.result is not None:
            self._wake()

    def _release(self) -> None:
        self.released = True
        # Cycles that would wait for the collector.
        self.log.on_superseded = self.premises = self.on_cancel_call = self.on_shift = None
        wake(self.quiet)
        if self.log.audience is not None:
            self.log.audience.close()
        self.facilities.on_release(self)
        self._wake()

    def _wake(self) -> None:
        self.log.wake_listeners()
        for waiter in self._waiters:
            resolve(waiter, self.result)
