"""Records what a person has found out about an effect that a task left unsettled."""

from typing import Literal, get_args

from heeler.actors.errors import Superseded
from heeler.actors.events import EffectSettled, ResidueChanged
from heeler.actors.journal import Journal
from heeler.actors.records import Residue
from heeler.actors.store import read_log
from heeler.actors.task_log import TaskLog
from heeler.actors.task_state import TaskState
from heeler.actors.text import clean
from heeler.supervisors.options import check_choice

Finding = Literal["done", "none", "undone"]

MAX_NOTE = 10_000
_RACES = 100


async def resolve(
    journal: Journal, task_id: str, call: str | None, outcome: Finding, note: str
) -> None:
    check_choice("outcome", outcome, get_args(Finding))
    check_note(note)
    for races_left in reversed(range(_RACES)):
        events = await read_log(journal.store, task_id)
        state = TaskState.of(events)
        if not (state.finished and (result := state.result(task_id))):
            doing = "is still checking or undoing" if state.ended else "has not ended"
            raise ValueError(f"Task {task_id} {doing}, so there is nothing to resolve yet.")
        left = _choose(task_id, result.residue, call)
        if outcome == "none" and left.kind == "standing_effect":
            raise ValueError(f"{left.tool} is known to have taken effect: say 'done' or 'undone'.")

        rest = [other for other in result.residue if other is not left]
        log = TaskLog.continuing(journal, task_id, events, state)
        log.needs = "person" if any(other.is_effect for other in rest) else "nothing"
        settled = EffectSettled(left.key or "", outcome, "person", note=clean(note))
        log.record(settled)
        log.record(ResidueChanged(rest))
        try:
            return await log.commit()
        except Superseded:  # someone else has just resolved something
            if not races_left:
                raise
        finally:
            log.close()


def check_note(note: object, name: str = "note") -> None:
    if not isinstance(note, str) or len(note) > MAX_NOTE:
        raise ValueError(f"{name} must be a string of at most {MAX_NOTE:,} characters.")


def _choose(task_id: str, residue: list[Residue], call: str | None) -> Residue:
    effects = [left for left in residue if left.is_effect]
    matching = [left for left in effects if call in (None, left.call_id, left.key)]
    if len(matching) == 1:
        return matching[0]
    if not effects:
        raise ValueError(f"Task {task_id} has no unsettled effect.")
    choices = ", ".join(f"{left.call_id} ({left.tool})" for left in effects)
    problem = "has several unsettled effects" if matching else f"has no unsettled call {call!r}"
    raise ValueError(f"Task {task_id} {problem}. Name one of: {choices}.")
