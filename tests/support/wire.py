"""What the test server's three formats share.

Each format is a module with the same names. Its `reply(*parts, stop=)` takes text, `Thought`s and
calls as (name, arguments), and counts 11 tokens in, 3 of them cached, and 7 out.
"""

import hashlib
import json
import re
from dataclasses import dataclass

NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


@dataclass
class Thought:
    text: str
    redacted: bool = False


def sse(data):
    return f"data: {json.dumps(data)}\n\n".encode()


def event(kind, **fields):
    return f"event: {kind}\n".encode() + sse({"type": kind, **fields})


def words(text):
    return re.findall(r"\S+\s*|\s+", text)


def as_json(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def is_object(text):
    try:
        return isinstance(json.loads(text), dict)
    except ValueError:
        return False


def sign(*facts):
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()


def bad_outline(body, known, conversation):
    if unknown := body.keys() - {"model", "stream", "tools", "tool_choice", conversation, *known}:
        return f"unknown fields {unknown}"
    if not body.get("model") or body.get("stream") is not True or not body.get(conversation):
        return f"model, {conversation} and stream are required"
    if body.get("tools") == [] or ("tool_choice" in body and "tools" not in body):
        return "tools must not be empty, and tool_choice needs them"


def bad_tool(name, schema):
    if not NAME.fullmatch(name) or schema["type"] != "object" or "$ref" in json.dumps(schema):
        return f"bad tool {name}: {schema}"


class Calls:
    """Follows the calls of a conversation. Each method returns what is wrong, if anything."""

    def __init__(self, valid_id):
        self._valid_id = valid_id
        self._seen = set()
        self._open = []

    def ask(self, call_id, name, arguments):
        if not re.fullmatch(self._valid_id, call_id) or call_id in self._seen:
            return f"call id {call_id!r} is invalid or repeated"
        if not NAME.fullmatch(name) or not is_object(arguments):
            return f"call {call_id} has a bad name or broken arguments"
        self._seen.add(call_id)
        self._open.append(call_id)

    def answer(self, call_id, result):
        if call_id not in self._open or not result:
            return f"the result for {call_id!r} is empty, or answers no open call"
        self._open.remove(call_id)

    def unanswered(self):
        if self._open:
            return f"calls {self._open} have no result"
