"""The test server's Responses API."""

from itertools import count

from heeler.models import OpenAIResponses
from tests.support.wire import Calls, Thought, as_json, bad_outline, bad_tool, event, sign, words

CLIENT, PATH, CONVERSATION = OpenAIResponses, "/v1/responses", "input"
KEY_VARIABLE = "OPENAI_API_KEY"
LENGTH = "max_output_tokens"
_FIELDS = {
    *("instructions", "store", "include", "reasoning"),
    *("temperature", "top_p", "max_output_tokens"),
}
_USAGE = {
    "input_tokens": 11,
    "input_tokens_details": {"cached_tokens": 3, "cache_write_tokens": 2},
    "output_tokens": 7,
    "output_tokens_details": {"reasoning_tokens": 0},
    "total_tokens": 18,
}
_numbers = count()


def numbered(kind, **fields):
    return event(kind, sequence_number=next(_numbers), **fields)


def response(status, output=(), **more):
    fixed = {"id": "resp_1", "object": "response", "created_at": 1, "model": "tiny", "tools": []}
    choices = {"parallel_tool_calls": True, "tool_choice": "auto"}
    return {**fixed, **choices, "status": status, "output": list(output), **more}


def reply(*parts, stop=None, phase=None):
    pieces, items = [numbered("response.created", response=response("in_progress"))], []
    for index, part in enumerate(parts):
        item_id = f"item_{next(_numbers)}"
        at = {"output_index": index, "item_id": item_id}
        if isinstance(part, Thought):
            item, unfinished, deltas = _reasoning(item_id, part)
        elif isinstance(part, str):
            item, unfinished, deltas = _message(at, part, phase)
        else:
            item, unfinished, deltas = _call(at, *part)
        pieces += [
            numbered("response.output_item.added", output_index=index, item=item | unfinished),
            *deltas,
            numbered("response.output_item.done", output_index=index, item=item),
        ]
        items.append(item)
    status = "incomplete" if stop else "completed"
    whole = response(status, items, usage=_USAGE, incomplete_details=stop and {"reason": stop})
    return [*pieces, numbered(f"response.{status}", response=whole)]


def error(kind, message):
    return numbered("error", code=kind, message=message, param=None)


def _reasoning(item_id, thought):
    summary = [] if thought.redacted else [{"type": "summary_text", "text": thought.text}]
    item = {"type": "reasoning", "id": item_id, "summary": summary}
    sealed = sign("tiny", item_id, summary)
    return {**item, "encrypted_content": sealed}, {"encrypted_content": sealed[:8]}, []


def _message(at, text, phase):
    part = {"type": "output_text", "text": text, "annotations": []}
    item = {"type": "message", "id": at["item_id"], "role": "assistant", "status": "completed"}
    item |= {"content": [part], **({"phase": phase} if phase else {})}
    at = {**at, "content_index": 0}
    deltas = [numbered("response.content_part.added", **at, part={**part, "text": ""})]
    deltas += [
        numbered("response.output_text.delta", **at, delta=word, logprobs=[])
        for word in words(text)
    ]
    return item, {"content": [], "status": "in_progress"}, deltas


def _call(at, name, arguments):
    text = as_json(arguments)
    item = {"type": "function_call", "id": at["item_id"], "call_id": f"id{at['output_index']}"}
    deltas = [numbered("response.function_call_arguments.delta", **at, delta=it) for it in text]
    return {**item, "name": name, "arguments": text}, {"arguments": ""}, deltas


def violation(body, headers=None):
    """Why OpenAI would answer 400, if it would."""
    return next(filter(None, _violations(body)), None)


def _violations(body):
    yield bad_outline(body, _FIELDS, "input")
    for tool in body.get("tools", ()):
        if tool["type"] == "function":
            yield bad_tool(tool["name"], tool["parameters"])
    items, asked = body["input"], Calls(r"[A-Za-z0-9_-]{1,64}")
    ids = [item["id"] for item in items if "id" in item]
    yield len(ids) != len(set(ids)) and "an item's id is repeated"
    for item, following in zip(items, [*items[1:], {}], strict=True):
        match item.get("type", "message"):
            case "message":
                yield not item["content"] and "a message is empty"
                yield item["role"] == "user" and asked.unanswered()
            case "function_call":
                yield asked.ask(item["call_id"], item["name"], item["arguments"])
            case "function_call_output":
                yield asked.answer(item["call_id"], item["output"])
            case "reasoning":
                if item.get("encrypted_content") != sign(
                    body["model"], item["id"], item["summary"]
                ):
                    yield f"reasoning {item['id']} cannot be decrypted"
                yield "id" not in following and f"reasoning {item['id']} lacks the item after it"
            case kind:
                yield f"unknown item {kind}"
    yield asked.unanswered()
