"""What the daemon reaches over loopback: a model, and pages that answer, fail or hang."""

from contextlib import suppress

from aiohttp import web

from tests.soak import scripts
from tests.support import wire_chat
from tests.support.waiting import forever


async def answer(request):
    if request.path == wire_chat.PATH:
        with suppress(ConnectionResetError):  # the daemon hangs up on a cancel
            return await _play(request)
    if request.path == "/hangs":
        await forever()
    return web.Response(text="a page", status=503 if request.path == "/fails" else 200)


async def _play(request):
    messages = (await request.json())["messages"]
    turn = scripts.next_turn([(it["role"], it["content"]) for it in messages])
    if turn == scripts.DOWN:
        return web.json_response({"error": {"message": "The model is down."}}, status=500)
    pieces = wire_chat.says(turn) if isinstance(turn, str) else wire_chat.calls(turn)
    breaks_off = turn in (scripts.SILENT, scripts.CUT_SHORT)
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    await response.write(b"".join(pieces[:2] if breaks_off else pieces))
    if turn == scripts.SILENT:
        await forever()
    return response
