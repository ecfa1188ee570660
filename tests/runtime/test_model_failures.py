"""How the clients of all three formats sort replies that are not whole, and errors."""

import json

import pytest
from aiohttp import web

from tests.support.asking import ask, every_wire, failure, run
from tests.support.model_server import KEEP_ALIVES, KEY, SILENCE
from tests.support.wire import Thought

pytestmark = every_wire
ONE = ("double", {"n": 1})


def refusal(status, headers=None, **error):
    return web.json_response({"error": error}, status=status, headers=headers)


def up_to(marker, pieces):
    """The stream as far as the first piece that holds `marker`."""
    return pieces[: 1 + next(n for n, piece in enumerate(pieces) if marker in piece)]


@pytest.mark.parametrize("arguments", ['{"n": ', '{"n": 1}'])
async def test_m3_a_call_cut_by_the_token_limit_does_not_run(server, wire, arguments):
    cut = wire.reply(Thought("Hm."), ("double", arguments), stop=wire.LENGTH)
    result = await run(server.model(cut, wire.reply("Sorry."), wire=wire))
    assert (result.status, [call.status for call in result.calls]) == ("completed", ["refused"])
    assert "the reply was cut off" in json.dumps(server.requests[1][wire.CONVERSATION][-1])


async def test_m3_the_token_limit_has_one_name(server, wire):
    reply = await ask(server.model(wire.reply("Once upon", stop=wire.LENGTH), wire=wire))
    assert (reply.cut_short, reply.message.content) == ("length", "Once upon")


@pytest.mark.parametrize("stop", ["content_filter", "refusal", "schema_enforcement_failed", "new"])
async def test_any_other_stop_reason_cuts_the_reply_short(server, wire, stop):
    assert (await ask(server.model(wire.reply(ONE, stop=stop), wire=wire))).cut_short == stop


async def test_m5_a_short_delay_is_waited_out(server, wire):
    busy = refusal(429, {"retry-after-ms": "10"}, type="rate_limit_error", message="Slow down.")
    assert (await run(server.model(busy, wire.reply("ok"), wire=wire))).output == "ok"


async def test_m5_a_delay_of_days_is_not_waited_for(server, wire):
    def model():
        return server.model(refusal(429, {"Retry-After": "259200"}, message="Later."), wire=wire)

    error = await failure(model())
    assert (error.code, error.retryable, error.retry_after) == ("rate_limited", True, 259_200)
    assert (await run(model())).stop.reason == "rate_limited"


@pytest.mark.parametrize(
    ("status", "report"),
    [
        (429, {"type": "insufficient_quota", "message": "No more."}),
        (429, {"code": "organization_spend_limit_exceeded", "message": "No more."}),
        (429, {"message": "No.", "details": {"error_code": "enforced_spend_limit_reached"}}),
        (400, {"message": "You have reached your specified API usage limits."}),
        (400, {"message": "Your credit balance is too low."}),
        (402, {"message": "Pay."}),
    ],
)
async def test_m5_quota_and_spend_limits_are_final(server, wire, status, report):
    error = await failure(server.model(refusal(status, **report), wire=wire))
    assert (error.code, error.retryable) == ("quota", False)


@pytest.mark.parametrize("said", ["", "One two "])
async def test_m6_silence_trips_the_read_limit(server, wire, said):
    start, heard = up_to(b'"two "', wire.reply("One two three")) if said else [], []
    model = server.model([*start, SILENCE], wire=wire, read_timeout=0.3)
    error = await failure(model, on_text=heard.append)
    assert (error.code, error.retryable, "".join(heard)) == ("read_timeout", True, said)


async def test_m6_keep_alives_alone_trip_the_model_limit(server, wire):
    model = server.model([KEEP_ALIVES], wire=wire)
    result = await run(model, model=0.2, model_retries=0, attempts=1)
    assert (result.stop.layer, result.stop.reason) == ("model", "timeout")


async def test_m7_a_stream_that_closes_anywhere_before_its_stop_reason_is_a_fault(server, wire):
    pieces = up_to(wire.LENGTH.encode(), wire.reply("One two", ONE, stop=wire.LENGTH))
    for count in range(len(pieces)):
        error = await failure(server.model([*pieces[:count], pieces[count][:-9]], wire=wire))
        assert (error.code, error.retryable) == ("incomplete_reply", True)


async def test_m7_the_call_of_a_stream_that_closed_early_does_not_run(server, wire):
    cut = up_to(wire.LENGTH.encode(), wire.reply("Draft", ONE, stop=wire.LENGTH))[:-1]
    result = await run(server.model(cut, wire.reply("ok"), wire=wire))
    assert (result.output, len(result.calls)) == ("ok", 0)
    assert server.requests[0] == server.requests[1]


@pytest.mark.parametrize(
    "report",
    [
        {"code": "context_length_exceeded", "message": "Too much."},
        {"type": "invalid_request_error", "message": "prompt is too long: 9 tokens > 8 maximum"},
        {"type": "exceed_context_size_error", "code": 400, "message": "request (6021 tokens)"},
        {"type": "BadRequestError", "message": "This model's maximum context length is 8 tokens."},
    ],
    ids=["openai", "anthropic", "llama.cpp", "vllm"],
)
async def test_context_overflow_is_told_from_a_body_and_from_an_event(server, wire, report):
    event = wire.error(report.get("type", report.get("code")), report["message"])
    for reply in (refusal(400, **report), web.json_response(report, status=400), [event]):
        error = await failure(server.model(reply, wire=wire))
        assert (error.code, error.retryable) == ("context_overflow", False)


async def test_context_overflow_is_told_from_a_413_and_from_a_stop_reason(server, wire):
    for reply in (web.Response(status=413), wire.reply(ONE, stop="model_context_window_exceeded")):
        error = await failure(server.model(reply, wire=wire))
        assert (error.code, error.retryable) == ("context_overflow", False)


@pytest.mark.parametrize(
    ("kind", "code", "retryable"),
    [
        ("overloaded_error", "overloaded", True),
        ("rate_limit_exceeded", "rate_limited", True),
        ("api_error", "server_error", True),
        ("never_seen", "server_error", True),
        ("insufficient_quota", "quota", False),
        ("billing_error", "quota", False),
        ("authentication_error", "unauthorized", False),
        ("invalid_request_error", "bad_request", False),
        ("bio_policy", "bad_request", False),
    ],
)
async def test_an_error_in_the_stream_is_sorted_by_its_type(server, wire, kind, code, retryable):
    start = up_to(b'"One "', wire.reply("One two"))
    error = await failure(server.model([*start, wire.error(kind, "It broke.")], wire=wire))
    assert (error.code, error.retryable, "It broke." in str(error)) == (code, retryable, True)


async def test_no_part_of_a_key_is_left_in_an_error_that_is_cut(server, wire):
    error = await failure(server.model([wire.error("api_error", f"{KEY} " * 200)], wire=wire))
    assert not any(part in str(error) for part in (KEY[:4], KEY[-4:]))


@pytest.mark.parametrize("data", [b"<html>", b"[1]", b'{"type": 1, "choices": 1}'])
async def test_a_garbled_stream_is_a_fault(server, wire, data):
    error = await failure(server.model([b"data: " + data + b"\n\n"], wire=wire))
    assert (error.code, error.retryable) == ("bad_reply", True)


async def test_a_reply_has_a_limit_on_calls(server, wire):
    error = await failure(server.model(wire.reply(*[("double", "")] * 1025), wire=wire))
    assert (error.code, "more than 1024 calls" in str(error)) == ("bad_reply", True)
