"""What a task has done to the world, and so what it may still do. Pure: it only reads events."""

from collections.abc import Container, Iterator
from math import inf
from typing import Any

import msgspec

from heeler.actors.events import CallEnded, CallStarted, EffectSettled, TryFailed
from heeler.actors.records import CallRecord, CallStatus, Outcome, Residue, ResidueKind
from heeler.actors.tool import BaseTool
from heeler.actors.verdict import Failure, Verdict
from heeler.supervisors.timing import GRACE


class Intent(msgspec.Struct, eq=False, gc=False):
    """One thing that the model wants done, however many tries and requests that takes."""

    started: CallStarted
    """Its latest try."""
    number: int
    """The latest call that asked for it."""
    outcome: Outcome = "unknown"
    value: Any = None
    quiet_at: float = inf
    """When its last try ended, at the latest."""
    abandoned: bool = False
    """Some work of one of its tries would not stop, and may be alive."""
    cut_off: bool = False
    """A host died or froze during one of its tries."""
    undo: Outcome = "none"
    undo_failure: str | None = None
    """Why its undo was given up."""
    check_failure: str | None = None

    @property
    def asked(self) -> str:
        """The tool that the model named, which a fallback may have stood in for."""
        return self.started.instead_of or self.started.tool

    def is_for(self, tool: str, digest: str) -> bool:
        return self.started.digest == digest and self.asked == tool

    def concerns(self, kin: Container[str]) -> bool:
        """Whether a call to one of these tools might do the same thing again."""
        return self.asked in kin or self.started.tool in kin

    def fall_quiet(self, now: float) -> None:
        self.quiet_at, self.abandoned = now, False

    def record(self) -> CallRecord:
        """As `check` and `undo` get it."""
        last = self.started
        status: CallStatus = "completed" if self.outcome == "done" else "failed"
        head = (last.tool, last.call_id, self.number, last.key, last.args)
        return CallRecord(*head, status, self.outcome, self.value, None, last.at, 0, last.attempt)


def outcome_of(tool: BaseTool, verdict: Verdict, before: Outcome) -> Outcome:
    """A harmless try cannot clear an earlier one that may have gone through."""
    if verdict.value is not None and not verdict.doubtful:
        return "done"
    harmless = not verdict.started or (verdict.failure is not None and verdict.failure.harmless)
    return before if harmless or tool.effect == "read" or before == "done" else "unknown"


def may_repeat(tool: BaseTool, outcome: Outcome) -> bool:
    """Whether trying again can do no damage."""
    return tool.effect in ("read", "keyed") or (tool.effect == "write" and outcome == "none")


