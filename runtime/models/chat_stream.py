"""Puts a reply together from the chunks of the Chat Completions API."""

from typing import Any

import msgspec

from heeler.actors.model import Request
from heeler.models.draft import Draft, DraftPart, decode_event, usage_of
from heeler.models.failures import ErrorEvent


class _Function(msgspec.Struct):
    name: str | None = None
    arguments: str | None = None


class _CallDelta(msgspec.Struct):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None


class _Delta(msgspec.Struct):
    content: str | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[_CallDelta] | None = None


class _Choice(msgspec.Struct):
    delta: _Delta | None = None
    finish_reason: str | None = None


class _PromptDetails(msgspec.Struct):
    cached_tokens: int | None = None


class _Usage(msgspec.Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: _PromptDetails | None = None


class _Chunk(msgspec.Struct):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    error: Any = None


_CHUNKS = msgspec.json.Decoder(_Chunk)


class ChatDraft(Draft):
    WHOLE = ("stop", "tool_calls", "function_call", "eos", "end_turn")

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self.reasoning: list[str] = []
        self._answer = self.begin("text")
        self._by_index: dict[int | None, DraftPart] = {}

    def add(self, data: bytes) -> bool:
        chunk = decode_event(_CHUNKS, data)
        if chunk.error:
            raise ErrorEvent(chunk.error)
        if usage := chunk.usage:
            cached = usage.prompt_tokens_details.cached_tokens if usage.prompt_tokens_details else 0
            self.usage = usage_of(usage.prompt_tokens, usage.completion_tokens, cached)
        if chunk.choices:
            if delta := chunk.choices[0].delta:
                self._add_delta(delta)
            self.stop = chunk.choices[0].finish_reason or self.stop
        return True

    def _add_delta(self, delta: _Delta) -> None:
        self.say(self._answer, delta.content)
        if delta.refusal:
            self.say(self._answer, delta.refusal)
            self.refused = True
        if delta.reasoning_content:
            self.reasoning.append(delta.reasoning_content)
        if delta.tool_calls and self.stop:
            self.stop, self.early_stop = None, self.stop
        for part in delta.tool_calls or ():
            call, function = self._by_index.get(part.index), part.function or _Function()
            # Some servers number every call 0, or not at all. A new id and name start a new one.
            if call is None or (function.name and call.id and part.id not in (None, "", call.id)):
                call = self._by_index[part.index] = self.begin("call")
            call.id = call.id or part.id or ""
            call.name = call.name or function.name or ""
            call.pieces.append(function.arguments or "")
