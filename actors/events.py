"""The events of a task's log. Their names and fields are part of the journal's format."""

from collections.abc import Iterable
from typing import Any

import msgspec

from heeler.actors.model import Message, Usage
from heeler.actors.records import CallError, CallRecord, Residue, Result, Status, Stop


class Event(msgspec.Struct, frozen=True, kw_only=True, tag_field="kind", gc=False):
    """The log fills in these three fields."""

    seq: int = 0
    """1, 2, 3, ... in each task, without gaps."""
    at: float = 0.0
    """Unix time."""
    version: int = 0

    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)


class TaskSubmitted(Event, frozen=True, tag="task_submitted"):
    agent: str
    prompt: str
    history: tuple[Message, ...]
    user: str | None
    limits: dict[str, Any]


class ModelStarted(Event, frozen=True, tag="model_started"):
    step: int
    attempt: int
    window_ms: float
    last: bool
    """The model is asked for a conclusion, and may call no tools."""


class ModelReplied(Event, frozen=True, tag="model_replied"):
    step: int
    message: Message
    cut_short: str | None
    usage: Usage
    elapsed_ms: float


class ModelFailed(Event, frozen=True, tag="model_failed"):
    step: int
    code: str
    message: str
    elapsed_ms: float
    retry_in: float | None


class CallStarted(Event, frozen=True, tag="call_started"):
    """One try. For a call that changes things, this is on disk before the tool runs."""

    call_id: str
    tool: str
    key: str
    args: dict[str, Any]
    attempt: int
    window_ms: float


class CallProgress(Event, frozen=True, tag="call_progress"):
    call_id: str
    message: str


class CallRetrying(Event, frozen=True, tag="call_retrying"):
    call_id: str
    error: CallError
    retry_in: float


class CallEnded(Event, frozen=True, tag="call_ended"):
    record: CallRecord
    shown: str
    """The result as the model reads it."""


class LoopBlocked(Event, frozen=True, tag="loop_blocked"):
    tool: str
    where: str
    blocked_ms: float


class TaskEnded(Event, frozen=True, tag="task_ended"):
    status: Status
    output: str | None
    stop: Stop
    residue: list[Residue]
    usage: Usage


class TaskLate(Event, frozen=True, tag="task_late"):
    """The only event that can follow `task_ended`: a write cannot tell of its own delay."""

    late_ms: float
    cause: str


decode_events = msgspec.json.Decoder(
    TaskSubmitted
    | ModelStarted
    | ModelReplied
    | ModelFailed
    | CallStarted
    | CallProgress
    | CallRetrying
    | CallEnded
    | LoopBlocked
    | TaskEnded
    | TaskLate
).decode_lines


def result_of(task_id: str, events: Iterable[Event]) -> Result | None:
    """The result that a log amounts to, or None if the task has not ended."""
    calls, result = [], None
    for event in events:
        if isinstance(event, CallEnded):
            calls.append(event.record)
        elif isinstance(event, TaskEnded):
            calls.sort(key=lambda call: call.number)
            result = Result(
                task_id, event.status, event.output, event.stop, calls, event.residue, event.usage
            )
        elif isinstance(event, TaskLate) and result is not None:
            result = with_lateness(result, event)
    return result


def with_lateness(result: Result, late: TaskLate) -> Result:
    stop = msgspec.structs.replace(result.stop, late_ms=late.late_ms, late_cause=late.cause)
    return msgspec.structs.replace(result, stop=stop)