class Ledger:
    """Tracks the calls of `keyed` and `write` tools. All its tables are by key."""

    __slots__ = ("_fresh", "_unclaimed", "_warned", "_warning", "intents", "unheard")

    def __init__(self) -> None:
        self.intents: dict[str, Intent] = {}
        self.unheard: dict[str, Intent] = {}
        """They may have gone through, and the model has not been shown a success."""
        self._unclaimed: dict[str, Intent] = {}
        """They went through, and their results have been cut from the conversation."""
        self._fresh: list[Intent] = []
        """They went through in this step, whose results the model has yet to see."""
        self._warned: set[str] = set()
        """The tools whose unclaimed records the model has been shown."""
        self._warning: set[str] = set()

    def admit(self, tool: str, digest: str, kin: Container[str]) -> Intent | Failure | None:
        """The earlier intent that a call repeats, why it may not run, or None for a new intent.

        `kin` names the tool, its fallbacks, and those that it is a fallback of.
        """
        for earlier in self.unheard.values():
            repeatable = earlier.outcome == "done" or earlier.started.effect == "keyed"
            if repeatable and earlier.is_for(tool, digest):
                return earlier
        if self.unheard and (blocking := self.in_the_way(kin)):
            return _unsettled(blocking[0])
        unclaimed = [it for it in self._unclaimed.values() if it.concerns(kin)]
        for earlier in unclaimed:
            if earlier.is_for(tool, digest):
                return earlier
        if any(twin.started.digest == digest and twin.concerns(kin) for twin in self._fresh):
            return Failure("duplicate_call", "ledger", "Not run: an equal call has just been made.")
        if unclaimed and tool not in self._warned:
            listed = "; ".join(map(describe, unclaimed))
            return Failure("already_done", "ledger", f"Not run: earlier in this task, {listed}.")
        return None

    @property
    def all_heard(self) -> bool:
        """Whether the conversation shows every effect that may have gone through."""
        return not (self.unheard or self._unclaimed)

    def in_the_way(self, kin: Container[str]) -> list[Intent]:
        return [earlier for earlier in self.unheard.values() if earlier.concerns(kin)]

    def standing(self) -> Iterator[Intent]:
        """The effects that have happened or may have, newest first."""
        intents = sorted(self.intents.values(), key=lambda it: it.started.seq, reverse=True)
        return (intent for intent in intents if intent.outcome in ("done", "unknown"))

    def residue(self, *, completed: bool, to_undo: Container[Intent] = ()) -> list[Residue]:
        """Unknown effects, and those that stand although the task did not see its work through."""
        found = []
        for intent in self.intents.values():
            kind: ResidueKind | None = None
            name, said = intent.started.tool, "took effect"
            if intent.outcome == "unknown":
                kind, said = "unknown_effect", f"was started, and whether it {said} is not known"
            elif intent in to_undo:
                kind, said = "pending_undo", f"{said}, and its undo goes on"
            elif intent.outcome == "done" and intent.undo == "unknown":
                kind, said = "unknown_effect", f"{said}, and whether its undo did is not known"
            elif intent.outcome == "done" and not completed:
                kind, said = "standing_effect", f"{said}, and has not been undone"
            if kind is not None:
                why = intent.check_failure if intent.outcome == "unknown" else intent.undo_failure
                message = f"{name} {said}. {why or ''}".strip()
                ids = (intent.started.call_id, intent.started.key)
                found.append(Residue(kind, message, name, *ids))
        return found

    def note_start(self, event: CallStarted) -> None:
        if event.serves is not None:
            self.intents[event.serves].undo = "unknown"
            return
        intent = self.intents.setdefault(event.key, Intent(event, event.number))
        intent.started, intent.number, intent.outcome = event, event.number, "unknown"
        self.unheard[event.key] = intent

    def note_cut_off(self, started: CallStarted, resumed_at: float) -> None:
        """A host has died or frozen in this try, which began before its lease ended, if ever."""
        if started.serves is None:
            intent = self.intents[started.key]
            intent.quiet_at, intent.cut_off = resumed_at + started.window_ms / 1000 + GRACE, True

    def note_failure(self, started: CallStarted, event: TryFailed) -> None:
        if started.serves is not None:
            self.intents[started.serves].undo = event.outcome
        else:
            intent = self.intents[started.key]
            intent.quiet_at, intent.abandoned = event.at, intent.abandoned or event.abandoned
            self._settle(intent, event.outcome)

    def note_settled(self, event: EffectSettled) -> None:
        if intent := self.intents.get(event.key):
            if event.outcome == "done":
                intent.value = event.value
            self._settle(intent, event.outcome)

    def note_end(self, event: CallEnded) -> None:
        record = event.record
        if event.serves is not None:
            why = record.error and record.error.message
            if record.error and record.tool.endswith(".undo"):
                self.intents[event.serves].undo_failure = f"Its undo failed: {why}"
            elif record.error and record.tool.endswith(".check"):
                self.intents[event.serves].check_failure = f"Its check failed: {why}"
        elif record.error and record.error.code == "already_done":
            self._warning.add(record.tool)
        elif record.status in ("completed", "degraded") and record.key in self.intents:
            intent = self.intents[record.key]
            if record.outcome == "done":
                intent.outcome, intent.value, intent.number = "done", record.value, record.number
                self.unheard.pop(record.key, None)
                self._unclaimed.pop(record.key, None)
                self._fresh.append(intent)

    def begin_step(self) -> None:
        """The model is about to see the results of all earlier calls."""
        self._fresh.clear()
        self._warned |= self._warning

    def cut_back(self, calls_kept: int) -> None:
        self._warned, self._warning = set(), set()
        for key, intent in self.intents.items():
            if intent.outcome == "done" and intent.number > calls_kept and key not in self.unheard:
                self._unclaimed[key] = intent

    def _settle(self, intent: Intent, outcome: Outcome) -> None:
        intent.outcome = outcome
        if outcome in ("none", "undone"):
            self.unheard.pop(intent.started.key, None)


def describe(intent: Intent) -> str:
    """For the model."""
    call = f"{intent.asked} {_brief(intent.started.args)}"
    if intent.outcome == "done":
        return f"{call} took effect, with the result {_brief(intent.value)}"
    if intent.outcome == "undone":
        return f"{call} has been undone"
    return f"{call} may have taken effect"


def _brief(value: object) -> str:
    text = msgspec.json.encode(value).decode()
    return text if len(text) <= 300 else f"{text[:300]}..."


def _unsettled(earlier: Intent) -> Failure:
    allowed = "The tool is closed until that is settled"
    if earlier.outcome == "done" or earlier.started.effect == "keyed":
        allowed = "Only that same call, with the same arguments, may be made again"
    return Failure("unsettled_effect", "ledger", f"Not run: {describe(earlier)}. {allowed}.")
