"""HTTP tools against a real server."""

import socket

import pytest
from aiohttp import web

from heeler import http_tool
from heeler.config import Config
from tests.config.files import agent
from tests.support.agents import call_once
from tests.support.web import serving


async def echo(request):
    return web.json_response([request.method, request.raw_path, await request.text()])


async def test_the_text_of_the_model_stays_text():
    params = {"tags": list[str], "since": {"sent_as": "from"}, "n": {"type": int, "default": None}}
    text = "a/b?c#d&e=%2e é\r\n"
    escaped = "a%2Fb%3Fc%23d%26e%3D%252e%20%C3%A9%0D%0A"
    async with serving(echo) as url:
        get = http_tool("get", url + "/café/{id}?q={id}", effect="read", params=params)
        result = await call_once(get, {"id": text, "tags": ["x", "y"], "since": text})
    path = f"/caf%C3%A9/{escaped}?q={escaped}&tags=x&tags=y&from={escaped}"
    assert result.calls[0].value == ["GET", path, ""]


@pytest.mark.parametrize("value", ["", ".", "..", "../admin", "a\\..\\b"])
async def test_a_value_that_would_leave_its_place_in_the_path_is_refused(value):
    async with serving(echo) as url:
        result = await call_once(http_tool("t", url + "/a/{id}", effect="write"), {"id": value})
    assert (result.calls[0].status, result.status) == ("refused", "completed")


@pytest.mark.parametrize(
    ("url", "options", "expected"),
    [
        ("http://{host}/a", {}, "not in its host"),
        ("http://127.0.0.1:{port}/a", {}, "not in its host"),
        ("http://127.0.0.1{path}", {}, "not in its host"),
        ("{scheme}://127.0.0.1/", {}, "url must be"),
        ("http://127.0.0.1/{a b}", {}, "slot is a name"),
        ("http://127.0.0.1/{id}", {"headers": {"X-Id": "{id}"}}, "cannot go in a header"),
        ("http://127.0.0.1/", {"headers": {"idempotency-key": "1"}}, "count as one"),
        ("http://127.0.0.1/", {"params": {"from": str}}, "sent_as"),
    ],
)
def test_an_unsafe_declaration_is_refused(url, options, expected):
    with pytest.raises(ValueError, match=expected):
        http_tool("t", url, effect="read", **options)


@pytest.mark.parametrize(
    ("effect", "statuses", "outcome"),
    [
        ("write", [204], "done"),
        ("write", [422], "none"),
        ("write", [429, 200], "done"),
        ("write", [303], "unknown"),
        ("write", [408], "unknown"),
        ("write", [503], "unknown"),
        ("keyed", [503, 200], "done"),
        ("keyed", [503, 409], "unknown"),
    ],
)
async def test_the_outcome_follows_from_the_status(effect, statuses, outcome):
    sent = []

    async def reply(request):
        sent.append(statuses[min(len(sent), len(statuses) - 1)])
        return web.Response(status=sent[-1], headers={"Retry-After": "0", "Location": "/next"})

    async with serving(reply) as url:
        result = await call_once(http_tool("t", url, effect=effect), {})
    assert (result.calls[0].outcome, sent) == (outcome, statuses)


async def test_a_write_is_known_not_to_have_happened_only_if_nothing_was_sent():
    async def hang_up(request):
        request.transport.abort()
        return web.Response()

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        refused = await call_once(http_tool("t", url, effect="write", retries=0), {})
    async with serving(hang_up) as url:
        broken = await call_once(http_tool("t", url, effect="write"), {})
    assert (refused.calls[0].outcome, broken.calls[0].outcome) == ("none", "unknown")


async def test_a_tool_from_a_file_sends_its_token_key_and_body(write, monkeypatch):
    seen = []

    async def deny(request):
        headers = request.headers
        seen.append(headers["Authorization"])
        seen.extend([headers["Idempotency-Key"], request.raw_path, await request.json()])
        return web.Response(status=403, text=f"Not with {headers['Authorization']}")

    entry = """
        [tools.order]
        url = { env = "SHOP_URL", suffix = "/orders" }
        effect = "keyed"
        headers.Authorization = { env = "SHOP_TOKEN", prefix = "Bearer " }
        params.skus = "string[]"
        params.size = { choices = ["S", "M"], default = "M" }
        params.note = { required = false }
        params.dry = { type = "boolean", default = false, place = "query" }
    """
    async with serving(deny) as url:
        monkeypatch.setenv("SHOP_URL", url)
        monkeypatch.setenv("SHOP_TOKEN", "token-123")
        path = write(agent("order", calls="{ tool = 'order', args.skus = ['A'] }"), entry)
        async with Config.load(path).runtime(store=":memory:") as runtime:
            [call] = (await runtime.run("shop", "Go")).calls
    assert seen == ["Bearer token-123", call.key, "/orders?dry=false", {"skus": ["A"], "size": "M"}]
    assert call.error.message == "HTTP 403: Not with [secret]"
