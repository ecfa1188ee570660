"""Makes any list of messages into one that a provider accepts. Pure.

How a message is mended depends only on those before it. So a conversation that grows keeps its
prefix, on which caches and signed thinking depend.
"""

import re
from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec.structs import replace

from heeler.actors.model import Message, ToolCall
from heeler.actors.values import check_depth

EMPTY = "(empty)"
CALL_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")
_NO_RESULT = "No result was recorded for this call."
_GO_ON = Message("user", "Continue.")
_NOT_IN_NAMES = re.compile(r"[^A-Za-z0-9_-]")
_LONGEST_NAME = 64

decode_object = msgspec.json.Decoder(dict[str, Any]).decode


def is_blank(text: str) -> bool:
    return not text or text.isspace()


def mend(
    messages: Iterable[Message], valid_id: re.Pattern[str], used_ids: set[str]
) -> list[Message]:
    """No message is blank, each call has its own id and its result, and the model speaks next.

    `used_ids` holds those of earlier calls, and is added to.
    """
    mended: list[Message] = []
    waiting: dict[str | None, list[str]] = {}  # the ids that open calls had, and those they have
    strays: list[Message] = []

    def end_results() -> None:
        mended.extend(Message("tool", _NO_RESULT, (), it) for ids in waiting.values() for it in ids)
        mended.extend(strays)
        waiting.clear()
        strays.clear()

    for message in messages:
        if message.role != "assistant" and is_blank(message.content):
            message = replace(message, content=EMPTY)
        if message.role == "tool":
            if ids := waiting.get(message.tool_call_id):
                mended.append(Message("tool", message.content, (), ids.pop(0)))
            else:
                strays.append(Message("user", f"The result of an earlier call: {message.content}"))
            continue
        if waiting or strays:
            end_results()
        if message.role == "assistant" and message.tool_calls:
            calls = tuple(_mend_call(call, valid_id, used_ids) for call in message.tool_calls)
            for given, call in zip(message.tool_calls, calls, strict=True):
                waiting.setdefault(given.id, []).append(call.id)
            mended.append(replace(message, tool_calls=calls))
        elif not is_blank(message.content):
            mended.append(message)
    end_results()
    if not mended or mended[-1].role == "assistant":
        mended.append(_GO_ON)
    return mended


def _mend_call(call: ToolCall, valid_id: re.Pattern[str], used_ids: set[str]) -> ToolCall:
    call_id, number = call.id, len(used_ids)
    while call_id in used_ids or not valid_id.fullmatch(call_id):
        call_id, number = f"call{number:05}", number + 1
    used_ids.add(call_id)
    name = _NOT_IN_NAMES.sub("_", call.name[:_LONGEST_NAME]) or "_"
    return ToolCall(call_id, name, _sendable(call.arguments))


def _sendable(arguments: str) -> str:
    """Servers parse earlier calls, and refuse the whole request if the model botched one."""
    try:
        decode_object(arguments)
        check_depth(arguments)
    except ValueError, RecursionError:
        return "{}"
    return arguments
