"""Anthropic's Messages API."""

from collections.abc import Mapping, Sequence
from typing import Any

from heeler.actors.model import Message, Reply, Request, ToolCall
from heeler.models.anthropic_stream import MessagesDraft
from heeler.models.client import ANTHROPIC, Client
from heeler.models.draft import Stream
from heeler.models.mending import EMPTY, decode_object, is_blank
from heeler.models.native import Filled, Origin, fill
from heeler.models.transcript import Transcript

MAX_PAUSES = 8
"""How often one reply is continued after `pause_turn`."""
_WITHOUT_SAMPLING = "2026-10-21"
_CACHED = {"type": "ephemeral"}


class Anthropic(Client):
    """A model behind `POST {base_url}/messages`, streamed.

    Args:
        api_key: For Anthropic's own server, `ANTHROPIC_API_KEY` by default. That variable is never
            sent to another `base_url`.
        version: Of the API. `temperature`, `top_p` and `top_k` need one before 2026-10-21.
        max_tokens: Includes thinking. The API requires it.
        thinking: As the API takes it, such as `{"type": "adaptive"}`.
        cache: Whether to ask for prompt caching.
        extra_body: Further fields for every request.
        connect_timeout: Seconds to connect.
        read_timeout: Seconds of silence from the server. `Limits.model` bounds the whole call.
    """

    def __init__(
        self,
        name: str,
        *,
        base_url: str = ANTHROPIC.base_url,
        api_key: str | None = None,
        version: str = "2026-10-21",
        max_tokens: int = 16_384,
        thinking: Mapping[str, Any] | None = None,
        cache: bool = True,
        temperature: float | None = None,
        top_p: float | None = None,
        top_k: int | None = None,
        stop: Sequence[str] | None = None,
        extra_body: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        connect_timeout: float = 5.0,
        read_timeout: float = 120.0,
    ) -> None:
        sampling = {"temperature": temperature, "top_p": top_p, "top_k": top_k}
        settings = {
            **sampling,
            "max_tokens": max_tokens,
            "thinking": thinking,
            "stop_sequences": [stop] if isinstance(stop, str) else stop,
            # At the top, it follows the conversation's end and leaves the messages as they are.
            "cache_control": _CACHED if cache else None,
        }
        super().__init__(
            name,
            provider=ANTHROPIC,
            base_url=base_url,
            path="/messages",
            api_key=api_key,
            settings={**settings, **(extra_body or {})},
            headers={"anthropic-version": version, **(headers or {})},
            connect_timeout=connect_timeout,
            read_timeout=read_timeout,
        )
        version = self._endpoint.headers["anthropic-version"]
        for setting in sampling:
            if setting in self._settings and version >= _WITHOUT_SAMPLING:
                raise ValueError(
                    f"Version {version} of Anthropic's API has no {setting}. Leave it out, or pass "
                    'version="2023-06-01" if the model still takes it.'
                )

    def _begin(self, request: Request) -> Transcript:
        tools: list[dict[str, Any]] = [
            {"name": spec.name, "description": spec.description, "input_schema": spec.parameters}
            for spec in request.tools
        ]
        body = self._body(request, tools, no_calls={"type": "none"})
        system = []
        if not is_blank(request.instructions):
            system = body["system"] = [{"type": "text", "text": request.instructions}]
        # A second mark, so that an agent's tasks share its tools and instructions.
        if (shared := system or tools) and (mark := body.get("cache_control")):
            shared[-1]["cache_control"] = mark
        # Thinking is signed together with all that came before it, and refused after any edit.
        host, listed = self._endpoint.host, (self._provider_tools, request.tools)
        origin = Origin("anthropic-messages", host, self.name, request.instructions, listed)
        return Transcript(body, "messages", _Turns(origin).encode, origin=origin)

    async def _ask(self, stream: Stream, request: Request, transcript: Transcript) -> Reply:
        draft, body = MessagesDraft(request), transcript.body()
        await draft.read(stream, body)
        for _ in range(MAX_PAUSES):
            if draft.stop != "pause_turn" or draft.calls:  # a call cannot go back with no result
                break
            if so_far := _assistant_blocks(fill(draft.parts, draft.reply().message)):
                body = transcript.body({"role": "assistant", "content": so_far})
            await draft.read(stream, body)
        return draft.reply(transcript.origin)


class _Turns:
    """The roles alternate, starting with the user, whose turns also hold the results."""

    def __init__(self, origin: Origin) -> None:
        self._origin = origin
        self._begun = False

    def encode(self, messages: list[Message]) -> list[dict[str, Any]]:
        if not self._begun and messages[0].role == "assistant":
            messages = [Message("user", EMPTY), *messages]
        self._begun = True
        turns: list[dict[str, Any]] = []
        for message in messages:
            role = "assistant" if message.role == "assistant" else "user"
            blocks = self._blocks(message)
            self._origin.add((role, blocks))
            if not turns or turns[-1]["role"] != role:
                turns.append({"role": role, "content": []})
            turns[-1]["content"] += blocks
        return turns

    def _blocks(self, message: Message) -> list[dict[str, Any]]:
        text = message.content
        if message.role == "user":
            return [{"type": "text", "text": text}]
        if message.role == "tool":
            return [{"type": "tool_result", "tool_use_id": message.tool_call_id, "content": text}]
        blocks = _assistant_blocks(self._origin.unpack(message))
        while blocks[-1].get("type") in ("thinking", "redacted_thinking"):
            blocks.pop()  # only blank text came after it
        return blocks


def _assistant_blocks(parts: Filled) -> list[dict[str, Any]]:
    blocks = []
    for fields, held in parts:
        if held is None:
            blocks.append(fields)
        elif isinstance(held, ToolCall):
            call = {"id": held.id, "name": held.name, "input": decode_object(held.arguments)}
            blocks.append({"type": "tool_use", **fields, **call})
        elif not is_blank(held):
            blocks.append({"type": "text", **fields, "text": held})
    return blocks
