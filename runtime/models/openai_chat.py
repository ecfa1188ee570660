"""The Chat Completions API: OpenAI, llama.cpp, vLLM, Ollama and most other servers."""

import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any

import msgspec

from heeler.actors.errors import ModelError
from heeler.actors.model import Message, Reply, Request, Respond, ToolCall, Usage
from heeler.actors.text import clean, clip
from heeler.actors.values import to_json
from heeler.models.endpoint import Endpoint

_OPENAI = "https://api.openai.com/v1"
_MAX_CALLS = 1024
_WHOLE = ("stop", "tool_calls", "function_call", "eos", "end_turn")


class OpenAIChat:
    """A model behind `POST {base_url}/chat/completions`, streamed.

    Args:
        api_key: For OpenAI's own server, `OPENAI_API_KEY` by default. That variable is never sent
            to another `base_url`.
        extra_body: Further fields for every request.
        connect_timeout: Seconds to connect.
        read_timeout: Seconds of silence from the server. `Limits.model` bounds the whole call.
    """

    def __init__(
        self,
        name: str,
        *,
        base_url: str = _OPENAI,
        api_key: str | None = None,
        temperature: float | None = None,
        top_p: float | None = None,
        max_tokens: int | None = None,
        seed: int | None = None,
        stop: Sequence[str] | None = None,
        extra_body: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        connect_timeout: float = 5.0,
        read_timeout: float = 120.0,
    ) -> None:
        self.name = name
        is_openai = base_url.rstrip("/") == _OPENAI
        key = (api_key or (os.environ.get("OPENAI_API_KEY", "") if is_openai else "")).strip()
        self._lacks_key = is_openai and not key and not headers
        self._endpoint = Endpoint(
            base_url,
            "/chat/completions",
            headers={**({"Authorization": f"Bearer {key}"} if key else {}), **(headers or {})},
            connect_timeout=connect_timeout,
            read_timeout=read_timeout,
        )
        settings = {
            "model": name,
            "temperature": temperature,
            "top_p": top_p,
            # OpenAI has renamed this, and other servers have not all followed.
            "max_completion_tokens" if is_openai else "max_tokens": max_tokens,
            "seed": seed,
            "stop": stop,
            "stream": True,
            "stream_options": {"include_usage": True},
            **(extra_body or {}),
        }
        self._settings = {field: value for field, value in settings.items() if value is not None}

    def __repr__(self) -> str:
        return f"OpenAIChat({self.name!r}, host={self._endpoint.host!r})"

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Respond]:
        # Not at the top: workers import the user's module, and have no use for aiohttp.
        from heeler.models.transport import Transport

        if self._lacks_key:
            raise ValueError(
                f"{self!r} has no key. Set OPENAI_API_KEY, or pass api_key= or another base_url=."
            )
        async with Transport.open(self._endpoint) as transport:

            async def respond(request: Request) -> Reply:
                draft = _Draft()
                try:
                    await transport.stream(self._encode(request), draft.add)
                except ModelError:
                    if draft.finish_reason is None:  # else only the token counts are missing
                        raise
                return draft.finish(len(request.messages))

            yield respond

    def _encode(self, request: Request) -> bytes:
        system = (
            [{"role": "system", "content": request.instructions}] if request.instructions else []
        )
        body = {**self._settings, "messages": [*system, *map(_encode_message, request.messages)]}
        if request.tools:
            body["tools"] = [{"type": "function", "function": spec} for spec in request.tools]
            if not request.may_call_tools:
                body["tool_choice"] = "none"
        return to_json(body)


def _encode_message(message: Message) -> dict[str, Any]:
    encoded: dict[str, Any] = {"role": message.role, "content": message.content}
    if message.tool_calls:
        encoded["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": _sendable(call.arguments)},
            }
            for call in message.tool_calls
        ]
    if message.tool_call_id is not None:
        encoded["tool_call_id"] = message.tool_call_id
    if message.reasoning is not None:
        encoded["reasoning_content"] = message.reasoning
    return encoded


_check_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def _sendable(arguments: str) -> str:
    """Servers parse earlier calls, and refuse the whole request if the model botched one."""
    try:
        _check_object(arguments)
    except (ValueError, RecursionError):
        return "{}"
    return arguments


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


class _Usage(msgspec.Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class _Chunk(msgspec.Struct):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    error: Any = None


_decode_chunk = msgspec.json.Decoder(_Chunk).decode


class _DraftCall(msgspec.Struct):
    id: str = ""
    name: str = ""
    arguments: list[str] = []


class _Draft:
    """A reply, as far as it has arrived."""

    def __init__(self) -> None:
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._calls: list[_DraftCall] = []
        self._by_index: dict[int | None, _DraftCall] = {}
        self.finish_reason: str | None = None
        self._refused = False
        self._usage = Usage()

    def add(self, data: bytes) -> bool:
        """Returns whether more is to come."""
        if data.strip() == b"[DONE]":
            return False
        try:
            chunk = _decode_chunk(data or b"{}")
        except (ValueError, RecursionError) as error:
            message = f"The stream holds something other than a chunk: {error}"
            raise ModelError("bad_reply", message, retryable=True) from None
        if error_report := chunk.error:
            said = error_report.get("message") if isinstance(error_report, dict) else None
            message = f"The stream ended in an error: {clip(str(said or error_report), 500)}"
            raise ModelError("server_error", message, retryable=True)
        if chunk.usage:
            self._usage = Usage(chunk.usage.prompt_tokens or 0, chunk.usage.completion_tokens or 0)
        if chunk.choices:
            self.finish_reason = chunk.choices[0].finish_reason or self.finish_reason
            if delta := chunk.choices[0].delta:
                self._add_delta(delta)
        return True

    def finish(self, turn: int) -> Reply:
        if self.finish_reason is None:
            why = "The stream closed before the reply was complete."
            raise ModelError("incomplete_reply", why, retryable=True)
        calls: dict[str, ToolCall] = {}
        for n, call in enumerate(self._calls):
            # Each result must name its own call, and some servers omit or repeat ids.
            call_id = call.id if call.id and call.id not in calls else f"call_{turn}_{n}"
            calls[call_id] = ToolCall(call_id, call.name, "".join(call.arguments))
        text, reasoning = clean("".join(self._text)), "".join(self._reasoning) or None
        cut_short = (
            "refusal"
            if self._refused
            else None
            if self.finish_reason in _WHOLE
            else self.finish_reason
        )
        message = Message("assistant", text, tuple(calls.values()), None, reasoning)
        return Reply(message, cut_short, self._usage)

    def _add_delta(self, delta: _Delta) -> None:
        if text := delta.content or delta.refusal:
            self._text.append(text)
            self._refused = self._refused or bool(delta.refusal)
        if delta.reasoning_content:
            self._reasoning.append(delta.reasoning_content)
        for part in delta.tool_calls or ():
            call, function = self._by_index.get(part.index), part.function or _Function()
            # Some servers number every call 0, or not at all. A new id and name start a new one.
            if call is None or (function.name and call.id and part.id not in (None, "", call.id)):
                if len(self._calls) == _MAX_CALLS:
                    raise ModelError("bad_reply", f"The reply has more than {_MAX_CALLS} calls.")
                call = self._by_index[part.index] = _DraftCall()
                self._calls.append(call)
            call.id = call.id or part.id or ""
            call.name = call.name or function.name or ""
            call.arguments.append(function.arguments or "")
