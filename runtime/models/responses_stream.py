"""Puts a reply together from the events of OpenAI's Responses API."""

from typing import Any

import msgspec

from heeler.actors.model import Request
from heeler.models.draft import Draft, DraftPart, decode_event, garbled, usage_of
from heeler.models.failures import ErrorEvent
from heeler.models.native import Kind

_KINDS: dict[str, Kind] = {"message": "text", "function_call": "call", "reasoning": "reasoning"}


class _Content(msgspec.Struct):
    text: str | None = None
    refusal: str | None = None


class _Item(msgspec.Struct):
    type: str
    id: str | None = None
    call_id: str | None = None


class _Call(msgspec.Struct):
    call_id: str | None = None
    name: str | None = None
    arguments: str | None = None


class _Said(msgspec.Struct):
    content: list[_Content] | None = None
    phase: str | None = None


class _InputDetails(msgspec.Struct):
    cached_tokens: int | None = None


class _Usage(msgspec.Struct):
    input_tokens: int | None = None
    output_tokens: int | None = None
    input_tokens_details: _InputDetails | None = None


class _Incomplete(msgspec.Struct):
    reason: str | None = None


class _Response(msgspec.Struct):
    status: str | None = None
    output: list[msgspec.Raw] | None = None
    usage: _Usage | None = None
    incomplete_details: _Incomplete | None = None
    error: Any = None


class _Event(msgspec.Struct):
    type: str = ""
    output_index: int | None = None
    item_id: str | None = None
    delta: Any = None
    item: msgspec.Raw = msgspec.field(default_factory=msgspec.Raw)
    response: _Response | None = None
    error: Any = None


_EVENTS = msgspec.json.Decoder(_Event)
_ITEMS = msgspec.json.Decoder(_Item)
_CALLS = msgspec.json.Decoder(_Call)
_SAID = msgspec.json.Decoder(_Said)
_OBJECTS = msgspec.json.Decoder(dict[str, Any])


class ResponsesDraft(Draft):
    WHOLE = ("completed",)

    def __init__(self, request: Request, max_tokens: int | None) -> None:
        super().__init__(request)
        self._max_tokens = max_tokens
        self._by_key: dict[int | str | None, DraftPart] = {}

    def add(self, data: bytes) -> bool:
        event = decode_event(_EVENTS, data)
        match event.type:
            case "response.output_text.delta" | "response.refusal.delta":
                if not isinstance(event.delta, str):
                    raise garbled("a text delta holds no text")
                self.say(self._part("text", event.output_index, event.item_id), event.delta)
                self.refused = self.refused or event.type == "response.refusal.delta"
            case "response.output_item.added":
                self._add_item(event.output_index, bytes(event.item), done=False)
            case "response.output_item.done":
                self._add_item(event.output_index, bytes(event.item), done=True)
            case "response.completed" | "response.incomplete" | "response.failed":
                self._end(event.type.removeprefix("response."), event.response or _Response())
                return False
            case _ if event.error or event.type == "error":
                raise ErrorEvent(event.error or decode_event(_OBJECTS, data))
        return True

    def _part(self, kind: Kind, index: int | None, item_id: str | None) -> DraftPart:
        key = item_id if index is None else index  # llama.cpp gives no index
        part = self._by_key.get(key)
        if part is None or part.kind != kind:
            part = self._by_key[key] = self.begin(kind)
        return part

    def _add_item(self, index: int | None, data: bytes, *, done: bool) -> None:
        item = decode_event(_ITEMS, data)
        part = self._part(_KINDS.get(item.type, "other"), index, item.id or item.call_id)
        if part.kind == "call":
            call = decode_event(_CALLS, data)
            part.id, part.name = call.call_id or "", call.name or ""
            part.pieces = [call.arguments or ""] if done else []
            part.fields = {"id": item.id} if item.id else {}
        elif done and part.kind == "text":
            said = decode_event(_SAID, data)
            contents = said.content or ()
            self.say(part, "".join(it.text or it.refusal or "" for it in contents)[part.size :])
            self.refused = self.refused or any(it.refusal for it in contents)
            part.fields = {"id": item.id, "status": "completed"} if item.id else {}
            if said.phase:
                part.fields["phase"] = said.phase
        elif done:
            fields = decode_event(_OBJECTS, data)
            # Reasoning that is only an id refers to a stored copy, and there is none.
            if part.kind == "other" or fields.get("encrypted_content") or fields.get("content"):
                part.fields = fields

    def _end(self, how: str, response: _Response) -> None:
        if how == "failed" or response.error:
            raise ErrorEvent(response.error or "The response failed.")
        if not self.parts:
            for index, item in enumerate(response.output or ()):
                self._add_item(index, bytes(item), done=True)
        if usage := response.usage:
            cached = usage.input_tokens_details.cached_tokens if usage.input_tokens_details else 0
            self.usage = usage_of(usage.input_tokens, usage.output_tokens, cached)
        if not any(part.fields for part in self.parts if part.kind in ("reasoning", "other")):
            for part in self.parts:  # ids only tie a part to the reasoning before it
                part.fields.pop("id", None)
                part.fields.pop("status", None)
        reason = response.incomplete_details and response.incomplete_details.reason
        stop = reason or response.status or how
        if stop == "completed":
            # llama.cpp says this even of a reply that it cut off.
            if self._max_tokens and self.usage.output_tokens >= self._max_tokens:
                stop = "max_output_tokens"
            elif not all(call.pieces for call in self.calls):
                raise garbled("a call began, and never ended")
        self.stop = stop
