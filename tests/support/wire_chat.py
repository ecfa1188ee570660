"""The test server's Chat Completions."""

from heeler.models import OpenAIChat
from tests.support.wire import Calls, Thought, as_json, bad_outline, bad_tool, sse, words

CLIENT, PATH, CONVERSATION = OpenAIChat, "/v1/chat/completions", "messages"
KEY_VARIABLE = "OPENAI_API_KEY"
LENGTH = "length"
_FIELDS = {"stream_options", "temperature", "top_p", "max_tokens", "seed", "stop", "top_k"}
_CHUNK = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": "tiny"}


def chunk(delta=None, finish=None, **more):
    choices = [{"index": 0, "delta": delta or {}, "finish_reason": finish}]
    return sse({**_CHUNK, "choices": choices, **more})


def ending(finish, cached=0):
    usage = {"prompt_tokens": 11, "completion_tokens": 7, "total_tokens": 18}
    usage["prompt_tokens_details"] = {"cached_tokens": cached}
    counts = sse({**_CHUNK, "choices": [], "usage": usage})
    return [chunk(finish=finish), counts, b"data: [DONE]\n\n"]


def says(text, finish="stop"):
    pieces = [chunk({"content": word}) for word in words(text)]
    return [chunk({"role": "assistant"}), *pieces, *ending(finish)]


def calls(*wanted, finish="tool_calls"):
    """Each call is (name, arguments). Their deltas are interleaved, a character at a time."""
    return [*_call_chunks(wanted), *ending(finish)]


def reply(*parts, stop=None):
    wanted = [part for part in parts if isinstance(part, tuple)]
    pieces = [chunk({"role": "assistant"})]
    for part in parts:
        if isinstance(part, Thought):
            pieces.append(chunk({"reasoning_content": part.text}))
        elif isinstance(part, str):
            pieces += [chunk({"content": word}) for word in words(part)]
    stop = stop or ("tool_calls" if wanted else "stop")
    return [*pieces, *_call_chunks(wanted), *ending(stop, cached=3)]


def error(kind, message):
    return sse({"error": {"type": kind, "message": message}})


def _call_chunks(wanted):
    texts = [as_json(arguments) for _, arguments in wanted]
    parts = [
        {"index": n, "id": f"id{n}", "type": "function", "function": {"name": name}}
        for n, (name, _) in enumerate(wanted)
    ] + [
        {"index": n, "function": {"arguments": text[place]}}
        for place in range(max(map(len, texts), default=0))
        for n, text in enumerate(texts)
        if place < len(text)
    ]
    return [chunk({"tool_calls": [part]}) for part in parts]


def violation(body, headers=None):
    """Why a provider would answer 400, if it would."""
    return next(filter(None, _violations(body)), None)


def _violations(body):
    yield bad_outline(body, _FIELDS, "messages")
    for tool in body.get("tools", ()):
        yield tool["type"] != "function" and f"bad tool {tool}"
        yield bad_tool(tool["function"]["name"], tool["function"]["parameters"])
    asked = Calls(r".{1,40}")
    for place, message in enumerate(body["messages"]):
        role, text = message["role"], message["content"]
        if role not in ("user", "assistant", "tool") and (role, place) != ("system", 0):
            yield f"message {place} has role {role}"
        if not isinstance(text, str) or not (text or message.get("tool_calls")):
            yield f"message {place} has no text"
        yield asked.answer(message["tool_call_id"], text) if role == "tool" else asked.unanswered()
        for call in message.get("tool_calls", ()):
            yield asked.ask(call["id"], call["function"]["name"], call["function"]["arguments"])
    yield asked.unanswered()
