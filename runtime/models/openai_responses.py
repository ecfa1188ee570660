"""OpenAI's Responses API, with nothing stored on the server."""

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import chain
from typing import Any

import msgspec

from heeler.actors.model import Message, Reply, Request, ToolCall
from heeler.models.client import OPENAI, Client
from heeler.models.draft import Stream
from heeler.models.native import Origin
from heeler.models.responses_stream import ResponsesDraft
from heeler.models.transcript import Transcript


class OpenAIResponses(Client):
    """A model behind `POST {base_url}/responses`, streamed.

    Args:
        api_key: For OpenAI's own server, `OPENAI_API_KEY` by default. That variable is never sent
            to another `base_url`.
        max_tokens: Includes reasoning.
        reasoning: As the API takes it, such as `{"effort": "low"}`.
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
        reasoning: Mapping[str, Any] | None = None,
        extra_body: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        connect_timeout: float = 5.0,
        read_timeout: float = 120.0,
    ) -> None:
        settings = {
            "temperature": temperature,
            "top_p": top_p,
            "max_output_tokens": max_tokens,
            "reasoning": reasoning,
            "store": False,
            "include": ["reasoning.encrypted_content"],
        }
        super().__init__(
            name,
            provider=OPENAI,
            base_url=base_url,
            path="/responses",
            api_key=api_key,
            settings={**settings, **(extra_body or {})},
            headers=headers or {},
            connect_timeout=connect_timeout,
            read_timeout=read_timeout,
        )

    def _begin(self, request: Request) -> Transcript:
        # In strict mode, which is the default here, no parameter can be optional.
        tools = [
            {"type": "function", **msgspec.structs.asdict(spec), "strict": False}
            for spec in request.tools
        ]
        body = self._body(request, tools, no_calls="none")
        if request.instructions:
            body["instructions"] = request.instructions
        origin = Origin("openai-responses", self._endpoint.host, self.name)
        return Transcript(body, "input", partial(_encode, origin, set()), origin=origin)

    async def _ask(self, stream: Stream, request: Request, transcript: Transcript) -> Reply:
        draft = ResponsesDraft(request, self._settings.get("max_output_tokens"))
        await draft.read(stream, transcript.body())
        return draft.reply(transcript.origin)


def _items(message: Message, origin: Origin) -> Iterator[dict[str, Any]]:
    if message.role == "user":
        yield {"type": "message", "role": "user", "content": message.content}
    elif message.role == "tool":
        call_id = message.tool_call_id
        yield {"type": "function_call_output", "call_id": call_id, "output": message.content}
    else:
        for fields, held in origin.unpack(message):
            if held is None:
                yield fields
            elif isinstance(held, ToolCall):
                call = {"call_id": held.id, "name": held.name, "arguments": held.arguments}
                yield {"type": "function_call", **fields, **call}
            elif held:
                # With an id it is an output item, and must have that shape.
                as_output = [{"type": "output_text", "text": held, "annotations": []}]
                content = as_output if "id" in fields else held
                yield {"type": "message", "role": "assistant", **fields, "content": content}


def _encode(origin: Origin, seen: set[str], messages: list[Message]) -> list[dict[str, Any]]:
    """A history may hold one reply twice, and an item's id may be sent only once."""
    kept = []
    for item in chain.from_iterable(_items(message, origin) for message in messages):
        if (item_id := item.get("id")) is None or str(item_id) not in seen:
            seen.add(str(item_id))
            kept.append(item)
        elif item.get("type") == "function_call":
            kept.append({field: value for field, value in item.items() if field != "id"})
        elif item.get("type") == "message":
            kept.append({"role": "assistant", "content": item["content"][0]["text"]})
    return kept
