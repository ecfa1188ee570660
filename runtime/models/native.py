"""What `Message.native` holds: the order of a reply's parts, and what the plain fields lack. Pure.

Text and calls stay in the message alone. So the journal holds them once, and an edit to a message
cannot be undone by a stale copy.
"""

from collections.abc import Iterator, Sequence
from hashlib import sha256
from typing import Annotated, Any, Literal

import msgspec

from heeler.actors.model import Message, Native, ToolCall
from heeler.actors.values import to_json

Kind = Literal["text", "call", "reasoning", "other"]
Filled = Iterator[tuple[dict[str, Any], str | ToolCall | None]]
"""The fields of each part, with its text or its call if it has one."""


class Part(msgspec.Struct, omit_defaults=True):
    kind: Kind
    fields: dict[str, Any] = {}
    """The provider's own. For reasoning and other parts, that is the whole of them."""
    size: Annotated[int, msgspec.Meta(ge=0)] = 0
    """How many characters of the message's text it stands for."""


class _Layout(msgspec.Struct):
    origin: str
    parts: list[Part]


_decode_layout = msgspec.json.Decoder(_Layout).decode


class Origin:
    """All that a provider binds a reply to. Native parts go back only where it is the same."""

    def __init__(self, wire_format: str, *facts: object) -> None:
        self._format = wire_format
        self._hash = sha256()
        self._unhashed = list(facts)

    def add(self, fact: object) -> None:
        self._unhashed.append(fact)

    def pack(self, parts: Sequence[Part], text: str) -> Native | None:
        """None if the plain fields say it all: at most one text, and then the calls."""
        if all(
            not part.fields and (part.kind == "call" or (part.kind == "text" and place == 0))
            for place, part in enumerate(parts)
        ):
            return None
        return Native(self._format, to_json(_Layout(self._digest(text), list(parts))).decode())

    def unpack(self, message: Message) -> Filled:
        """A message from elsewhere goes by its plain fields."""
        parts = self._own_parts(message) or [
            Part("text", size=len(message.content)),
            *(Part("call") for _ in message.tool_calls),
        ]
        return fill(parts, message)

    def _own_parts(self, message: Message) -> list[Part] | None:
        if message.native is None or message.native.format != self._format:
            return None
        try:
            layout = _decode_layout(message.native.json)
        except ValueError, RecursionError:
            return None
        calls = sum(part.kind == "call" for part in layout.parts)
        fits = calls == len(message.tool_calls) and layout.origin == self._digest(message.content)
        return layout.parts if fits else None

    def _digest(self, text: str) -> str:
        # Put off until here, so that a conversation with no native parts pays nothing.
        for fact in self._unhashed:
            self._hash.update(to_json(fact))
        self._unhashed.clear()
        with_text = self._hash.copy()
        with_text.update(to_json(text))
        return with_text.hexdigest()[:24]


def fill(parts: Sequence[Part], message: Message) -> Filled:
    calls, start = iter(message.tool_calls), 0
    for part in parts:
        if part.kind == "text":
            yield part.fields, message.content[start : start + part.size]
            start += part.size
        else:
            yield part.fields, next(calls) if part.kind == "call" else None
