"""Servers that speak streamable HTTP."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from aiohttp import web

from heeler import MCPServer
from tests.support.mcp_servers import SDK_SERVER, having, listening, restarts
from tests.support.postgres import free_port
from tests.support.waiting import until


@asynccontextmanager
async def scripted_server(answers, seen):
    """Gives each call the next of `answers`, and then "ok". Yields its host and path."""

    async def handle(request):
        message = await request.json()
        seen.append((message["method"], request.headers.get("authorization")))
        if message["method"] == "tools/call" and answers:
            return answers.pop(0)
        about = {"capabilities": {}, "serverInfo": {"name": "scripted", "version": "1"}}
        result = {
            "initialize": {"protocolVersion": "2025-06-18", **about},
            "tools/list": {"tools": [{"name": "act", "inputSchema": {"type": "object"}}]},
            "tools/call": {"content": [{"type": "text", "text": "ok"}]},
        }.get(message["method"], {})
        reply = {"jsonrpc": "2.0", "id": message.get("id"), "result": result}
        return web.json_response(reply, headers={"mcp-session-id": "1"})

    app, port = web.Application(), free_port()
    app.router.add_post("/mcp", handle)
    runner = web.AppRunner(app)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", port).start()
        yield f"127.0.0.1:{port}/mcp"
    finally:
        await runner.cleanup()


@pytest.mark.parametrize(
    ("answer", "code", "outcome", "attempts"),
    [
        ({"status": 429, "headers": {"retry-after": "0"}}, None, "done", 2),
        ({"status": 404}, None, "done", 2),
        ({"status": 400}, None, "done", 2),
        ({"status": 403}, "rejected", "none", 1),
        ({"status": 502}, "server_error", "unknown", 1),
        ({"text": " " * 5000, "content_type": "application/json"}, "reply_too_large", "unknown", 1),
    ],
)
async def test_a_write_is_repeated_only_if_it_was_refused(answer, code, outcome, attempts):
    seen = []
    async with scripted_server([web.Response(**answer)], seen) as place:
        headers = {"Authorization": "Bearer abcdefgh"}
        server = MCPServer(url=f"http://{place}", headers=headers, max_reply=2000)
        async with having(server) as runtime:
            call = await runtime.call(server.tool("act"))
    assert (call.error and call.error.code, call.outcome) == (code, outcome)
    assert seen.count(("tools/call", "Bearer abcdefgh")) == attempts


async def test_a_password_in_the_url_is_sent_and_not_logged(caplog):
    caplog.set_level("INFO")
    seen = []
    async with scripted_server([], seen) as place, having(MCPServer(url=f"http://a:bcd@{place}")):
        assert {authorization for _, authorization in seen} == {"Basic YTpiY2Q="}
    assert "a:bcd" not in caplog.text


async def test_a_server_that_cannot_be_reached_fails_the_entry():
    async with scripted_server([], []) as place:
        with pytest.raises(ConnectionError, match="HTTP status was 404"):
            await having(MCPServer(url=f"http://{place}/wrong")).__aenter__()
    with pytest.raises(ConnectionError, match=r"could not start.*ConnectError"):
        await having(MCPServer(url=f"http://{place}")).__aenter__()


async def test_a_dead_server_is_a_fault_and_is_reconnected_to(tmp_path):
    port, mark = free_port(), tmp_path / "mark"
    command = [*SDK_SERVER, str(port)]
    server = MCPServer(url=f"http://127.0.0.1:{port}/mcp", name="sdk", retries=0, breaker=None)
    async with listening(command, port) as process, having(server) as runtime:
        text, hang = server.tool("text"), server.tool("hang")
        cut_off = asyncio.create_task(runtime.call(hang, {"path": str(mark)}))
        await until(mark.exists)
        process.kill()
        call = await cut_off
        assert (call.error.code, call.outcome) == ("connection_error", "unknown")
        call = await runtime.call(text, {"size": 1})
        assert (call.error.code, call.outcome) == ("unavailable", "none")
        async with listening(command, port) as process:
            await until(lambda: text.runner._link.session)
            assert (await runtime.call(text, {"size": 1})).value == "x"
            process.kill()
            process.wait()
            await asyncio.sleep(0)
            call = await runtime.call(text, {"size": 1})
            assert (call.error.code, call.outcome) == ("connection_error", "none")


async def test_a_cancel_is_passed_on_and_an_oversize_reply_fails_alone(tmp_path):
    port, mark = free_port(), tmp_path / "mark"
    server = MCPServer(url=f"http://127.0.0.1:{port}/mcp", name="sdk", max_reply=5_000_000)
    async with listening([*SDK_SERVER, str(port)], port), having(server) as runtime:
        call = asyncio.create_task(runtime.call(server.tool("hang"), {"path": str(mark)}))
        await until(mark.exists)
        call.cancel()
        await asyncio.wait([call])
        await until(lambda: mark.read_text() == "stopped")
        calls = (runtime.call(server.tool("text"), {"size": n}) for n in (2_000_000, 6_000_000))
        large, oversize = await asyncio.gather(*calls)
        assert (len(large.value), oversize.error.code) == (2_000_000, "reply_too_large")
        assert restarts(runtime, "sdk") == 0
