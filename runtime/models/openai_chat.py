"""The Chat Completions API: OpenAI, llama.cpp, vLLM, Ollama and most other servers."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from heeler.actors.model import Message, Reply, Request, Usage
from heeler.models.client import OPENAI, Client
from heeler.models.draft import Draft, DraftPart, Stream, decode_event
from heeler.models.failures import ErrorEvent
from heeler.models.mending import mend

_CALL_ID = re.compile(r"[!-~]{1,40}")


class OpenAIChat(Client):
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
        base_url: str = OPENAI.base_url,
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
        self._is_openai = OPENAI.owns(base_url)
        settings = {
            "temperature": temperature,
            "top_p": top_p,
            # OpenAI has renamed this, and other servers have not all followed.
            "max_completion_tokens" if self._is_openai else "max_tokens": max_tokens,
            "seed": seed,
            "stop": stop,
            "stream_options": {"include_usage": True},
        }
        super().__init__(
            name,
            provider=OPENAI,
            base_url=base_url,
            path="/chat/completions",
            api_key=api_key,
            settings={**settings, **(extra_body or {})},
            headers=headers or {},
            connect_timeout=connect_timeout,
            read_timeout=read_timeout,
        )

    async def _respond(self, stream: Stream, request: Request) -> Reply:
        draft = _ChatDraft(request)
        await draft.read(stream, self._encode(request))
        return draft.reply(reasoning="".join(draft.reasoning) or None)

    def _encode(self, request: Request) -> dict[str, Any]:
        tools = [{"type": "function", "function": spec} for spec in request.tools]
        body = self._body(request, tools, no_calls="none")
        system = (
            [{"role": "system", "content": request.instructions}] if request.instructions else []
        )
        body["messages"] = [*system, *map(self._encode_message, mend(request.messages, _CALL_ID))]
        return body

    def _encode_message(self, message: Message) -> dict[str, Any]:
        encoded: dict[str, Any] = {"role": message.role, "content": message.content}
        if message.role == "tool":
            encoded["tool_call_id"] = message.tool_call_id
        elif message.role == "assistant":
            if message.tool_calls:
                encoded["tool_calls"] = [
                    {
                        "id": call.id,
                        "type": "function",
                        "function": {"name": call.name, "arguments": call.arguments},
                    }
                    for call in message.tool_calls
                ]
            # OpenAI has no such field, so there it can only be another server's.
            if message.reasoning is not None and not self._is_openai:
                encoded["reasoning_content"] = message.reasoning
        return encoded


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


class _ChatDraft(Draft):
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
            cached = usage.prompt_tokens_details and usage.prompt_tokens_details.cached_tokens
            self.usage = Usage(usage.prompt_tokens or 0, usage.completion_tokens or 0, cached or 0)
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
        for part in delta.tool_calls or ():
            call, function = self._by_index.get(part.index), part.function or _Function()
            # Some servers number every call 0, or not at all. A new id and name start a new one.
            if call is None or (function.name and call.id and part.id not in (None, "", call.id)):
                call = self._by_index[part.index] = self.begin("call")
            call.id = call.id or part.id or ""
            call.name = call.name or function.name or ""
            call.pieces.append(function.arguments or "")
