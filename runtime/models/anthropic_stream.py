"""Puts a reply together from the events of Anthropic's Messages API."""

from typing import Any

import msgspec

from heeler.actors.model import Request
from heeler.actors.values import to_json
from heeler.models.draft import Draft, DraftPart, decode_event, garbled, usage_of
from heeler.models.failures import ErrorEvent
from heeler.models.mending import decode_object
from heeler.models.native import Kind

_KINDS: dict[str, Kind] = {
    "text": "text",
    "tool_use": "call",
    "thinking": "reasoning",
    "redacted_thinking": "reasoning",
}
_TEXTS = ("id", "name", "text", "thinking")


class _Usage(msgspec.Struct):
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    cache_read_input_tokens: int | None = None


class _Message(msgspec.Struct):
    usage: _Usage | None = None


class _Delta(msgspec.Struct):
    text: str | None = None
    partial_json: str | None = None
    thinking: str | None = None
    signature: str | None = None
    citation: Any = None
    stop_reason: str | None = None


class _Event(msgspec.Struct):
    type: str = ""
    index: int = 0
    message: _Message | str | None = None
    content_block: dict[str, Any] | None = None
    delta: _Delta | None = None
    usage: _Usage | None = None
    error: Any = None


_EVENTS = msgspec.json.Decoder(_Event)


class MessagesDraft(Draft):
    """It can be read into again, to continue a reply that was paused."""

    WHOLE = ("end_turn", "tool_use", "stop_sequence")

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._open: dict[int, DraftPart] = {}
        self._counted = _Usage()

    def finish(self) -> None:
        while self._open:
            self._close(self._open.popitem()[1])
        counted, self._counted = self._counted, _Usage()
        cached = counted.cache_read_input_tokens or 0
        fresh = (counted.input_tokens or 0) + (counted.cache_creation_input_tokens or 0)
        self.usage += usage_of(fresh + cached, counted.output_tokens, cached)

    def add(self, data: bytes) -> bool:
        event = decode_event(_EVENTS, data)
        match event.type:
            case "content_block_delta" if event.delta:
                if (part := self._open.get(event.index)) is None:
                    raise garbled(f"block {event.index} is not open")
                self._add_delta(part, event.delta)
            case "content_block_start" if event.content_block:
                if event.index in self._open:
                    self._close(self._open[event.index])
                self._open[event.index] = self._start(event.content_block)
            case "message_start" if isinstance(event.message, _Message):
                self._count(event.message.usage)
            case "message_delta":
                self._count(event.usage)
                self.stop = (event.delta and event.delta.stop_reason) or self.stop
            case "message_stop":
                return False
            case _ if event.error or event.type == "error":
                raise ErrorEvent(event.error or event.message)
        return True

    def _count(self, usage: _Usage | None) -> None:
        """Counts are totals so far, and a later event may leave some out."""
        if usage:
            for field, count in msgspec.structs.asdict(usage).items():
                if count is not None:
                    setattr(self._counted, field, count)

    def _start(self, block: dict[str, Any]) -> DraftPart:
        if not isinstance(name := block.get("type"), str):
            raise garbled("a block has no type")
        if name in _KINDS and not all(isinstance(block.get(it), str | None) for it in _TEXTS):
            raise garbled(f"a {name} block has no text where it should")
        part = self.begin(_KINDS.get(name, "other"))
        if part.kind == "text":
            self.say(part, block.get("text"))
        elif part.kind == "call":
            part.id, part.name = block.get("id") or "", block.get("name") or ""
            part.fields = {"input": block.get("input") or {}}
            if (caller := block.get("caller")) and caller != {"type": "direct"}:
                part.fields["caller"] = caller
        else:
            part.fields = block
        return part

    def _add_delta(self, part: DraftPart, delta: _Delta) -> None:
        if part.kind == "text":
            self.say(part, delta.text)
            if delta.citation:
                part.fields.setdefault("citations", []).append(delta.citation)
        elif piece := delta.partial_json or delta.thinking:
            part.pieces.append(piece)
        elif delta.signature:
            part.fields["signature"] = delta.signature

    def _close(self, part: DraftPart) -> None:
        if part.kind == "call":
            at_start = part.fields.pop("input")  # all there is, if the tool takes no arguments
            part.pieces = part.pieces or [to_json(at_start).decode()]
        elif part.pieces and part.kind == "reasoning":
            part.fields["thinking"] = (part.fields.get("thinking") or "") + "".join(part.pieces)
        elif part.pieces:
            try:
                part.fields["input"] = decode_object("".join(part.pieces))
            except ValueError, RecursionError:
                pass  # cut off, and the stop reason says so
