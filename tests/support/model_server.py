"""A Chat Completions server on loopback that refuses what a strict provider would."""

import asyncio
import json
import re

from aiohttp import web

from heeler.models import OpenAIChat

KEY = "sk-test-0123456789"
_FIELDS = {
    *("model", "messages", "tools", "tool_choice", "stream", "stream_options"),
    *("temperature", "top_p", "max_tokens", "seed", "stop", "top_k"),
}


def chunk(delta=None, finish=None, **more):
    choices = [{"index": 0, "delta": delta or {}, "finish_reason": finish}]
    return sse({"object": "chat.completion.chunk", "choices": choices, **more})


def sse(data):
    return f"data: {json.dumps(data)}\n\n".encode()


def ending(finish):
    usage = {"choices": [], "usage": {"prompt_tokens": 11, "completion_tokens": 7}}
    return [chunk(finish=finish), sse(usage), b"data: [DONE]\n\n"]


def says(text, finish="stop"):
    words = re.findall(r"\S+\s*", text)
    return [chunk({"role": "assistant"}), *(chunk({"content": w}) for w in words), *ending(finish)]


def calls(*wanted, finish="tool_calls"):
    """Each call is (name, arguments). Their deltas are interleaved, a character at a time."""
    texts = [args if isinstance(args, str) else json.dumps(args) for _, args in wanted]
    parts = [
        {"index": n, "id": f"id{n}", "type": "function", "function": {"name": name}}
        for n, (name, _) in enumerate(wanted)
    ] + [
        {"index": n, "function": {"arguments": text[place]}}
        for place in range(max(map(len, texts)))
        for n, text in enumerate(texts)
        if place < len(text)
    ]
    return [*(chunk({"tool_calls": [part]}) for part in parts), *ending(finish)]


SILENCE = object()
"""As part of a reply: send nothing more until the client hangs up."""
KEEP_ALIVES = object()


def violation(body):
    """Why a provider would answer 400, if it would."""
    if unknown := body.keys() - _FIELDS:
        return f"unknown fields {unknown}"
    if not body.get("model") or body.get("stream") is not True or not body.get("messages"):
        return "model, messages and stream are required"
    if body.get("tools") == [] or ("tool_choice" in body and "tools" not in body):
        return "tools must not be empty, and tool_choice needs them"
    for tool in body.get("tools", ()):
        function = tool["function"]
        if tool["type"] != "function" or not re.fullmatch(r"[\w-]{1,64}", function["name"]):
            return f"bad tool {tool}"
        if function["parameters"]["type"] != "object" or "$ref" in json.dumps(function):
            return f"bad schema {function}"
    open_calls = []
    for place, message in enumerate(body["messages"]):
        role = message["role"]
        if role not in ("user", "assistant", "tool") and (role, place) != ("system", 0):
            return f"message {place} has role {role}"
        if not isinstance(message["content"], str):
            return f"message {place} has no text"
        if role == "tool":
            if message["tool_call_id"] not in open_calls or not message["content"]:
                return f"message {place} is empty, or answers no open call"
            open_calls.remove(message["tool_call_id"])
        elif open_calls:
            return f"calls {open_calls} have no result"
        for call in message.get("tool_calls", ()):
            try:
                dict(**json.loads(call["function"]["arguments"]))
            except (ValueError, TypeError):
                return f"call {call['id']} has broken arguments"
            if not call["id"] or call["id"] in open_calls:
                return f"call id {call['id']!r} is missing or repeated"
            open_calls.append(call["id"])
    return f"calls {open_calls} have no result" if open_calls else None


class ModelServer:
    """Plays `replies` in order. A reply is a list of pieces to stream, or a whole response."""

    def __init__(self):
        self.replies = []
        self.requests = []
        self.violations = []
        self.peers = set()
        self.silent = asyncio.Event()
        self.hung_up = asyncio.Event()

    async def __aenter__(self):
        app = web.Application(client_max_size=2**26)
        app.router.add_post("/v1/chat/completions", self._handle)
        self._runner = web.AppRunner(app, handler_cancellation=True, access_log=None)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    def model(self, *replies, **options):
        self.replies += replies
        return OpenAIChat("tiny", **{"base_url": self.url, "api_key": KEY, **options})

    async def _handle(self, request):
        given = request.headers.get("Authorization")
        if given != f"Bearer {KEY}":
            return web.json_response({"error": {"message": f"Wrong key: {given}"}}, status=401)
        body = await request.json()
        self.requests.append(body)
        self.peers.add(request.transport.get_extra_info("peername"))
        if why := violation(body) or (not self.replies and "one request too many"):
            self.violations.append(why)
            return web.json_response({"error": {"message": why}}, status=400)
        reply = self.replies.pop(0)
        if isinstance(reply, web.Response):
            return reply
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        try:
            for piece in reply:
                while piece is KEEP_ALIVES:
                    await response.write(b": keep-alive\n\n")
                    await asyncio.sleep(0.01)
                if piece is SILENCE:
                    self.silent.set()
                    await asyncio.Event().wait()
                await response.write(piece)
        except (asyncio.CancelledError, ConnectionError):
            self.hung_up.set()
        return response
