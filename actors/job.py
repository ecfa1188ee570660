"""A task from its submission to its stored result: what outlasts its planner."""

import asyncio
import os
import time
from collections.abc import Callable
from typing import Any

import msgspec

from heeler.actors.budget import Budget, milliseconds
from heeler.actors.events import TaskEnded, TaskLate, with_lateness
from heeler.actors.journal import TaskLog
from heeler.actors.limits import Limits
from heeler.actors.model import Usage
from heeler.actors.premises import Premises
from heeler.actors.records import CallRecord, Residue, Result, Status, Stop
from heeler.actors.verdict import Failure
from heeler.supervisors.timing import Timers, resolve


class Ending(msgspec.Struct, frozen=True, gc=False):
    """Tells a planner how its task is to end. The first to arrive decides."""

    status: Status
    layer: str
    reason: str
    message: str
    output: str | None = None
    after_calls: bool = False
    """Let the tool calls that are running finish first."""

    @property
    def failure(self) -> Failure:
        """What becomes of a call that this ending cuts off."""
        return Failure("timeout" if self.layer == "task" else "cancelled", self.layer, self.message)


CALLER_LEFT = Ending("cancelled", "user", "caller_cancelled", "The caller was cancelled.")
SHUTDOWN = Ending("cancelled", "runtime", "shutdown", "The runtime was shut down.")


class Halt(Exception):
    """Raised within a planner when its task cannot go on."""

    def __init__(self, ending: Ending) -> None:
        self.ending = ending


def out_of_time(limits: Limits, output: str | None = None) -> Ending:
    message = f"The task's deadline of {limits.deadline:g} s left no time to finish."
    return Ending("deadline_exhausted", "task", "deadline", message, output)


def new_task_id() -> str:
    """Sorts by time, which keeps the journal's indexes growing at one end."""
    return f"{time.time_ns() // 1000:014x}{os.urandom(5).hex()}"


class Job:
    __slots__ = (
        "_blame",
        "_on_result",
        "_waiters",
        "budget",
        "clock",
        "deps",
        "id",
        "limits",
        "log",
        "loop",
        "on_interrupt",
        "premises",
        "result",
        "stopping",
        "timers",
        "user",
    )

    def __init__(
        self,
        log: TaskLog,
        limits: Limits,
        user: str | None,
        deps: Any,
        timers: Timers,
        blame: Callable[[float], str | None],
        on_result: Callable[["Job"], object],
    ) -> None:
        """`blame` names what has blocked the loop since a given time, if anything has."""
        self.id = log.task_id
        self.log = log
        self.limits = limits
        self.user = user
        self.deps = deps
        self.timers = timers
        self.clock = timers.clock
        self.budget = Budget(limits, timers.clock())
        self.loop = log.loop
        self.premises: Premises | None = None
        self.stopping: Ending | None = None
        """The ending that has been asked for. Once it is set, no call starts."""
        self.on_interrupt: Callable[[Ending], None] | None = None
        self.result: Result | None = None
        self._blame = blame
        self._on_result = on_result
        self._waiters: list[asyncio.Future[Result]] = []

    def interrupt(self, ending: Ending) -> None:
        """Ask whoever runs the task to end it. Only the first request of each urgency counts."""
        tell = self.on_interrupt
        if tell is None or (ending.after_calls and self.stopping):
            return
        self.stopping = ending
        if not ending.after_calls:
            self.on_interrupt = None
        tell(ending)

    def open_premises(self) -> Premises:
        if self.premises is None:
            self.premises = Premises(self.log, self.budget, self.clock)
        return self.premises

    async def news(self, after: int) -> None:
        """Wait until an event later than `after` may be stored, or the result is in."""
        if self.log.stored <= after and self.result is None:
            await self.log.listen()

    async def wait(self) -> Result:
        if self.result is not None:
            return self.result
        waiter: asyncio.Future[Result] = self.loop.create_future()
        self._waiters.append(waiter)
        try:
            return await waiter
        finally:
            self._waiters.remove(waiter)

    def stop_now(self, ending: Ending) -> Stop:
        elapsed = milliseconds(self.clock() - self.budget.submitted)
        return Stop(ending.layer, ending.reason, ending.message, time.time(), elapsed)

    def end(
        self,
        status: Status,
        output: str | None,
        stop: Stop,
        calls: list[CallRecord],
        residue: list[Residue],
        usage: Usage,
    ) -> None:
        """Write the one final state. Waiters get the result when it is stored."""
        self.on_interrupt = None
        self.log.end(TaskEnded(status, output, stop, residue, usage))
        result = Result(self.id, status, output, stop, calls, residue, usage)
        asked_at = self.clock()
        write = self.log.commit()
        if write.done():
            self._stored(write, result, asked_at)
        else:
            write.add_done_callback(lambda write: self._stored(write, result, asked_at))

    def _stored(self, write: asyncio.Future[None], result: Result, asked_at: float) -> None:
        now, deadline = self.clock(), self.budget.deadline
        if error := write.exception():
            note = Residue("journal", f"This final state is not stored: {error}")
            self._deliver(msgspec.structs.replace(result, residue=[*result.residue, note]))
        elif now <= deadline:
            self._deliver(result)
        else:
            slow_store = now - asked_at >= (now - deadline) / 2
            cause = self._blame(deadline) or (
                "the store was slow" if slow_store else "the event loop was busy"
            )
            late = TaskLate(milliseconds(now - deadline), cause)
            self.log.add(late)

            def deliver(note: asyncio.Future[None]) -> None:
                note.exception()  # the final state is stored, whatever became of the note
                self._deliver(with_lateness(result, late))

            self.log.commit().add_done_callback(deliver)

    def _deliver(self, result: Result) -> None:
        self.result = result
        self.log.wake_listeners()
        self._on_result(self)
        for waiter in self._waiters:
            resolve(waiter, result)
