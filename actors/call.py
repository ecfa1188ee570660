"""One call that the model asked for, from the request to its record."""

from decimal import Decimal
from time import time
from typing import Any

import msgspec

from heeler.actors import wording
from heeler.actors.budget import milliseconds
from heeler.actors.command import Command
from heeler.actors.events import CallEnded
from heeler.actors.ledger import Intent, may_repeat
from heeler.actors.model import Message, ToolCall
from heeler.actors.records import CallError, CallRecord, CallStatus, Outcome
from heeler.actors.text import clean, clip
from heeler.actors.toolbox import Station
from heeler.actors.verdict import Failure, Verdict

_STATUS: dict[str, CallStatus] = {"timeout": "timed_out", "cancelled": "cancelled"}


def _exact(number: str) -> float | str:
    """An amount that a float would round goes on record as text."""
    rounded = float(number)
    return rounded if Decimal(repr(rounded)) == Decimal(number) else number


_decode_object = msgspec.json.Decoder(dict[str, Any], float_hook=_exact).decode


class Call:
    __slots__ = (
        "args",
        "arguments",
        "asked",
        "attempts",
        "began",
        "ended",
        "id",
        "intent",
        "key",
        "number",
        "outcome",
        "started_at",
        "station",
        "typed",
    )

    def __init__(
        self, asked: ToolCall, task_id: str, number: int, station: Station | None, now: float
    ) -> None:
        self.asked = asked
        self.number = number
        self.id = self.key = f"{task_id}-{number}"
        self.station = station
        # Some servers send nothing at all for a tool without parameters.
        self.arguments = asked.arguments if asked.arguments.strip() else "{}"
        self.args: dict[str, Any] = {}
        self.typed: dict[str, Any] = {}
        self.intent: Intent | None = None
        self.outcome: Outcome = "none"
        self.attempts = 0
        self.began, self.started_at = now, time()
        self.ended: CallEnded | None = None

    def check(self, station: Station) -> Failure | None:
        """Read the arguments, or say what is wrong with them."""
        try:
            self.typed = station.tool.check_arguments(self.arguments)
            self.args = _decode_object(self.arguments)
        except Exception as error:  # a type's own `__post_init__` may raise anything
            message = f"The arguments are not valid: {clip(clean(str(error) or repr(error)), 500)}."
            return Failure("invalid_arguments", "validation", message)
        return None

    def error(self, failure: Failure, now: float) -> CallError:
        tool = self.station.tool if self.station else None
        repeatable = tool is not None and (
            tool.effect == "workspace" or may_repeat(tool, self.outcome)
        )
        return CallError(
            failure.code,
            failure.stage,
            clip(clean(self.asked.name), 200),
            failure.message,
            repeatable and (failure.fault or failure.stage == "step"),
            wording.suggestion(tool, failure, self.outcome),
            self.attempts,
            milliseconds(now - self.began),
        )

    def message(self) -> Message:
        assert self.ended is not None
        return Message("tool", self.ended.shown, (), self.asked.id)

    def end(self, verdict: Verdict, now: float) -> CallEnded:
        value, failure, error = verdict.value, verdict.failure, None
        status: CallStatus
        if failure is not None:
            if verdict.printed and self.station and isinstance(self.station.tool, Command):
                # A command's output is its answer, and shows how far it got.
                message = f"{failure.message} Its output so far:\n{clean(verdict.printed)}"
                failure = msgspec.structs.replace(failure, message=message)
            error = self.error(failure, now)
            status = _STATUS.get(failure.code, "failed" if self.attempts else "refused")
            shown = wording.failure_text(error)
        else:
            assert value is not None
            assert self.station is not None
            status = "degraded" if value.lost else "completed"
            shown = clip(value.text, self.station.tool.max_output)
        record = CallRecord(
            error.tool if error else self.asked.name,
            self.id,
            self.number,
            self.key,
            self.args,
            status,
            self.outcome,
            None if value is None else value.decode(),
            error,
            self.started_at,
            milliseconds(now - self.began),
            self.attempts,
            clean(verdict.printed),
            failure.trace if failure else "",
        )
        self.ended = CallEnded(record, shown)
        return self.ended
