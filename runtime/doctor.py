"""Looks for the dirty state that a timeout, a retry or a crash could leave. It changes nothing."""

import re
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Literal

import msgspec
import psutil

from heeler.actors import wording
from heeler.actors.errors import JournalError, UnknownTask
from heeler.actors.events import (
    AttemptStarted,
    CallEnded,
    CallStarted,
    EffectSettled,
    Event,
    ModelStarted,
    TryFailed,
)
from heeler.actors.folders import existing_folders
from heeler.actors.lease import is_gone
from heeler.actors.records import Residue
from heeler.actors.store import ClusterStore, SharedStore, TaskSummary, clock_of_store, read_log
from heeler.actors.task_state import TaskState

Kind = Literal[
    "contradiction",
    "repeated_effect",
    "dead_lock",
    "stale_write",
    "leftover",
    "duplicate_key",
    "damage",
]

_ADVICE: dict[Kind, str] = {
    "contradiction": "Do not trust what the task concluded from either. Run it again.",
    "repeated_effect": "See on the other side whether it happened twice, and take one back.",
    "dead_lock": "Start a runtime on this store, which frees it. Then inspect what it guarded.",
    "stale_write": "Two owners may have run this task at once. Check each of its effects.",
    "leftover": "Remove the folder or end the process, unless you still need it.",
    "duplicate_key": "The other side may have taken one request for the other. Check both.",
    "damage": (
        "Check this task's effects by hand. A backup knows nothing of what was done after it: "
        "before running one, cancel its unfinished tasks with --no-undo."
    ),
}
_PAGE = 500


class Finding(msgspec.Struct, frozen=True):
    kind: Kind
    task_id: str
    message: str
    advice: str


class Report(msgspec.Struct):
    tasks: int = 0
    findings: list[Finding] = []
    for_a_person: int = 0
    """Tasks with effects to resolve. They are on record, so they are not dirty."""
    for_adoption: int = 0

    def add(self, kind: Kind, task_id: str, message: str) -> None:
        self.findings.append(Finding(kind, task_id, message, _ADVICE[kind]))


async def examine(store: SharedStore, task_id: str | None = None) -> Report:
    """One task, or the whole store."""
    report = Report()
    submitted: dict[tuple[str, str | None, str], str] = {}
    async for task in _tasks(store, task_id):
        try:
            events = await read_log(store, task.id)
            state = TaskState.of(events)
        except UnknownTask:
            if await store.summary(task.id):  # or it has just been pruned
                report.add("damage", task.id, "It has no events.")
            continue
        except JournalError as error:
            report.add("damage", task.id, str(error))
            continue
        report.tasks += 1
        report.for_a_person += task.needs == "person"
        report.for_adoption += task.needs == "adoption"
        for kind, message in _look_at(task.id, events):
            report.add(kind, task.id, message)
        for message in _leftovers(task.id, state, pids_hold=not isinstance(store, ClusterStore)):
            report.add("leftover", task.id, message)
        if (key := state.submitted.key) is not None:
            scoped = task.agent, task.user, key
            holder = await store.find(*scoped) or submitted.setdefault(scoped, task.id)
            if holder != task.id:
                report.add("duplicate_key", task.id, f"Its key {key!r} is that of task {holder}.")

    # Owners second: one that took a lock had its lease before that.
    locks, owners = await store.locks(), {owner.id: owner for owner in await store.owners()}
    for lock in locks:
        gone = lock.owner not in owners or is_gone(owners[lock.owner], clock_of_store(store)())
        if gone and task_id in (None, lock.task_id) and lock in await store.locks():
            report.add("dead_lock", lock.task_id, f"The holder of the lock {lock.name!r} is gone.")
    return report


async def _tasks(store: SharedStore, task_id: str | None) -> AsyncIterator[TaskSummary]:
    if task_id is not None:
        if (task := await store.summary(task_id)) is None:
            raise UnknownTask(task_id)
        yield task
        return
    while page := await store.summaries(_PAGE, before=task_id):
        for task in page:
            yield task
        task_id = page[-1].id


def _look_at(task_id: str, events: Sequence[Event]) -> Iterator[tuple[Kind, str]]:
    yield from (("contradiction", it) for it in _contradictions(events))
    yield from (("repeated_effect", it) for it in _repeated_effects(events))
    yield from (("stale_write", it) for it in _stale_writes(events))
    yield from (("duplicate_key", it) for it in _duplicate_keys(task_id, events))


# These go by the events alone, and not by the ledger, whose mistakes they are to find.


