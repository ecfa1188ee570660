"""An actor that has one piece of work to do for a task, and can be told to stop at any moment."""

import asyncio

from heeler.actors.errors import JournalError
from heeler.actors.job import Job
from heeler.actors.stops import SUSPENDED, Ending, Halt, journal_failed
from heeler.actors.text import clean
from heeler.supervisors.actor import Actor
from heeler.supervisors.timing import Alarm


class Attendant(Actor):
    """Works in its own asyncio task, and then ends the attempt with the first `Ending` there is.

    One that comes from outside, such as the deadline or a cancel, cancels the work. If the work
    ignores that for the grace, the attempt is ended without it. Either way `_end` runs once, which
    is why a task has exactly one final state.
    """

    def __init__(self, job: Job) -> None:
        self._job = job
        self._alarm = Alarm(job.facilities.timers, self._ring)
        self._told: Ending | None = None
        self._told_at: float | None = None
        self._ended = False

    async def _work(self) -> Ending:
        raise NotImplementedError

    def _out_of_time(self) -> Ending:
        raise NotImplementedError

    def _halt(self, ending: Ending) -> bool:
        """Let nothing more start. False if the work may first finish what it has under way."""
        raise NotImplementedError

    async def _end(self, ending: Ending, since: float | None) -> None:
        """`since` is when the work was told to stop, if it was."""
        raise NotImplementedError

    async def _occupation(self) -> None:
        job = self._job
        job.on_interrupt, job.cutoff = self._interrupt, self._alarm
        self._alarm.set(job.budget.cutoff)
        try:
            ending = job.stopping or (SUSPENDED if self._life.ending else await self._work())
        except Halt as halt:
            ending = halt.ending
        except JournalError as error:
            ending = job.stopping or journal_failed(error)
        except asyncio.CancelledError:
            if self._told is None or self._life.error is not None:
                raise
            ending = self._told
        await self._end_once(ending)

    async def on_failure(self, error: BaseException) -> None:
        await self._end_once(self._ending_after(error))

    def _interrupt(self, ending: Ending) -> None:
        # Not at once: this may be called by the work itself, which has to be at an `await`.
        self._job.loop.call_soon(self._hear, ending)

    def _hurry(self) -> None:
        error = self._life.error
        self._interrupt(SUSPENDED if error is None else self._ending_after(error))

    def _hear(self, ending: Ending) -> None:
        if self._ended or self._told is not None or not self._halt(ending):
            return
        job = self._job
        self._told, self._told_at, job.cutoff = ending, job.clock(), None
        self._alarm.set(self._told_at + job.budget.grace)
        if self._life.error is None:  # or else it has been cancelled already
            self.scope.cancel_lead()

    def _ring(self) -> None:
        if self._told is None:
            return self._hear(self._out_of_time())
        # Outside the scope, which it closes.
        self._closing = asyncio.Task(self._end_once(self._told), loop=self._job.loop)
        self._closing.add_done_callback(lambda _: self._life.abandon())

    async def _end_once(self, ending: Ending) -> None:
        if not self._ended:
            self._ended = True
            self._alarm.close()
            await self._end(self._told or ending, self._told_at)

    def _ending_after(self, error: BaseException) -> Ending:
        if self._job.went_down_with_the_tree:
            return SUSPENDED
        message = clean(f"The task's planner failed: {error!r}")
        return Ending("failed", "planner", "crashed", message, retry_from="last_step")
