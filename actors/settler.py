"""The actor that follows a task's conversation: it checks, undoes and clears up."""

import asyncio

from heeler.actors.dispatch import Dispatcher
from heeler.actors.errors import JournalError
from heeler.actors.events import TaskStopping
from heeler.actors.final_state import finish, write_final_state
from heeler.actors.job import Job
from heeler.actors.records import Residue
from heeler.actors.retrying import Retrier
from heeler.actors.stops import SUSPENDED, Ending, journal_failed
from heeler.actors.text import clean
from heeler.actors.unsettled import can_hand_on, to_check, to_undo
from heeler.supervisors.actor import Actor
from heeler.supervisors.scope import Scope
from heeler.supervisors.timing import Alarm

_SETTLED = Ending("completed", "ledger", "settled", "Nothing is left to settle.")
_STORE_AGAIN_AFTER = 0.5
_TO_REMOVE_FILES = 8.0


class Settler(Actor):
    """If the deadline comes first, it writes the final state with what is left, and goes on."""

    def __init__(self, job: Job, stopping: TaskStopping) -> None:
        self._job = job
        self._stopping = stopping
        self._retrier = Retrier(job)
        self._due = job.budget.lift(job.clock())
        self._alarm = Alarm(job.facilities.timers, self._report)
        self._closing = False

    async def _settle(self) -> None:
        job, retrier = self._job, self._retrier
        job.keeps_effects = self._stopping.status != "completed" and not self._stopping.undo
        await job.build_deps()  # if that fails, so does each check or undo that needs them
        await retrier.run_hooks()
        for intent, station in list(to_check(job)):
            await retrier.check(intent, station, at_once=True, name="last_check")
        for intent, station in list(to_undo(job) if self._stopping.undo else ()):
            if not job.stopping:
                await retrier.undo(intent, station)

    async def on_start(self) -> None:
        self.spawn(self._work())
        self._alarm.set(self._due)

    async def on_receive(self, message: Ending) -> None:
        if message.after_calls and self._retrier.dispatcher.busy:
            self._retrier.dispatcher.withdraw(message.failure, unless_started=True)
        else:
            await self._close(message, hand_on=message is not _SETTLED)
            self.stop()

    async def on_stop(self) -> None:
        await self._close(SUSPENDED, hand_on=True)

    async def on_failure(self, error: BaseException) -> None:
        # Handed on once only, or a crash that repeats would pass the task round for ever.
        crash = Ending(None, "ledger", "crashed", clean(f"Settling failed: {error!r}"))
        await self._close(crash, hand_on=self._job.went_down_with_the_tree or not self._job.resumed)

    async def _work(self) -> None:
        job = self._job
        while True:
            try:
                await self._settle()
                break
            except JournalError as error:
                await self._outlast(error)
        if not self._closing:
            self.scope.let_go(asyncio.current_task())
            self.address.tell(job.stopping or _SETTLED)

    async def _outlast(self, error: JournalError) -> None:
        """No undo starts without its stored intent, so they wait for the store to recover."""
        self._retrier.dispatcher.collect(journal_failed(error).failure)
        self._retrier.forget()
        self._report()
        while True:
            await asyncio.sleep(_STORE_AGAIN_AFTER)
            try:
                return await self._job.log.commit()
            except JournalError:
                pass

    def _report(self) -> None:
        if self._job.state.ended is None and not self._closing:
            write_final_state(self._job, self._stopping, settling=True)

    async def _close(self, ending: Ending, *, hand_on: bool) -> None:
        if self._closing:
            return
        job, self._closing = self._job, True
        self._alarm.close()
        job.stopping = ending if hand_on else None
        try:
            await stop_work(job, ending, self._retrier.dispatcher, self.scope, job.budget.grace)
        finally:
            self._retrier.close(ending)
            try:
                if job.premises is not None and not (hand_on and can_hand_on(job, self._stopping)):
                    by = job.clock() + _TO_REMOVE_FILES if job.state.ended else self._due
                    await job.premises.remove_files(last_attempt=job.state.attempt, by=by)
            finally:
                finish(job, self._stopping, hand_on=hand_on)


async def stop_work(
    job: Job, ending: Ending, tries: Dispatcher, scope: Scope | None, grace: float
) -> None:
    if job.premises is not None:
        job.premises.warn_services()
    left = [] if scope is None or scope.idle else await scope.close(max(grace, 0))
    if tries.busy:
        await tries.abort(ending.failure)
    if job.premises is not None:
        left += await job.premises.stop_services()
    for each in left:
        job.leftovers += ((each, Residue(each.kind, each.description)),)