def _contradictions(events: Sequence[Event]) -> Iterator[str]:
    """Equal reads with different values in one conversation, and no word that one replaces."""
    told: dict[tuple[str, str], CallEnded] = {}
    in_step: dict[tuple[str, str], CallEnded] = {}
    for event in events:
        if isinstance(event, ModelStarted):
            told.update(in_step)
            in_step = {}
        elif isinstance(event, AttemptStarted):
            told, in_step = {} if event.to_start else told, {}
        elif isinstance(event, CallEnded) and event.digest:
            record, read = event.record, (event.record.tool, event.digest)
            earlier, in_step[read] = in_step.get(read) or told.get(read), event
            differs = earlier is not None and earlier.record.value != record.value
            if earlier and differs and not event.shown.startswith(wording.REPLACES):
                calls = f"{earlier.record.number} and {record.number}"
                yield f"Calls {calls} to {record.tool} were equal, and the model saw both results."


def _repeated_effects(events: Sequence[Event]) -> Iterator[str]:
    """A call made while an earlier one for the same thing may stand, unknown to the model."""
    may_stand: dict[str, CallStarted] = {}
    succeeded: dict[str, CallStarted] = {}
    tries: dict[str, CallStarted] = {}
    heard: dict[str, CallStarted] = {}
    for event in events:
        if (
            isinstance(event, CallStarted)
            and event.effect in ("keyed", "write")
            and not event.serves
        ):
            for earlier in may_stand.values():
                if _repeats(event, earlier):
                    yield (
                        f"{event.tool} was started in event {event.seq}, although that of event "
                        f"{earlier.seq} may have gone through."
                    )
            may_stand[event.key] = tries[event.call_id] = event
        elif isinstance(event, TryFailed) and event.outcome == "none" and event.call_id in tries:
            may_stand.pop(tries[event.call_id].key, None)
        elif isinstance(event, EffectSettled) and event.outcome != "done":
            may_stand.pop(event.key, None)
        elif isinstance(event, CallEnded) and not event.serves:
            if event.record.status in ("completed", "degraded") and event.record.key in may_stand:
                succeeded[event.record.key] = may_stand[event.record.key]
        elif isinstance(event, ModelStarted):  # from here on, asking again is asking for another
            heard |= {key: may_stand.pop(key) for key in succeeded if key in may_stand}
            succeeded = {}
        elif isinstance(event, AttemptStarted):
            succeeded = {}
            if event.to_start:
                may_stand, heard = may_stand | heard, {}


def _repeats(later: CallStarted, earlier: CallStarted) -> bool:
    if later.key == earlier.key:
        return later.effect == "write"
    asked = [(it.instead_of or it.tool, it.digest) for it in (later, earlier)]
    return asked[0] == asked[1]


def _stale_writes(events: Sequence[Event]) -> Iterator[str]:
    newest = 0
    for event in events:
        if event.version < newest:
            yield f"Event {event.seq} has version {event.version}, after version {newest}."
        newest = max(newest, event.version)


def _leftovers(task_id: str, state: TaskState, pids_hold: bool) -> Iterator[str]:
    """In a cluster, a process id may be that of another machine."""
    if not (state.finished and (result := state.result(task_id))):
        return
    if state.submitted.scratch:
        for folder in existing_folders(state, last_attempt=state.attempt):
            yield f"The folder {folder} is still there."
    for left in result.residue if pids_hold else ():
        if pid := _living_process(left, started_before=result.stop.at):
            yield f"Process {pid} is still there."


def _living_process(left: Residue, *, started_before: float) -> int | None:
    found = re.search(r"(?:pid|subprocess) (\d+)", left.message) if left.kind == "process" else None
    try:
        # A later process may have been given the same id. The kernel's times are a second coarse.
        alive = found and psutil.Process(int(found[1])).create_time() <= started_before + 1
    except psutil.Error:
        return None
    return int(found[1]) if found and alive else None


def _duplicate_keys(task_id: str, events: Sequence[Event]) -> Iterator[str]:
    """A key belongs to one intent, and begins with the id of its task."""
    intents: dict[str, CallStarted] = {}
    ours = f"{task_id}-", getattr(events[0], "reuses", None) or f"{task_id}-"
    for event in events:
        if isinstance(event, CallStarted) and event.effect in ("keyed", "write"):
            first = intents.setdefault(event.key, event)
            if first.tool != event.tool or (
                first.digest != event.digest and first.args != event.args
            ):
                yield f"Events {first.seq} and {event.seq} use the key {event.key} for two things."
            elif first is event and not event.key.startswith(ours):
                yield f"Event {event.seq} uses the key {event.key}, which is another task's."
