"""An owner's last words in a task's log: its final state, an amendment, or its suspension."""

from functools import partial

import msgspec

from heeler.actors.budget import milliseconds
from heeler.actors.errors import Superseded
from heeler.actors.events import ResidueChanged, TaskEnded, TaskLate, TaskStopping, TaskSuspended
from heeler.actors.job import Job
from heeler.actors.records import Residue
from heeler.actors.stops import SUSPENDED, Ending
from heeler.actors.unsettled import can_hand_on, residue_of


def finish(job: Job, stopping: TaskStopping, *, hand_on: bool) -> None:
    """Let go of the task. With `hand_on`, what is left to settle goes to the next owner, if any."""
    if hand_on and can_hand_on(job, stopping):
        suspend(job, job.stopping or SUSPENDED)
    elif job.state.ended is None:
        write_final_state(job, stopping, settling=False)
    else:  # its checks and undos have outlasted the final state
        residue = residue_of(job, stopping, settling=False)
        _let_go(job, residue)
        job.log.record(ResidueChanged(residue))
        job.log.once_stored(partial(_deliver, job, True))


def suspend(job: Job, ending: Ending) -> None:
    """Put the task up for adoption."""
    job.on_interrupt, job.decided, job.log.needs = None, True, "adoption"
    job.log.record(TaskSuspended(ending.message, tuple(left for _, left in job.leftovers)))
    job.log.once_stored(lambda _: job.release())


def write_final_state(job: Job, stopping: TaskStopping, *, settling: bool) -> None:
    """Waiters get the result when it is stored. With `settling`, checks and undos go on."""
    status, stop = stopping.status, stopping.stop
    residue = residue_of(job, stopping, settling=settling)
    if residue and status == "completed" and any(left.is_effect for left in residue):
        message = "Whether one of the task's actions took effect is unknown."
        status = "needs_review"
        stop = msgspec.structs.replace(
            stop, layer="ledger", reason="unknown_effect", message=message
        )
    if (secrets := job.facilities.secrets) is not None:
        stop = secrets.hide_within(stop)
    if not settling:
        _let_go(job, residue)
    asked_at, deadline = job.clock(), job.budget.task_deadline
    if asked_at > deadline:  # said here too, in case this is the last write to be stored
        late = _lateness(job, asked_at, deadline)
        stop = msgspec.structs.replace(stop, late_ms=late.late_ms, late_cause=late.cause)
    job.log.record(TaskEnded(status, stopping.output, stop, residue, job.state.usage, settling))
    job.log.once_stored(partial(_stored, job, asked_at, deadline, not settling))


def _let_go(job: Job, residue: list[Residue]) -> None:
    job.on_interrupt = None
    unsettled = residue and any(left.is_effect for left in residue)
    job.log.needs = "person" if unsettled else "nothing"


def _stored(
    job: Job, asked_at: float, deadline: float, release: bool, error: BaseException | None
) -> None:
    if late := job.clock() > deadline and job.log.needs != "adoption":
        job.log.record(_lateness(job, asked_at, deadline))
    if late and error is None:  # the final state is stored, whatever becomes of the note
        job.log.once_stored(lambda _: _deliver(job, release, None))
    else:
        _deliver(job, release, error)


def _lateness(job: Job, asked_at: float, deadline: float) -> TaskLate:
    now = job.clock()
    slow_store = now - asked_at >= (now - deadline) / 2
    cause = job.late_because or job.facilities.blame(deadline)
    cause = cause or ("the store was slow" if slow_store else "the event loop was busy")
    return TaskLate(milliseconds(now - deadline), cause)


def _deliver(job: Job, release: bool, error: BaseException | None) -> None:
    if not isinstance(error, Superseded):  # then the new owner's word counts
        result = job.state.result(job.id)
        if result is not None and error is not None:
            risk = "If this runtime exits before it is, another may resume the task."
            note = Residue("journal", f"This final state is not stored. {risk} {error}")
            result = msgspec.structs.replace(result, residue=[*result.residue, note])
        job.result = result
    if release:
        job.release()
    elif job.result is not None:
        job.wake_waiters()
