"""The actor that follows a task's conversation: it checks, undoes and clears up."""

import asyncio
from collections.abc import Iterator

import msgspec

from heeler.actors.dispatch import Dispatcher
from heeler.actors.errors import JournalError
from heeler.actors.events import TaskStopping
from heeler.actors.job import Job
from heeler.actors.ledger import Intent
from heeler.actors.records import Residue
from heeler.actors.retrying import Retrier
from heeler.actors.station import Station
from heeler.actors.stops import SUSPENDED, Ending, journal_failed
from heeler.actors.text import clean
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
        self._alarm = Alarm(job.timers, self._report)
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
            await stop_work(job, ending, self._retrier.dispatcher, self.scope)
        finally:
            self._retrier.close(ending.failure)
            try:
                if job.premises is not None and not (hand_on and _hands_on(job, self._stopping)):
                    by = job.clock() + _TO_REMOVE_FILES if job.state.ended else self._due
                    await job.premises.remove_files(last_attempt=job.state.attempt, by=by)
            finally:
                finish(job, self._stopping, hand_on=hand_on)


async def stop_work(job: Job, ending: Ending, tries: Dispatcher, scope: Scope | None) -> None:
    if job.premises is not None:
        job.premises.warn_services()
    left = [] if scope is None or scope.empty else await scope.close(job.budget.grace)
    if tries.busy:
        await tries.abort(ending.failure)
    if job.premises is not None:
        left += await job.premises.stop_services()
    job.leftovers += [(each, Residue(each.kind, each.description)) for each in left]


def to_check(job: Job) -> Iterator[tuple[Intent, Station]]:
    for intent, station in _standing(job):
        if intent.outcome == "unknown" and "check" in station.companions:
            yield intent, station


def to_undo(job: Job) -> Iterator[tuple[Intent, Station]]:
    """Newest first."""
    for intent, station in _standing(job):
        if intent.outcome == "done" and "undo" in station.companions and not intent.undo_failure:
            yield intent, station


def has_effects_to_settle(job: Job, stopping: TaskStopping) -> bool:
    if job.state.ledger is None or (job.state.ledger.all_heard and not stopping.undo):
        return False
    return any(to_check(job)) or (stopping.undo and any(to_undo(job)))


def finish(job: Job, stopping: TaskStopping, *, hand_on: bool) -> None:
    """Let go of the task. With `hand_on`, what is left to settle goes to the next owner, if any."""
    if hand_on and _hands_on(job, stopping):
        job.suspend(job.stopping or SUSPENDED)
    elif job.state.ended is None:
        write_final_state(job, stopping, settling=False)
    else:
        job.amend(_residue(job, stopping, settling=False))


def write_final_state(job: Job, stopping: TaskStopping, *, settling: bool) -> None:
    status, stop = stopping.status, stopping.stop
    residue = _residue(job, stopping, settling=settling)
    if residue and status == "completed" and any(left.is_effect for left in residue):
        message = "Whether one of the task's actions took effect is unknown."
        status = "needs_review"
        stop = msgspec.structs.replace(
            stop, layer="ledger", reason="unknown_effect", message=message
        )
    job.end(status, stopping.output, stop, residue, settling)


def _hands_on(job: Job, stopping: TaskStopping) -> bool:
    return job.facilities.can_suspend and has_effects_to_settle(job, stopping)


def _standing(job: Job) -> Iterator[tuple[Intent, Station]]:
    for intent in job.state.ledger.standing() if job.state.ledger else ():
        if station := job.station_of(intent.started):
            yield intent, station


def _residue(job: Job, stopping: TaskStopping, *, settling: bool) -> list[Residue]:
    residue = []
    if ledger := job.state.ledger:
        pending = {intent for intent, _ in to_undo(job)} if settling and stopping.undo else ()
        completed = stopping.status == "completed" and not stopping.undo
        residue = ledger.residue(completed=completed, to_undo=pending)
    residue += [*job.state.left_elsewhere, *(listed for _, listed in job.leftovers)]
    if job.premises is not None and not settling:
        residue += job.premises.files_left()
    return list(dict.fromkeys(residue)) if job.state.left_elsewhere else residue
