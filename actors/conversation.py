"""What the model has been told and has said. It only grows, or is cut back to a prefix. Pure."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from heeler.actors.events import (
    AttemptStarted,
    CallEnded,
    ModelReplied,
    ModelStarted,
    TaskSubmitted,
)
from heeler.actors.model import Message, ToolCall
from heeler.actors.records import CallRecord

NOTHING: Mapping[Any, Any] = frozendict()
"""For a mapping that is replaced and never changed, so that tasks can share an empty one."""


class Snapshot(msgspec.Struct, frozen=True, gc=False):
    """The conversation as it stood before a model call."""

    step: int
    """How many steps had finished."""
    messages: int
    calls: int
    """The number of the last call whose result it holds."""
    values: Mapping[str, str]
    """`ctx.state`."""


class Failures(msgspec.Struct, frozen=True, gc=False):
    """The failures of one tool that the model has been told of."""

    calls: int
    tries: int
    elapsed_ms: float
    message: str


class Exchange(msgspec.Struct, frozen=True, gc=False):
    """The model's latest reply and what has come of it, until the model is asked again."""

    reply: ModelReplied | None
    first_number: int
    asked: Mapping[int, ToolCall]
    """The calls, by number."""
    results: dict[int, str] = {}
    reads: dict[str, CallRecord] = {}

    @property
    def cut_short(self) -> bool:
        return self.reply is not None and bool(self.reply.cut_short)


_BETWEEN_STEPS = Exchange(None, 0, NOTHING)


class Conversation:
    __slots__ = (
        "_last",
        "_opening",
        "_reads",
        "archive",
        "calls",
        "compacted",
        "concluding",
        "exchange",
        "failures",
        "messages",
        "note",
        "step",
    )

    def __init__(self, submitted: TaskSubmitted) -> None:
        self.messages = [*submitted.history, Message("user", submitted.prompt)]
        self.step = 0
        self.calls = 0
        """How many the model has asked for, in all attempts."""
        self.exchange = _BETWEEN_STEPS
        if submitted.is_call:
            self.calls = 1
            self.exchange = Exchange(None, 1, {1: ToolCall("", submitted.agent, submitted.prompt)})
        self.concluding = False
        self._reads: dict[str, CallRecord] = {}
        """The latest result for each digest of arguments and tool, in the finished steps."""
        self.failures: Mapping[str, Failures] = NOTHING
        self.note: str | None = None
        """What Heeler has added for the reply that is awaited."""
        self.compacted = False
        """The first message is a summary of `archive`."""
        self.archive: Sequence[Message] = ()
        self._opening = len(self.messages)
        """How many messages came before the first step."""
        self._last = self._first

    @property
    def _first(self) -> Snapshot:
        return Snapshot(0, self._opening, 0, NOTHING)

    def latest_read(self, tool: str, digest: str) -> CallRecord | None:
        return self.exchange.reads.get(digest + tool) or self._reads.get(digest + tool)

    def transcript(self) -> list[Message]:
        """The messages, and the results that the model has yet to be sent."""
        asked, results = self.exchange.asked.items(), self.exchange.results
        return self.messages + [Message("tool", results[n], (), it.id) for n, it in asked]

    def open_with(self, note: str) -> None:
        self.messages.insert(0, Message("user", note))
        self._opening = len(self.messages)
        self._last = self._first

    def start_from(self, summary: str, values: Mapping[str, str]) -> None:
        if self.exchange.reply is not None:
            self._finish_step(values)
        self.archive = [*self.archive, *self.messages[self.compacted :]]
        self.messages, self.compacted, self.note = [Message("user", summary)], True, None
        self._last, self.failures = Snapshot(self.step, 1, self.calls, values), NOTHING

    def note_request(self, event: ModelStarted, values: Mapping[str, str]) -> None:
        if self.exchange.reply is not None:
            self._finish_step(values)
        if event.note is not None:
            self.messages.append(Message("user", event.note))
            self.note = event.note
        self.concluding = event.last

    def _finish_step(self, values: Mapping[str, str]) -> None:
        messages, exchange = self.messages, self.exchange
        for number, asked in exchange.asked.items():
            messages.append(Message("tool", exchange.results[number], (), asked.id))
        self._reads |= exchange.reads
        self.exchange = _BETWEEN_STEPS
        self._last = Snapshot(self.step, len(messages), self.calls, values)

    def note_reply(self, event: ModelReplied) -> None:
        self.messages.append(event.message)
        asked = dict(enumerate(event.message.tool_calls, self.calls + 1))
        self.exchange = Exchange(event, self.calls + 1, asked)
        self.step, self.note, self.calls = event.step, None, self.calls + len(asked)

    def note_result(self, event: CallEnded) -> None:
        record, exchange = event.record, self.exchange
        if exchange is _BETWEEN_STEPS:
            if self.messages == [Message("user", "")]:  # how format 1 records a single call
                return
            raise LookupError("No call was asked for.")
        exchange.results[record.number] = event.shown
        if event.digest:
            exchange.reads[event.digest + record.tool] = record
        elif (error := record.error) and record.status != "degraded":
            so_far = self.failures.get(record.tool) or Failures(0, 0, 0.0, "")
            in_all = Failures(
                so_far.calls + 1,
                so_far.tries + error.attempt,
                so_far.elapsed_ms + error.elapsed_ms,
                error.message,
            )
            self.failures = {**self.failures, record.tool: in_all}

    def cut_back(self, event: AttemptStarted) -> Snapshot:
        kept = self._last = self._first if event.to_start else self._last
        if event.to_start and self.compacted:
            self.messages, self.archive, self.compacted = list(self.archive), (), False
        del self.messages[kept.messages :]
        if event.note is not None:
            self.messages.append(Message("user", event.note))
        self.step, self.exchange, self.failures = kept.step, _BETWEEN_STEPS, NOTHING
        self.concluding, self.note = False, None
        if event.to_start:
            self._reads = {}
        return kept
