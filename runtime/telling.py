"""Gets a person's word to a task's owner, in this process or another, and waits for its effect."""

import asyncio
from collections.abc import Callable

from heeler.actors.errors import Suspended, UnknownTask
from heeler.actors.events import ApprovalAsked
from heeler.actors.hearing import hear
from heeler.actors.records import CallRecord
from heeler.actors.steward import LOOK_EVERY
from heeler.actors.store import SharedStore, TaskSummary, read_events, read_log
from heeler.actors.task_state import TaskState
from heeler.actors.text import clean
from heeler.actors.words import CancelCall, Decision, Word
from heeler.lookout import POLL
from heeler.review import check_note
from heeler.roster import Roster

_LOOKS_FOR_AN_OWNER = round(8 * LOOK_EVERY / POLL)


async def stored_state(roster: Roster, task_id: str) -> TaskState:
    if (job := roster.jobs.get(task_id)) and job.log.refusal is None:
        await job.log.commit()
    return TaskState.of(await read_log(roster.journal.store, task_id))


async def tell[T](
    roster: Roster, task_id: str, word: Word, heard: Callable[[TaskState], T | None]
) -> T:
    """Returns the first thing that `heard` finds in the stored log.

    Raises `Suspended` if no runtime takes the task. The word then stands for the next one.
    """
    store, unowned = roster.journal.store, 0
    log = await read_log(store, task_id)
    state, seen, left = TaskState.of(log), len(log), False
    while (found := heard(state)) is None:
        if (job := roster.jobs.get(task_id)) and job.result is None:
            hear(job, word)
            await job.news(seen)
        else:
            if not left and isinstance(store, SharedStore):
                _check_stands(word, await store.leave_word(task_id, word))
            summary, left = await store.summary(task_id), True
            if summary is None:
                raise UnknownTask(task_id)
            check_runnable(summary)
            unowned = unowned + 1 if summary.needs == "adoption" else 0
            if unowned > _LOOKS_FOR_AN_OWNER or (roster.leaving and unowned):
                raise Suspended(task_id)
            await asyncio.sleep(0 if summary.ended_at else POLL)
        for event in await read_events(store, task_id, seen):
            state.apply(event)
            seen += 1
    return found


def check_runnable(summary: TaskSummary | None) -> None:
    if summary and summary.ended_at is None and summary.needs == "nothing":
        raise RuntimeError(f"Task {summary.id} was left by Heeler 0.1, and nothing runs it.")


async def decide(
    roster: Roster, task_id: str, call: str | None, approved: bool, by: str | None, note: str
) -> ApprovalAsked:
    check_note(note)
    check_note(by or "", "by")
    state = await stored_state(roster, task_id)
    call_id = call or next(reversed([*state.approvals]), "")
    if call_id not in state.approvals:
        which = f" for a call {call!r}" if call else ""
        raise ValueError(f"Task {task_id} has not asked for approval{which}.")
    asked, now = state.approvals[call_id][0], roster.journal.now()

    def heard(state: TaskState) -> str | None:
        latest, decided = state.approvals[call_id]
        if decided is None and state.awaiting is not latest:
            return "cancelled"
        return decided.decision if decided else "expired" if now > asked.expires_at else None

    wanted = "approved" if approved else "denied"
    if secrets := roster.journal.secrets:
        by, note = secrets.hide_within((by, note))
    word = Decision(call_id, approved, by and clean(by), clean(note), now)
    try:
        outcome = heard(state) or await tell(roster, task_id, word, heard)
    except Suspended:
        return asked
    if outcome != wanted:
        what = "has expired" if outcome == "expired" else f"was {outcome}"
        raise ValueError(f"The request to call {asked.tool} {what}, so it cannot be {wanted}.")
    return asked


async def cancel_call(roster: Roster, task_id: str, call_id: str) -> CallRecord:
    def heard(state: TaskState) -> CallRecord | None:
        return next((record for record in state.records if record.call_id == call_id), None)

    state = await stored_state(roster, task_id)
    exchange = state.conversation.exchange
    asked = {f"{task_id}-{number}" for number in exchange.asked.keys() - exchange.results}
    if call_id not in asked and heard(state) is None:
        raise LookupError(f"Task {task_id} has no call {call_id!r}.")
    return heard(state) or await tell(roster, task_id, CancelCall(call_id), heard)


def _check_stands(word: Word, standing: Word | None) -> None:
    if isinstance(standing, Decision) and standing.approved != getattr(word, "approved", None):
        first = "approved" if standing.approved else "denied"
        raise ValueError(f"Somebody has already {first} that call.")
