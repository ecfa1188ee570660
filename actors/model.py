"""What a planner says to a model and hears back, in no provider's format."""

from collections.abc import Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager
from typing import Any, Literal, Protocol

import msgspec


class ToolCall(msgspec.Struct, frozen=True, gc=False):
    id: str
    """The model's own id, which is only echoed back."""
    name: str
    arguments: str
    """JSON text, as the model wrote it."""


class Native(msgspec.Struct, frozen=True, gc=False):
    """A reply as its provider wrote it, for what has to go back unchanged, like signed thinking."""

    format: str
    """Only a client that knows it uses `json`. Any other goes by the message's own fields."""
    json: str


class Message(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    role: Literal["user", "assistant", "tool"]
    content: str
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None
    reasoning: str | None = None
    """Goes back to the provider unchanged."""
    native: Native | None = None


def size_of(messages: Iterable[Message]) -> int:
    """In characters."""
    return sum(
        len(message.content)
        + len(message.reasoning or "")
        + sum(len(call.arguments) for call in message.tool_calls)
        for message in messages
    )


class ToolSpec(msgspec.Struct, frozen=True):
    name: str
    description: str
    parameters: dict[str, Any]
    """JSON Schema."""


class Request(msgspec.Struct, frozen=True, gc=False):
    instructions: str
    messages: tuple[Message, ...]
    tools: tuple[ToolSpec, ...]
    may_call_tools: bool
    """False in the last step. The tools are still listed, since earlier messages refer to them."""
    on_text: Callable[[str], object] = len
    """A client that streams passes each piece of the reply's text to this, as it arrives."""


class Usage(msgspec.Struct, frozen=True, gc=False):
    """Tokens, as the provider counted them."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    """Those of `input_tokens` that the provider read from its cache."""

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
        )

    @property
    def total(self) -> int:
        return self.input_tokens + self.output_tokens


class Reply(msgspec.Struct, frozen=True, gc=False):
    message: Message
    cut_short: str | None = None
    """Why the reply is not whole, such as "length". No call of such a reply is run."""
    usage: Usage = Usage()


Respond = Callable[[Request], Awaitable[Reply]]
"""Makes one request, with no retry. Raises `ModelError`, and stops at once when cancelled."""


class Model(Protocol):
    """It may also have `secrets`: strings, such as its key, for the runtime to keep hidden. And
    `provider`, a name for traces."""

    @property
    def name(self) -> str: ...

    def connect(self) -> AbstractAsyncContextManager[Respond]:
        """Entered once by each runtime, on its loop, and held for as long as it runs."""
