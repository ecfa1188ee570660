"""What a task that is ending has yet to check, to undo, or to list for a person."""

from collections.abc import Iterator

from heeler.actors.events import TaskStopping
from heeler.actors.job import Job
from heeler.actors.ledger import Intent
from heeler.actors.records import Residue
from heeler.actors.station import Station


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


def can_hand_on(job: Job, stopping: TaskStopping) -> bool:
    """Whether there is something to settle, and could be another owner to do it."""
    return has_effects_to_settle(job, stopping) and job.facilities.can_suspend


def residue_of(job: Job, stopping: TaskStopping, *, settling: bool) -> list[Residue]:
    residue = []
    if ledger := job.state.ledger:
        pending = {intent for intent, _ in to_undo(job)} if settling and stopping.undo else ()
        completed = stopping.status == "completed" and not stopping.undo
        residue = ledger.residue(completed=completed, to_undo=pending)
    residue += job.state.left_elsewhere
    for _, listed in job.leftovers:
        residue.append(listed)
    if job.premises is not None and not settling:
        residue += job.premises.files_left()
    return list(dict.fromkeys(residue)) if job.state.left_elsewhere else residue


def _standing(job: Job) -> Iterator[tuple[Intent, Station]]:
    for intent in job.state.ledger.standing() if job.state.ledger else ():
        if station := job.station_of(intent.started):
            yield intent, station
