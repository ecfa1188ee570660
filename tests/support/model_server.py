"""A model server on loopback, in three formats, that refuses what a strict provider would."""

import asyncio
from functools import partial

from aiohttp import web

from tests.support import wire_anthropic, wire_chat, wire_responses
from tests.support.wire import sse
from tests.support.wire_chat import calls, chunk, ending, says, violation

__all__ = ["calls", "chunk", "ending", "says", "sse", "violation"]

KEY = "sk-test-0123456789"
WIRES = {"chat": wire_chat, "responses": wire_responses, "anthropic": wire_anthropic}

SILENCE = object()
"""As part of a reply: send nothing more until the client hangs up."""
KEEP_ALIVES = object()


class ModelServer:
    """Plays `replies` in order. A reply is a list of pieces to stream, or a whole response.

    A piece is bytes, or a function of the request's body that gives them.
    """

    def __init__(self):
        self.replies = []
        self.requests = []
        self.violations = []
        self.peers = set()
        self.silent = asyncio.Event()
        self.hung_up = asyncio.Event()

    async def __aenter__(self):
        app = web.Application(client_max_size=2**26)
        for wire in WIRES.values():
            app.router.add_post(wire.PATH, partial(self._handle, wire))
        self._runner = web.AppRunner(app, handler_cancellation=True, access_log=None)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    def model(self, *replies, wire=wire_chat, name="tiny", **options):
        self.replies += replies
        return wire.CLIENT(name, **{"base_url": self.url, "api_key": KEY, **options})

    async def _handle(self, wire, request):
        given = request.headers.get("Authorization")
        if given != f"Bearer {KEY}":
            return web.json_response({"error": {"message": f"Wrong key: {given}"}}, status=401)
        body = await request.json()
        self.requests.append(body)
        self.peers.add(request.transport.get_extra_info("peername"))
        why = wire.violation(body, request.headers)
        if why := why or (not self.replies and "one request too many"):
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
                await response.write(piece(body) if callable(piece) else piece)
        except asyncio.CancelledError, ConnectionError:
            self.hung_up.set()
        return response
