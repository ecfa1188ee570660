"""Whatever a provider sends, a client gives a reply that can be used, or a named fault."""

import asyncio
import json
from contextlib import AsyncExitStack

import pytest
from aiohttp import web
from hypothesis import given, settings
from hypothesis import strategies as st

from heeler.models import ModelError, Request
from tests.support import wire_anthropic, wire_chat, wire_responses
from tests.support.asking import DOUBLE, GO, answered
from tests.support.fuzzing import with_a_bad_value, with_bad_bytes
from tests.support.model_server import WIRES
from tests.support.web import serving
from tests.support.wire import Thought

FAULTS = {"bad_reply", "incomplete_reply", "server_error", "overloaded", "bad_request"}
PARTS = (Thought("Hm, so."), "Let me sée.", ("double", {"n": 1}), ("double", {}))
SEARCH = {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {"q": 1}}


class Parrot:
    """A client, and a server that answers it with any bytes."""

    def __init__(self, wire, run):
        self.wire, self.run, self.stream = wire, run, b""
        # Made once, since their ids differ each time and Hypothesis needs the same draws.
        self.usual = self.events(*PARTS, *[SEARCH] * (wire is wire_anthropic))

    async def start(self, stack):
        url = await stack.enter_async_context(serving(self._answer))
        model = self.wire.CLIENT("m", base_url=url)
        self._respond = await stack.enter_async_context(model.connect())

    def hears(self, stream, messages=(GO,)):
        """The reply, or the error."""
        self.stream, heard = stream, []
        try:
            reply = self.run(self._respond(Request("", messages, (DOUBLE,), True, heard.append)))
        except ModelError as error:
            return error
        assert "".join(heard) == reply.message.content
        return reply

    def events(self, *parts):
        """The data of each."""
        body = {"model": "m", "messages": []}
        pieces = [it(body) if callable(it) else it for it in self.wire.reply(*parts)]
        return [line[6:] for line in b"".join(pieces).splitlines() if line.startswith(b"data: ")]

    async def _answer(self, request):
        await request.json()
        return web.Response(body=self.stream, content_type="text/event-stream")


def stream_of(events):
    return b"".join(b"data: %b\n\n" % data for data in events)


@pytest.fixture(scope="module", params=WIRES.values(), ids=WIRES)
def parrot(request):
    loop, stack = asyncio.new_event_loop(), AsyncExitStack()
    parrot = Parrot(request.param, loop.run_until_complete)
    parrot.run(parrot.start(stack))
    yield parrot
    parrot.run(stack.aclose())
    loop.close()


def only(wire):
    return pytest.mark.parametrize("parrot", [wire], indirect=True, ids=[wire.CLIENT.__name__])


@st.composite
def damaged(draw, whole):
    events = list(whole)
    for _ in range(draw(st.integers(1, 3))):
        place, other = draw(st.tuples(*[st.integers(0, len(whole) - 1)] * 2))
        how = draw(st.sampled_from(["value", "value", "value", "bytes", "lose", "repeat"]))
        if how == "value" and whole[place] != b"[DONE]":
            events[place] = draw(with_a_bad_value(whole[place]))
        elif how == "bytes":
            events[place] = draw(with_bad_bytes(whole[place]))
        else:
            events[place] = whole[other] if how == "repeat" else b""
    return events


def check_usable(parrot, reply):
    calls, usage = reply.message.tool_calls, reply.usage
    assert len({call.id for call in calls}) == len(calls)
    counts = usage.input_tokens, usage.output_tokens, usage.cached_tokens
    assert all(0 <= count < 2**53 for count in counts)
    after = parrot.hears(stream_of(parrot.events("Done.")), (GO, *answered(reply.message)))
    assert after.message.content == "Done."


@settings(max_examples=60)
@given(st.data())
def test_a_damaged_stream_gives_a_reply_that_can_be_sent_back_or_a_named_fault(parrot, data):
    events = parrot.usual.copy()
    if data.draw(st.integers(0, 9)) == 9:
        events[-2:] = [b'{"type": "error", "error": {"type": "overloaded", "message": "Busy."}}']
    outcome = parrot.hears(stream_of(data.draw(damaged(events))))
    if isinstance(outcome, ModelError):
        assert outcome.code in FAULTS
    else:
        check_usable(parrot, outcome)


@settings(max_examples=40)
@given(st.data(), st.sampled_from([b"", b"\n\n", b"\xff\n\n"]))
def test_a_stream_that_breaks_off_anywhere_gives_no_partial_call(parrot, data, ending):
    stream = stream_of(parrot.usual)
    lost = data.draw(st.integers(0, len(stream)))
    outcome = parrot.hears(stream[: len(stream) - lost] + ending)
    if isinstance(outcome, ModelError):
        assert (outcome.code in FAULTS, outcome.retryable) == (True, True)
    else:
        assert outcome.message == parrot.hears(stream).message


@only(wire_chat)
def test_a_call_that_follows_the_stop_reason_counts_only_if_the_stream_ends_well(parrot):
    *calls, stop, _usage, done = parrot.events(("double", {"n": 1}))
    assert parrot.hears(stream_of([stop, *calls[:-1]])).code == "incomplete_reply"
    [call] = parrot.hears(stream_of([stop, *calls, done])).message.tool_calls
    assert json.loads(call.arguments) == {"n": 1}


@only(wire_chat)
def test_an_id_that_is_made_up_for_a_call_does_not_replace_another_call(parrot):
    stream = stream_of(parrot.events(("a", {}), ("b", {})))
    reply = parrot.hears(stream.replace(b"id0", b"call_1_1").replace(b"id1", b""))
    assert [call.name for call in reply.message.tool_calls] == ["a", "b"]


def test_absurd_token_counts_neither_refund_nor_overflow(parrot):
    stream = stream_of(parrot.events("Hi."))
    for count in (b"-7", b"7" * 30):
        check_usable(parrot, parrot.hears(stream.replace(b'_tokens": 7', b'_tokens": ' + count)))


@only(wire_anthropic)
def test_thinking_that_is_no_text_is_a_garbled_stream(parrot):
    stream = stream_of(parrot.events(*PARTS)).replace(b'"thinking": ""', b'"thinking": [1]')
    assert parrot.hears(stream).code == "bad_reply"


@only(wire_responses)
def test_a_part_that_is_nested_too_deeply_to_send_back_is_a_garbled_stream(parrot):
    deep = b'"deep": %b, "summary":' % (b"[" * 150 + b"]" * 150)
    stream = stream_of(parrot.events(*PARTS)).replace(b'"summary":', deep)
    assert parrot.hears(stream).code == "bad_reply"
