"""How one try of a call ended, and what kind of failure an exception is."""

import asyncio
import traceback
from typing import Literal

import msgspec

from heeler.actors.errors import Reject, Restart, Retry
from heeler.actors.faults import OwnFaults, fault_in
from heeler.actors.text import clean, clip, first_line, without_addresses
from heeler.actors.values import Value, encode_value
from heeler.supervisors.scope import Leftover
from heeler.supervisors.timing import wake
lazy from heeler.actors.secrets import Secrets

_MAX_MESSAGE = 2_000
_MAX_TRACE = 10_000


class Failure(msgspec.Struct, frozen=True, array_like=True, tag=True, gc=False):
    code: str
    stage: str
    message: str
    fault: bool = False
    """Another try might go better. Anything else is the tool's answer."""
    harmless: bool = False
    """The tool is known to have changed nothing."""
    trace: str = ""
    retry_after: float | None = None


class Verdict(msgspec.Struct, frozen=True):
    """An executor's reply. It is sent only once the try's work has stopped or been abandoned."""

    value: Value | None
    """Beside a failure, a value that came too late."""
    failure: Failure | None
    started: bool = True
    seconds: float = 0.0
    """In the tool itself, not counting any wait for a slot or a worker."""
    printed: str = ""
    leftovers: tuple[Leftover, ...] = ()
    doubtful: bool = False
    """The value proves nothing: it came after a cancellation, or a task of the call failed."""
    note: str = ""
    """What the model should know besides the value."""
    age: float = 0.0
    """Of a value that an earlier call gave."""

    def with_note(self, note: str) -> Verdict:
        failure = self.failure
        if failure is not None:
            failure = msgspec.structs.replace(failure, message=f"{failure.message} {note}")
        return msgspec.structs.replace(self, failure=failure, note=note)

    def without(self, secrets: Secrets) -> Verdict:
        value, failure, printed = secrets.hide_within((self.value, self.failure, self.printed))
        if self.value is not None and self.value.is_json and value != self.value:
            value = encode_value(secrets.hide_within(self.value.decode()))  # it has to stay JSON
        return msgspec.structs.replace(self, value=value, failure=failure, printed=printed)

    def counts_as(self, effect: str) -> Literal["fault", "answer"] | None:
        """What this says about the tool. None if it says nothing."""
        failure = self.failure
        if failure is None:
            return "answer"
        if failure.stage in ("task", "step") or failure.code in ("cancelled", "restart"):
            return None
        if not self.started and not failure.fault:
            return None
        return "fault" if failure.fault and effect != "workspace" else "answer"


class Awaited:
    """Where the verdict on one try goes. Unlike a future, it is not lost if its waiter is."""

    __slots__ = ("_accepted", "arrival", "verdict")

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.arrival: asyncio.Future[None] = loop.create_future()
        self.verdict: Verdict | None = None
        self._accepted = False

    def accept(self) -> bool:
        """For the executor: take on the try, unless it has been withdrawn."""
        self._accepted = self.verdict is None
        return self._accepted

    def withdraw(self, why: Failure) -> bool:
        """For the planner: take the try back, if no executor has it yet."""
        if not self._accepted:
            self.give(Verdict(None, why, started=False))
        return not self._accepted

    def give(self, verdict: Verdict) -> None:
        self.verdict = verdict
        wake(self.arrival)


class ChildFailed(Exception):
    """Wraps an error that cut a tool's other work off midway."""


def failure_from(error: BaseException, own: OwnFaults = ()) -> Failure:
    """Sort what a tool raised."""
    if isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = ChildFailed(error.exceptions[0])
    if isinstance(error, ChildFailed):
        # One task cannot vouch that the others changed nothing.
        return msgspec.structs.replace(failure_from(error.args[0], own), harmless=False)
    text = clip(clean(_text_of(error)), _MAX_MESSAGE)
    if isinstance(error, Reject):
        return Failure("rejected", "tool", text or "The tool refused.", harmless=True)
    if isinstance(error, Retry):
        message = text or "The tool is not available."
        return Failure(
            "unavailable", "tool", message, fault=True, harmless=True, retry_after=error.after
        )
    if isinstance(error, Restart):
        return Failure("restart", "tool", text or "Earlier reads are stale.", harmless=True)

    trace = clip(clean("".join(traceback.format_exception(error))), _MAX_TRACE)
    if "Traceback (most recent call last)" in text:
        text = first_line(text.partition("Traceback")[0])
    message = without_addresses(f"{type(error).__name__}: {text}".removesuffix(": "))
    if fault := fault_in(error, own):
        code, stage, after = fault
        return Failure(code, stage, message, fault=True, trace=trace, retry_after=after)
    return Failure("tool_error", "tool", message, trace=trace)


def _text_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return ""
