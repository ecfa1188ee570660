"""What metrics, traces and logs have in common: making sense of one task's events."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, get_type_hints

import msgspec

from heeler.actors import events
from heeler.actors.observers import Follower
from heeler.actors.records import CallError
from heeler.actors.text import clip
from heeler.actors.values import to_json

UNKNOWN_TOOL = "(unknown)"
MAX_CONTENT = 10_000
"""Characters of one prompt, result or event, where content is asked for."""

MODEL_TIMEOUTS = {
    "timeout": "model",
    "step_timeout": "step",
    "task_timeout": "task",
    "connect_timeout": "connect",
    "read_timeout": "read",
}
"""The layer that each of these codes stands for."""
_STATUS = {"timeout": "timed_out", "cancelled": "cancelled", "circuit_open": "refused"}


def status_of(code: str) -> str:
    """Of a try that failed. Codes are not bounded, since a model's client may make up its own."""
    return "timed_out" if code in MODEL_TIMEOUTS else _STATUS.get(code, "failed")


def tool_of(ended: events.CallEnded, submitted: events.TaskSubmitted) -> str:
    """A name that the model has made up is content, and has no bound."""
    record = ended.record
    real = record.attempts or ended.serves or submitted.is_call or record.tool in submitted.tools
    return record.tool if real else UNKNOWN_TOOL


def as_text(content: object) -> str:
    return clip(content if isinstance(content, str) else to_json(content).decode(), MAX_CONTENT)


class FailedTry(msgspec.Struct, frozen=True, gc=False):
    started: events.CallStarted
    failed: events.TryFailed
    message: str


class TryFollower(Follower):
    """Gives each event to the `on_` method that takes its type, and tells how each try ended."""

    _handlers: ClassVar[dict[type, Callable[[Any, Any], None]]]

    def __init_subclass__(cls) -> None:
        methods = (getattr(cls, name) for name in dir(cls) if name.startswith("on_"))
        cls._handlers = {get_type_hints(method)["event"]: method for method in methods}

    def __init__(self) -> None:
        self._tries: dict[str, events.CallStarted] = {}
        self._failures: dict[str, events.TryFailed] = {}
        """Held back until the call's next event, which may have the message."""

    def see(self, event: events.Event) -> None:
        if (handler := self._handlers.get(type(event))) is not None:
            handler(self, event)

    def close(self) -> None:
        for call_id in list(self._failures):
            self._explain(call_id, None)

    @abstractmethod
    def try_failed(self, this: FailedTry) -> None: ...

    @abstractmethod
    def call_ended(self, ended: events.CallEnded, succeeded: events.CallStarted | None) -> None:
        """`succeeded` is the try that gave the result, if one did."""

    def on_call_started(self, event: events.CallStarted) -> None:
        if self._failures:
            self._explain(event.call_id, None)
        self._tries[event.call_id] = event

    def on_try_failed(self, event: events.TryFailed) -> None:
        self._failures[event.call_id] = event

    def on_call_retrying(self, event: events.CallRetrying) -> None:
        self._explain(event.call_id, event.error)

    def on_call_ended(self, event: events.CallEnded) -> None:
        if self._failures:
            self._explain(event.record.call_id, event.record.error)
        self.call_ended(event, self._tries.pop(event.record.call_id, None))

    def _explain(self, call_id: str, error: CallError | None) -> None:
        if (failed := self._failures.pop(call_id, None)) is None:
            return
        message = error.message if error is not None and error.code == failed.code else ""
        self.try_failed(FailedTry(self._tries.pop(call_id), failed, message))
