"""What a task has done to the world, and so what it may still do. Pure."""

from typing import Any

import msgspec

from heeler.actors.records import Outcome, Residue
from heeler.actors.tool import BaseTool
from heeler.actors.verdict import Failure, Verdict


class Intent(msgspec.Struct):
    """One thing that the model wants done, however many tries and requests that takes."""

    tool: BaseTool
    call_id: str
    key: str
    arguments: Any
    """In a form that is equal however the model spelled them."""
    outcome: Outcome = "none"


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
    """Tracks the calls of `keyed` and `write` tools."""

    __slots__ = ("_intents", "_step_begins", "_unsettled")

    def __init__(self) -> None:
        self._intents: list[Intent] = []
        self._step_begins = 0
        self._unsettled: dict[str, Intent] = {}
        """By tool: the intent that may have gone through without the model seeing it succeed."""

    def begin_step(self) -> None:
        """The model has now seen the results of all earlier calls."""
        self._step_begins = len(self._intents)

    def admit(self, tool: BaseTool, call_id: str, arguments: Any) -> Intent | Failure:
        """The intent under which a call may run, or why it may not."""
        earlier = self._unsettled.get(tool.name)
        if earlier is None and any(
            (twin.tool, twin.arguments, twin.outcome) == (tool, arguments, "done")
            for twin in self._intents[self._step_begins :]
        ):
            return Failure("duplicate_call", "ledger", "Not run: an equal call has just been made.")
        if earlier is None:
            self._intents.append(Intent(tool, call_id, call_id, arguments))
            return self._intents[-1]
        if tool.effect == "keyed" and earlier.arguments == arguments:
            return earlier
        happened = "took effect" if earlier.outcome == "done" else "may have taken effect"
        allowed = (
            "Only that same call, with the same arguments, may be made again"
            if tool.effect == "keyed"
            else "The tool is closed for the rest of this task"
        )
        message = f"Not run: an earlier call to {tool.name} {happened}. {allowed}."
        return Failure("unsettled_effect", "ledger", message)

    def settle(self, intent: Intent, outcome: Outcome, *, seen: bool) -> None:
        """Record a call's end. `seen` is whether the model is shown a success."""
        intent.outcome = outcome
        if seen or outcome == "none":
            self._unsettled.pop(intent.tool.name, None)
        else:
            self._unsettled[intent.tool.name] = intent

    @property
    def has_unknown(self) -> bool:
        return any(intent.outcome == "unknown" for intent in self._unsettled.values())

    def residue(self, *, completed: bool) -> list[Residue]:
        """Unknown effects, and those that stand although the task did not see its work through."""
        found = []
        for intent in self._intents:
            name, ids = intent.tool.name, (intent.call_id, intent.key)
            if intent.outcome == "unknown":
                message = f"{name} was started, and whether it took effect is not known."
                found.append(Residue("unknown_effect", message, name, *ids))
            elif intent.outcome == "done" and not completed:
                message = f"{name} took effect, and has not been undone."
                found.append(Residue("standing_effect", message, name, *ids))
        return found
