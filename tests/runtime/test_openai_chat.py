import asyncio
import socket
import time
from email.utils import formatdate

import pytest
from aiohttp import web

from heeler import Agent, Runtime
from heeler.models import ModelError, OpenAIChat, Request, Usage
from tests.support.asking import GO, ask, failure, run
from tests.support.model_server import (
    SILENCE,
    calls,
    chunk,
    ending,
    says,
    sse,
    violation,
)
from tests.support.web import serving


async def test_parallel_calls_are_put_together_from_interleaved_deltas(server):
    turn = calls(("double", {"n": 1}), ("double", {"n": 20}))
    result = await run(server.model(turn, says("Two and forty.")))
    assert ([call.value for call in result.calls], result.output) == ([2, 40], "Two and forty.")
    assert result.usage == Usage(22, 14)
    assert server.requests[1]["messages"][-2:] == [
        {"role": "tool", "content": "2", "tool_call_id": "id0"},
        {"role": "tool", "content": "40", "tool_call_id": "id1"},
    ]


async def test_settings_are_sent_and_unset_ones_are_not(server):
    await run(server.model(says("ok"), temperature=0, max_tokens=9, extra_body={"top_k": 4}))
    [sent] = server.requests
    assert (sent["temperature"], sent["max_tokens"], sent["top_k"]) == (0, 9, 4)
    assert "top_p" not in sent
    assert sent["tools"][0]["function"]["description"] == "Double a number."


async def test_history_comes_between_the_instructions_and_the_prompt(server):
    call = {"id": "h", "type": "function", "function": {"name": "double", "arguments": '{"n":1}'}}
    history = [
        {"role": "user", "content": "Double 1."},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "content": "2", "tool_call_id": "h"},
    ]
    await run(server.model(says("ok")), history)
    assert server.requests[0]["messages"][1:] == [*history, {"role": "user", "content": "go"}]


@pytest.mark.parametrize("finish", ["tool_calls", "length"])
async def test_broken_arguments_do_not_poison_the_next_request(server, finish):
    result = await run(server.model(calls(("double", '{"n": '), finish=finish), says("Sorry.")))
    assert (result.status, result.calls[0].status) == ("completed", "refused")


@pytest.mark.parametrize("ids", [("", ""), ("same", "same")])
async def test_calls_without_proper_ids_get_their_own(server, ids):
    function = {"name": "double", "arguments": '{"n": 1}'}
    parts = [{"index": n, "id": given, "function": function} for n, given in enumerate(ids)]
    result = await run(server.model([chunk({"tool_calls": parts}), *ending("stop")], says("ok")))
    assert [call.value for call in result.calls] == [2, 2]


async def test_reasoning_goes_back_unchanged(server):
    turn = [chunk({"reasoning_content": "Hm. "}), *calls(("double", {"n": 1}))]
    await run(server.model(turn, says("ok")))
    assert server.requests[1]["messages"][-2]["reasoning_content"] == "Hm. "


async def test_a_refusal_is_heard_and_cuts_the_reply_short(server):
    heard = []
    model = server.model([chunk({"refusal": "No."}), *ending("stop")])
    reply = await ask(model, on_text=heard.append)
    assert (reply.cut_short, reply.message.content, heard) == ("refusal", "No.", ["No."])


async def test_a_large_request_and_a_large_line_get_through(server):
    text = "é" * 3_000_000
    reply = await ask(server.model([chunk({"content": text}), *ending("stop")]), text)
    assert reply.message.content == server.requests[0]["messages"][0]["content"] == text


async def test_a_server_that_never_completes_the_handshake_trips_the_connect_limit():
    with socket.create_server(("127.0.0.1", 0)) as mute:
        url = f"https://127.0.0.1:{mute.getsockname()[1]}/v1"
        result = await run(OpenAIChat("m", base_url=url, connect_timeout=0.1), model_retries=0)
    assert (result.stop.layer, result.stop.reason) == ("model", "connect_timeout")


