"""The test server's Messages API. Thinking is signed together with all that comes before it."""

import json
from functools import partial
from itertools import count

from heeler.models import Anthropic
from tests.support.wire import (
    Calls,
    Thought,
    as_json,
    bad_outline,
    bad_tool,
    event,
    is_object,
    sign,
    words,
)

CLIENT, PATH, CONVERSATION = Anthropic, "/v1/messages", "messages"
KEY_VARIABLE = "ANTHROPIC_API_KEY"
LENGTH = "max_tokens"
_FIELDS = {"max_tokens", "system", "thinking", "stop_sequences", "cache_control"}
_FIELDS_BY_VERSION = {
    "2026-10-21": _FIELDS,
    "2023-06-01": _FIELDS | {"temperature", "top_p", "top_k"},
}
_USAGE = {"input_tokens": 6, "cache_creation_input_tokens": 2, "cache_read_input_tokens": 3}
_numbers = count()


def reply(*parts, stop=None):
    """A part may also be a dict: a whole block, as the provider's own tools make them."""
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": "tiny"}
    message |= {"content": [], "usage": {**_USAGE, "output_tokens": 1}}
    pieces = [event("message_start", message=message), event("ping")]
    said = []  # for each block so far, a function of the request that gives it
    for index, part in enumerate(parts):
        if isinstance(part, Thought):
            block = partial(_thinking, part, said.copy())
            pieces.append(partial(_thinking_events, index, block))
        else:
            whole, start, deltas = _plain_block(part)
            block = partial(lambda whole, _: whole, whole)
            pieces += _block_events(index, start, deltas)
        said.append(block)
    stop = stop or ("tool_use" if any(isinstance(part, tuple) for part in parts) else "end_turn")
    ending = event("message_delta", delta={"stop_reason": stop}, usage={"output_tokens": 7})
    return [*pieces, ending, event("message_stop")]


def error(kind, message):
    return event("error", error={"type": kind, "message": message})


def _plain_block(part):
    if isinstance(part, str):
        deltas = [{"type": "text_delta", "text": word} for word in words(part)]
        return {"type": "text", "text": part}, {"type": "text", "text": ""}, deltas
    if isinstance(part, dict) and "input" not in part:
        return part, part, []
    if isinstance(part, dict):
        block, text = part, json.dumps(part["input"])
    else:
        text = as_json(part[1])
        block = {"type": "tool_use", "id": f"toolu_{next(_numbers)}", "name": part[0]}
        block["input"] = json.loads(text) if is_object(text) else {}
    deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in ["", *text]]
    return block, {**block, "input": {}}, deltas


def _block_events(index, start, deltas):
    return [
        event("content_block_start", index=index, content_block=start),
        *(event("content_block_delta", index=index, delta=delta) for delta in deltas),
        event("content_block_stop", index=index),
    ]


def _thinking(thought, said, body):
    before = [*_blocks(body), *(("assistant", block(body)) for block in said)]
    if thought.redacted:
        return {"type": "redacted_thinking", "data": _signature(body, before, None)}
    signature = _signature(body, before, thought.text)
    return {"type": "thinking", "thinking": thought.text, "signature": signature}


def _thinking_events(index, make_block, body):
    block, deltas = make_block(body), []
    if block["type"] == "thinking":
        deltas = [{"type": "thinking_delta", "thinking": it} for it in words(block["thinking"])]
        deltas.append({"type": "signature_delta", "signature": block["signature"]})
        block = {"type": "thinking", "thinking": "", "signature": ""}
    return b"".join(_block_events(index, block, deltas))


def _signature(body, before, thinking):
    shared = [*body.get("tools", ()), *body.get("system", ())]
    return sign(body["model"], [{**it, "cache_control": None} for it in shared], before, thinking)


def _blocks(body):
    return [(turn["role"], block) for turn in body["messages"] for block in turn["content"]]


def violation(body, headers):
    """Why Anthropic would answer 400, if it would."""
    return next(filter(None, _violations(body, headers.get("anthropic-version"))), None)


def _violations(body, version):
    yield version not in _FIELDS_BY_VERSION and f"unknown version {version}"
    yield bad_outline(body, _FIELDS_BY_VERSION[version], "messages")
    yield "max_tokens" not in body and "max_tokens is required"
    yield any(not it["text"].strip() for it in body.get("system", ())) and "system is blank"
    for tool in body.get("tools", ()):
        if "type" not in tool:
            yield bad_tool(tool["name"], tool["input_schema"])
    asked, before = Calls(r"[A-Za-z0-9_-]+"), []
    for place, turn in enumerate(body["messages"]):
        role, blocks = turn["role"], turn["content"]
        yield role != ("user", "assistant")[place % 2] and f"turn {place} has role {role}"
        yield not blocks and f"turn {place} is empty"
        yield "thinking" in blocks[-1]["type"] and f"turn {place} ends in thinking"
        for block in blocks:
            yield _bad_block(body, before, role, block, asked)
            before.append((role, block))
        yield role == "user" and asked.unanswered()
    yield asked.unanswered()
    if role == "assistant" and blocks[-1]["type"] != "server_tool_use":
        yield "only a paused turn may come last"


def _bad_block(body, before, role, block, asked):
    match role, block["type"]:
        case _, "text":
            if not block["text"].strip():
                return "a text block is blank"
            return role == "user" and asked.unanswered()
        case "user", "tool_result":
            return asked.answer(block["tool_use_id"], block["content"])
        case "assistant", "tool_use":
            return asked.ask(block["id"], block["name"], json.dumps(block["input"]))
        case "assistant", "thinking" | "redacted_thinking":
            given = block.get("signature", block.get("data"))
            if given != _signature(body, before, block.get("thinking")):
                return "thinking was edited, or what comes before it was"
        case "assistant", "server_tool_use" | "web_search_tool_result":
            return None
        case _:
            return f"a {role} turn has a {block['type']} block"
