"""The Chat Completions API: OpenAI, llama.cpp, vLLM, Ollama and most other servers."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from heeler.actors.model import Message, Reply, Request
from heeler.models.chat_stream import ChatDraft
from heeler.models.client import OPENAI, Client
from heeler.models.draft import Stream
from heeler.models.transcript import Transcript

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

    def _begin(self, request: Request) -> Transcript:
        tools = [{"type": "function", "function": spec} for spec in request.tools]
        body = self._body(request, tools, no_calls="none")
        system = [{"role": "system", "content": request.instructions}]
        opening = system if request.instructions else []
        return Transcript(body, "messages", self._encode, opening=opening, valid_id=_CALL_ID)

    async def _ask(self, stream: Stream, request: Request, transcript: Transcript) -> Reply:
        draft = ChatDraft(request)
        await draft.read(stream, transcript.body())
        return draft.reply(reasoning="".join(draft.reasoning) or None)

    def _encode(self, messages: list[Message]) -> list[dict[str, Any]]:
        return list(map(self._encode_message, messages))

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
