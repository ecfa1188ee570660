"""`ctx.http` against a real server."""

import pytest
from aiohttp import web

from heeler import Context, tool
from heeler.testing import Call
from tests.support.agents import call_once, play
from tests.support.waiting import forever
from tests.support.web import serving


async def fetch(ctx: Context, url: str, method: str = "POST"):
    response = await ctx.http.request(method, url)
    return [response.status, await response.text()]


@pytest.mark.parametrize("isolation", ["loop", "process"])
@pytest.mark.parametrize("effect", ["keyed", "read"])
async def test_a_keyed_tool_sends_one_key_with_every_try(effect, isolation):
    keys = []

    async def busy_once(request):
        keys.append(request.headers.get("Idempotency-Key"))
        return web.Response(status=201 if keys[1:] else 503, headers={"Retry-After": "0"})

    async with serving(busy_once) as url:
        result = await call_once(tool(effect=effect, isolation=isolation)(fetch), {"url": url})
    [call] = result.calls
    assert (call.value, keys) == ([201, ""], [call.key if effect == "keyed" else None] * 2)


async def test_the_read_limit_ends_a_silence_and_names_its_stage():
    async with serving(lambda _: forever()) as url:
        result = await call_once(tool(effect="write", read_timeout=0.05)(fetch), {"url": url})
    error = result.calls[0].error
    assert (error.code, error.stage, result.status) == ("timeout", "read", "needs_review")


@pytest.mark.parametrize(
    ("options", "limits"),
    [({}, [5, 10]), ({"kind": "internal"}, [3, 8]), ({"timeout": 90}, [5, None])],
)
def test_the_limits_go_by_kind_and_an_explicit_timeout_lifts_that_on_reading(options, limits):
    declared = tool(effect="read", **options)(fetch)
    assert [declared.connect_timeout, declared.read_timeout] == limits


@pytest.mark.parametrize("method", ["POST", "PUT", "DELETE"])
async def test_a_write_is_not_sent_again_when_a_reused_connection_breaks(method):
    seen = []

    async def hang_up_on_changes(request):
        seen.append(request.method)
        if request.method != "GET":
            request.transport.close()
        return web.Response()

    async with serving(hang_up_on_changes) as url:
        script = [Call("fetch", {"url": url, "method": each}) for each in ("GET", method)]
        result = await play([*script, "done"], [tool(effect="write")(fetch)])
    assert (seen, result.calls[1].outcome) == (["GET", method], "unknown")


async def test_a_4xx_is_the_tools_to_read_and_no_cookie_is_kept():
    async def deny(request):
        return web.Response(
            status=403, text=str(dict(request.cookies)), headers={"Set-Cookie": "a=b"}
        )

    async with serving(deny) as url:
        ask = Call("fetch", {"url": url.replace("127.0.0.1", "localhost")})
        result = await play([ask, ask, "done"], [tool(effect="read")(fetch)])
    assert [call.value for call in result.calls] == [[403, "{}"]] * 2


async def test_a_body_past_the_limit_is_refused(monkeypatch):
    async def flood(request):
        return web.Response(body=b"x" * 1001)

    monkeypatch.setattr("heeler.tool_http.MAX_BODY", 1000)
    async with serving(flood) as url:
        result = await call_once(tool(effect="read")(fetch), {"url": url})
    assert "limit of 1,000 bytes" in result.calls[0].error.message


def plain(ctx: Context):
    return ctx.http


async def test_a_plain_tool_is_told_that_it_needs_a_loop():
    result = await call_once(tool(effect="read")(plain))
    assert "make this tool `async def`" in result.calls[0].error.message