async def test_a_refused_connection_names_the_host():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{closed.getsockname()[1]}"
        error = await failure(OpenAIChat("m", base_url=f"http://{host}/v1"))
    assert (error.code, host in str(error)) == ("connection_error", True)


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        (says("cut off here")[:-3], "incomplete_reply"),
        (calls(("double", {"n": 1}))[:-3], "incomplete_reply"),
        ([sse({"error": {"message": "overloaded"}})], "server_error"),
        ([b"data: <html>\n\n"], "bad_reply"),
    ],
)
async def test_a_stream_that_is_not_whole_is_a_fault(server, reply, code):
    error = await failure(server.model(reply))
    assert (error.code, error.retryable) == (code, True)


@pytest.mark.parametrize(
    ("status", "body", "headers", "code", "retryable", "delay"),
    [
        (429, "slow", {"Retry-After": "3"}, "rate_limited", True, 3),
        (429, "see /billing", {"retry-after-ms": "250"}, "rate_limited", True, 0.25),
        (429, "slow", {"Retry-After": "soon"}, "rate_limited", True, None),
        (429, '{"error": {"code": "insufficient_quota"}}', {}, "quota", False, None),
        (529, "<html>busy</html>", {}, "overloaded", True, None),
        (400, '{"error": {"message": "too long"}}', {}, "bad_request", False, None),
        (307, "", {"Location": "/elsewhere"}, "bad_request", False, None),
        (200, "{}", {}, "bad_reply", False, None),
    ],
)
async def test_http_errors_are_sorted(server, status, body, headers, code, retryable, delay):
    error = await failure(server.model(web.Response(status=status, text=body, headers=headers)))
    assert (error.code, error.retryable, error.retry_after) == (code, retryable, delay)


@pytest.mark.parametrize(
    ("answers", "outcomes"),
    [
        ([True, False, True], ["ok", "ok"]),
        ([True, False, False], ["ok", "connection_error"]),
        ([False], ["connection_error"]),
    ],
)
async def test_a_request_is_sent_once_more_only_if_a_kept_connection_broke(answers, outcomes):
    left, found = list(answers), []

    async def answer_or_hang_up(request):
        await request.read()
        if not left.pop(0):
            request.transport.close()
        return web.Response(body=b"".join(says("ok")), content_type="text/event-stream")

    async with (
        serving(answer_or_hang_up) as url,
        OpenAIChat("m", base_url=url).connect() as respond,
    ):
        for _ in outcomes:
            try:
                found.append((await respond(Request("", (GO,), (), True))).message.content)
            except ModelError as error:
                found.append(error.code)
    assert (found, left) == (outcomes, [])


async def test_retry_after_may_be_a_date(server):
    headers = {"Retry-After": formatdate(time.time() + 86_400, usegmt=True)}
    error = await failure(server.model(web.Response(status=503, headers=headers)))
    assert error.retry_after == pytest.approx(86_400, rel=0.01)


async def test_a_fault_is_retried(server):
    busy = web.Response(status=503, headers={"Retry-After": "0"})
    assert (await run(server.model(busy, says("ok")))).output == "ok"


async def test_a_whole_reply_is_kept_though_its_stream_starts_and_ends_oddly(server):
    reply = [b"\xef\xbb\xbf", chunk({"content": "Do not pay."}, "stop"), SILENCE]
    assert (await ask(server.model(reply, read_timeout=0.5))).message.content == "Do not pay."


@pytest.mark.parametrize(
    "options", [{"api_key": "sk-wrong-secret"}, {"headers": {"Authorization": "Bearer sk-secret"}}]
)
async def test_a_refused_key_is_kept_out_of_the_error(server, options):
    result = await run(server.model(**options))
    assert result.stop.reason == "unauthorized"
    assert "Wrong key: Bearer [secret]" in result.stop.message


async def test_more_than_a_hundred_requests_can_be_open_at_once(server):
    model = server.model(*[[SILENCE]] * 120)
    async with Runtime([Agent("a", model=model)], store=":memory:", drain=0) as runtime:
        for _ in range(120):
            await runtime.submit("a", "go")
        async with asyncio.timeout(20):
            while len(server.requests) < 120:
                server.silent.clear()
                await server.silent.wait()


def test_the_test_server_refuses_a_call_without_its_result():
    call = {"id": "1", "function": {"name": "a", "arguments": "{}"}}
    messages = [{"role": "assistant", "content": "", "tool_calls": [call]}]
    assert "no result" in violation({"model": "m", "stream": True, "messages": messages})
