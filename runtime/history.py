"""Reads earlier messages, given in the Chat Completions format."""

import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from heeler.actors.model import Message, ToolCall
from heeler.actors.text import clean
from heeler.actors.values import to_json
from heeler.supervisors.options import check_choice

History = Iterable[Message | Mapping[str, Any]]

_NOT_SPACE = re.compile(r"\S")


class _Function(msgspec.Struct):
    name: Annotated[str, msgspec.Meta(pattern=r"^[\w.-]+$")]
    arguments: str | dict[str, Any] = "{}"


class _ToolCall(msgspec.Struct):
    id: str
    function: _Function


class _Text(msgspec.Struct):
    type: Literal["text"]
    text: str


class _ChatMessage(msgspec.Struct):
    """Fields that we have no use for are ignored: SDKs save many."""

    role: Any
    content: str | list[_Text] | None = None
    tool_calls: list[_ToolCall] | None = None
    tool_call_id: str | None = None
    reasoning_content: str | None = None


def read_history(history: History) -> tuple[Message, ...]:
    """Raises ValueError, naming the message, for a history that a provider would refuse."""
    if isinstance(history, (str, bytes, Mapping)) or not isinstance(history, Iterable):
        raise ValueError(f"history must be a list of messages; got a {type(history).__name__}.")
    messages: list[Message] = []
    unanswered: list[str] = []
    for number, given in enumerate(history, 1):
        try:
            message = given if isinstance(given, Message) else _convert(given)
            if str(message.role) in ("system", "developer"):
                raise ValueError(f"a {message.role} message belongs in the agent's `instructions`")
            check_choice("role", message.role, ("user", "assistant", "tool"))
            if message.role == "tool" and message.tool_call_id not in unanswered:
                raise ValueError(
                    f"its tool_call_id {message.tool_call_id!r} is that of no open call before it"
                )
            if message.role != "tool" and unanswered:
                raise ValueError(f"the result of call {unanswered[0]!r} must come first")
        except ValueError as error:
            raise ValueError(f"Message {number} of the history: {str(error).rstrip('.')}") from None
        unanswered = [each for each in unanswered if each != message.tool_call_id]
        unanswered += [call.id for call in message.tool_calls]
        messages.append(message)
    if unanswered:
        raise ValueError(f"The history ends without the result of call {unanswered[0]!r}.")
    return tuple(messages)


def read_history_file(path: Path) -> list[dict[str, Any]]:
    """A JSON list, an object with a "messages" list, or one message a line. It is checked."""
    text = path.read_text(encoding="utf-8-sig")
    found, place = [], 0
    while start := _NOT_SPACE.search(text, place):
        try:
            document, place = json.JSONDecoder().raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            raise ValueError(
                f"Line {error.lineno}, column {error.colno} is not valid JSON ({error.msg}). JSON "
                "has no comments, code fences, single quotes or commas after the last item."
            ) from None
        found.append(document)
    if not found:
        raise ValueError("The file is empty. For no earlier messages, write [].")
    if len(found) == 1 and isinstance(found[0], list):
        found = found[0]
    elif len(found) == 1 and isinstance(found[0], dict) and "messages" in found[0]:
        found = found[0]["messages"]
    read_history(found)
    return found


def _convert(given: object) -> Message:
    found = msgspec.convert(given, _ChatMessage, from_attributes=True)
    if found.tool_calls and found.role != "assistant":
        raise ValueError("only an assistant message can have tool_calls")
    if found.content is None and not found.tool_calls:
        raise ValueError('it has no "content"')
    content = found.content or ""
    return Message(
        found.role,
        clean(content if isinstance(content, str) else "\n".join(part.text for part in content)),
        tuple(_convert_call(call) for call in found.tool_calls or ()),
        found.tool_call_id,
        found.reasoning_content,
    )


def _convert_call(call: _ToolCall) -> ToolCall:
    arguments = call.function.arguments
    text = arguments if isinstance(arguments, str) else to_json(arguments).decode()
    try:
        msgspec.json.decode(text or "{}", type=dict)
    except ValueError as error:
        raise ValueError(f"the arguments of call {call.id!r} are no JSON object: {error}") from None
    return ToolCall(call.id, call.function.name, clean(text))
