"""A Chat Completions server on loopback. It asks for three calls of `noop`, and then answers.

The answer lists the results that it was sent, so a client gets it right only if they all arrived.
"""

import asyncio
import socket
import subprocess
import sys
from contextlib import contextmanager

import msgspec
from aiohttp import web

ANSWER = "done: 1 2 3"
_HEAD = {"id": "chatcmpl-1", "created": 1, "model": "bench"}
_USAGE = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}


@contextmanager
def chat_server():
    """Runs it in another process, which ends when its input closes. Gives its base URL."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-m", __name__], **pipes) as process:
        yield f"http://127.0.0.1:{int(process.stdout.readline())}/v1"


async def _complete(request):
    body = msgspec.json.decode(await request.read())
    if [tool["function"]["name"] for tool in body["tools"]] != ["noop"]:
        raise web.HTTPBadRequest(text="The tool was not offered")
    results = [message["content"] for message in body["messages"] if message["role"] == "tool"]
    if (n := len(results) + 1) <= 3:
        function = {"name": "noop", "arguments": f'{{"n":{n}}}'}
        call = {"id": f"call_{n}", "type": "function", "function": function}
        if body.get("stream"):
            call["index"] = 0
        message, reason = {"role": "assistant", "content": None, "tool_calls": [call]}, "tool_calls"
    else:
        message, reason = {"role": "assistant", "content": f"done: {' '.join(results)}"}, "stop"
    return (_streamed if body.get("stream") else _whole)(message, reason)


def _whole(message, reason):
    choice = {"index": 0, "message": message, "finish_reason": reason}
    reply = {**_HEAD, "object": "chat.completion", "choices": [choice], "usage": _USAGE}
    return web.Response(body=msgspec.json.encode(reply), content_type="application/json")


def _streamed(message, reason):
    chunks = [
        {"choices": [{"index": 0, "delta": message, "finish_reason": None}]},
        {"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]},
        {"choices": [], "usage": _USAGE},
    ]
    head = {**_HEAD, "object": "chat.completion.chunk"}
    events = [*(msgspec.json.encode(head | chunk) for chunk in chunks), b"[DONE]"]
    body = b"".join(b"data: %s\n\n" % event for event in events)
    return web.Response(body=body, content_type="text/event-stream")


async def _serve():
    app = web.Application()
    app.router.add_post("/v1/chat/completions", _complete)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    listener = socket.create_server(("127.0.0.1", 0))
    await web.SockSite(runner, listener).start()
    print(listener.getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)
    await runner.cleanup()


if __name__ == "__main__":
    asyncio.run(_serve())
