"""A reply as far as it has arrived, in whatever wire format."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from typing import ClassVar

import msgspec

from heeler.actors.errors import ModelError
from heeler.actors.model import Message, Reply, Request, ToolCall, Usage
from heeler.actors.text import clean
from heeler.actors.values import check_depth, to_json
from heeler.models.native import Kind, Origin, Part

Stream = Callable[[bytes, Callable[[bytes], bool]], Awaitable[None]]
"""Sends a body, and passes on the data of each event for as long as it is told that more is due."""

MAX_CALLS = 1024
MAX_PARTS = 8192
_MAX_TOKENS = 2**40
_LONGEST_REASON = 64
_OVERFLOW = ("model_context_window_exceeded", "context_length_exceeded", "model_length")
_LENGTH = ("max_tokens", "max_output_tokens")


def decode_event[T](decoder: msgspec.json.Decoder[T], data: bytes) -> T:
    try:
        return decoder.decode(data)
    except (ValueError, RecursionError) as error:
        raise garbled(str(error)) from None


def garbled(why: str) -> ModelError:
    return ModelError("bad_reply", f"The stream is garbled: {why}", retryable=True)


def usage_of(sent: int | None, received: int | None, cached: int | None) -> Usage:
    """A count that cannot be true is taken as missing: budgets and metrics add these up."""
    return Usage(*[n if n and 0 < n < _MAX_TOKENS else 0 for n in (sent, received, cached)])


class DraftPart(Part):
    id: str = ""
    name: str = ""
    pieces: list[str] = msgspec.field(default_factory=list)
    """Of a call's arguments, or of whatever else arrives in pieces, except the answer's text."""


class Draft(ABC):
    WHOLE: ClassVar[tuple[str, ...]]
    """The stop reasons of a whole reply. Any other cuts it short."""

    def __init__(self, request: Request) -> None:
        self.parts: list[DraftPart] = []
        self.calls: list[DraftPart] = []
        self.stop: str | None = None
        self.early_stop: str | None = None
        """One that more of a call came after. It counts only if the stream then ends properly."""
        self.refused = False
        self.usage = Usage()
        self._text: list[str] = []
        self._on_text = request.on_text
        self._turn = len(request.messages)

    @abstractmethod
    def add(self, data: bytes) -> bool:
        """Take in one event. Returns whether more is to come."""

    def finish(self) -> None:  # noqa: B027
        """Complete the parts, once a stream has ended."""

    async def read(self, stream: Stream, body: bytes) -> None:
        """Returns once the server has said why it stopped. Raises `ModelError` otherwise."""
        self.stop = None
        try:
            await stream(body, self._on_event)
        except ModelError:
            if self.stop is None:  # else only the token counts are missing
                raise
        if self.stop is None:
            why = "The stream closed before the reply was complete."
            raise ModelError("incomplete_reply", why, retryable=True)
        if self.stop in _OVERFLOW:
            raise ModelError("context_overflow", "The context window filled up during the reply.")
        try:
            self.finish()
            for part in self.parts:
                if part.fields:  # they have to be stored, and sent back
                    check_depth(to_json(part.fields).decode())
        except (ValueError, RecursionError) as error:
            raise garbled(str(error)) from None

    def begin(self, kind: Kind) -> DraftPart:
        if len(self.parts) == MAX_PARTS:
            raise ModelError("bad_reply", f"The reply has more than {MAX_PARTS} parts.")
        part = DraftPart(kind)
        self.parts.append(part)
        if kind == "call":
            if len(self.calls) == MAX_CALLS:
                raise ModelError("bad_reply", f"The reply has more than {MAX_CALLS} calls.")
            self.calls.append(part)
        return part

    def say(self, part: DraftPart, text: str | None) -> None:
        """The only way into the answer, so that listeners hear exactly what it holds."""
        if text:
            text = clean(text)
            part.size += len(text)
            self._text.append(text)
            self._on_text(text)

    def reply(self, origin: Origin | None = None, *, reasoning: str | None = None) -> Reply:
        calls: dict[str, ToolCall] = {}
        for n, call in enumerate(self.calls):
            # Each result must name its own call, and some servers omit or repeat ids.
            call_id = call.id if call.id and call.id not in calls else f"call_{self._turn}_{n}"
            while call_id in calls:
                call_id += "_"
            calls[call_id] = ToolCall(call_id, call.name, "".join(call.pieces))
        cut_short = self._cut_short()
        text = "".join(self._text)
        native = origin.pack(self._parts_to_keep(cut_short), text) if origin else None
        message = Message("assistant", text, tuple(calls.values()), None, reasoning, native)
        return Reply(message, cut_short, self.usage)

    def _on_event(self, data: bytes) -> bool:
        data = data.strip()
        if data == b"[DONE]":
            self.stop = self.stop or self.early_stop
            return False
        return not data or self.add(data)

    def _cut_short(self) -> str | None:
        if self.refused:
            return "refusal"
        if self.stop is None or self.stop in self.WHOLE:
            return None
        return "length" if self.stop in _LENGTH else clean(self.stop[:_LONGEST_REASON])

    def _parts_to_keep(self, cut_short: str | None) -> list[Part]:
        parts = [
            Part(part.kind, part.fields, part.size)
            for part in self.parts
            if part.kind == "call" or (part.size if part.kind == "text" else part.fields)
        ]
        # Providers refuse reasoning that leads to nothing, and parts that were cut in half.
        unfit_to_end = ("reasoning", "other") if cut_short else ("reasoning",)
        while parts and parts[-1].kind in unfit_to_end:
            parts.pop()
        return parts
