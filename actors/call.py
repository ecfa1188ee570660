"""One call, from the request to its record."""

from typing import Any

import msgspec

from heeler.actors import wording
from heeler.actors.arguments import pinned
from heeler.actors.budget import milliseconds
from heeler.actors.command import Command
from heeler.actors.events import CallStarted
from heeler.actors.job import Job
from heeler.actors.ledger import may_repeat
from heeler.actors.model import ToolCall
from heeler.actors.records import CallError, CallRecord, CallStatus, Outcome, Source
from heeler.actors.shapes import exact
from heeler.actors.station import Station
from heeler.actors.text import clean, clip
from heeler.actors.tool import BaseTool
from heeler.actors.values import to_json
from heeler.actors.verdict import Failure, Verdict

_STATUS: dict[str, CallStatus] = {"timeout": "timed_out", "cancelled": "cancelled"}
_SECOND_BEST = ("fallback", "stale", "default")
CALL_CANCELLED = Failure("cancelled", "user", "A person cancelled this call.")
_INTERRUPTED = Verdict(
    None, Failure("interrupted", "runtime", "The runtime stopped during this call.", fault=True)
)


def _exact_or_text(number: str) -> float | str:
    return found if isinstance(found := exact(number), float) else number


_decode_object = msgspec.json.Decoder(dict[str, Any], float_hook=_exact_or_text).decode


class Call:
    __slots__ = (
        "args",
        "arguments",
        "asked",
        "attempts",
        "began",
        "digest",
        "faults",
        "id",
        "key",
        "number",
        "outcome",
        "own",
        "serves",
        "source",
        "spent",
        "started_at",
        "station",
        "verdict",
    )

    def __init__(
        self, job: Job, asked: ToolCall, call_id: str, number: int, station: Station | None
    ) -> None:
        self.asked = asked
        self.number = number
        self.id = self.key = call_id
        self.own = self.station = station
        """`station` is that of its own tool, until it moves on to a fallback."""
        self.arguments = asked.arguments
        self.args: dict[str, Any] = {}
        self.digest = ""
        self.serves: str | None = None
        self.source: Source | None = None
        self.outcome: Outcome = "none"
        self.attempts = self.faults = 0
        self.spent = False
        """It has used up its tool's cap, so asking again would be refused."""
        self.verdict: Verdict | None = None
        """On its latest try at this station."""
        self.began, self.started_at = job.clock(), job.now()

    def check(self, station: Station) -> Failure | None:
        """Read the arguments, or say what is wrong with them. Some servers send "" for none."""
        try:
            signature, given = station.tool.signature, self.asked.arguments.strip() or "{}"
            bound = station.tool.check_arguments(given)
            self.digest = signature.digest(given, bound)
            if not signature.invents:
                self.arguments = given
            elif not self.attempts:  # what is made up now must be the same for every try and check
                self.arguments = to_json(pinned(bound, _decode_object(given))).decode()
            self.args = _decode_object(self.arguments)
        except Exception as error:  # a type's own `__post_init__` may raise anything
            message = f"The arguments are not valid: {clip(clean(str(error) or repr(error)), 500)}."
            return Failure("invalid_arguments", "validation", message)
        return None

    def all_args(self, tool: BaseTool) -> dict[str, Any]:
        """With the defaults of the parameters that were left out."""
        bound = tool.check_arguments(self.arguments)
        return self.args | _decode_object(
            to_json({it: bound[it] for it in bound if it not in self.args})
        )

    def take_up(self, started: CallStarted, outcome: Outcome) -> None:
        """Go on with an intent that has been tried before, where it was tried."""
        self.key, self.outcome = started.key, outcome
        self.pin(started.args)
        if started.instead_of is not None and self.station is not None:
            self.station, self.source = self.station.find(started.tool), "fallback"

    def pin(self, args: dict[str, Any]) -> None:
        """Keep the defaults that were made up when these arguments were first read."""
        if self.serves is None and self.station and self.station.tool.signature.invents:
            self.args, self.arguments = args, to_json(args).decode()

    def resume(self, job: Job) -> None:
        """Go on from where an earlier owner left this call, if it got as far as a try."""
        if earlier := job.state.open_calls.get(self.id):
            started, ledger = earlier.started, job.state.ledger
            intent = ledger and ledger.intents.get(started.key)
            outcome = intent.outcome if intent and not self.serves else earlier.outcome
            self.take_up(started, outcome)
            self.attempts, self.args = started.attempt, started.args
            self.verdict = None if outcome == "none" else _INTERRUPTED

    def fall_back(self, station: Station) -> None:
        self.station, self.source, self.key = station, "fallback", f"{self.id}-{station.tool.name}"
        self.faults, self.spent, self.verdict = 0, False, None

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
            repeatable and not self.spent and (failure.fault or failure.stage == "step"),
            wording.suggestion(tool, "retries_spent" if self.spent else failure.code, self.outcome),
            self.attempts,
            milliseconds(now - self.began),
        )

    def record(self, verdict: Verdict, now: float, cause: Failure | None = None) -> CallRecord:
        """`cause` is why a second-best value had to do."""
        value, failure = verdict.value, verdict.failure
        status: CallStatus
        if failure is None:
            assert value is not None
            status = "degraded" if value.lost or self.source in _SECOND_BEST else "completed"
        else:
            status = _STATUS.get(failure.code, "failed" if self.attempts else "refused")
            if verdict.printed and self.station and isinstance(self.station.tool, Command):
                # A command's output is its answer, and shows how far it got.
                message = f"{failure.message} Its output so far:\n{clean(verdict.printed)}"
                failure = msgspec.structs.replace(failure, message=message)
        why = failure or cause
        error = None if why is None else self.error(why, now)
        return CallRecord(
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
            verdict.printed and clean(verdict.printed),
            why.trace if why else "",
            None if failure else self.source,
        )
