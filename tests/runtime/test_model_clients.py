"""What holds for the clients of all three formats."""

import json

import pytest
from aiohttp import web
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from heeler import Agent, Runtime
from heeler.models import Message, Native, ToolCall, Usage
from tests.support.asking import DOUBLE, GO, answered, ask, every_wire, failure, run
from tests.support.model_server import KEY, WIRES
from tests.support.web import serving
from tests.support.wire import Thought

pytestmark = every_wire
ONE = ("double", {"n": 1})


async def test_parallel_calls_run_and_their_tokens_are_counted(server, wire):
    turns = wire.reply("Let me see.", ONE, ("double", {"n": 20})), wire.reply("Two and forty.")
    result = await run(server.model(*turns, wire=wire))
    assert ([call.value for call in result.calls], result.output) == ([2, 40], "Two and forty.")
    assert result.usage == Usage(input_tokens=22, output_tokens=14, cached_tokens=6)
    assert len(server.peers) == 1


async def test_the_pieces_that_are_heard_add_up_to_the_text(server, wire):
    heard = []
    turn = wire.reply(Thought("Hm."), " One\x00 é ", ONE, "and two.")
    reply = await ask(server.model(turn, wire=wire), on_text=heard.append)
    assert heard == [" ", "One\ufffd ", "é ", "and ", "two."]
    assert "".join(heard) == reply.message.content


async def test_a_plain_reply_has_nothing_native(server, wire):
    reply = await ask(server.model(wire.reply("Let me see.", ONE, ONE), wire=wire))
    assert (len(reply.message.tool_calls), reply.message.native) == (2, None)


async def test_each_request_begins_as_the_one_before_did_even_in_the_last_step(server, wire):
    turns = [wire.reply(Thought("Hm."), "So.", ONE) for _ in range(3)]
    await run(server.model(*turns, wire.reply("ok"), wire=wire), max_steps=4)
    *earlier, last = server.requests
    assert last.pop("tool_choice") in ("none", {"type": "none"})
    for before, after in zip(earlier, server.requests[1:], strict=True):
        assert list(before)[-1] == wire.CONVERSATION
        assert json.dumps(after).startswith(json.dumps(before).removesuffix("]}"))


@pytest.mark.parametrize("other", WIRES.values(), ids=WIRES)
async def test_a_conversation_goes_on_with_another_model_and_comes_back(server, wire, other):
    messages = [GO]
    for each, name in [(wire, "tiny"), (other, "other"), (wire, "tiny")]:
        thoughts = [Thought("Hm.")] if name == "tiny" else []
        model = server.model(each.reply(*thoughts, "So.", ONE), wire=each, name=name)
        messages += answered((await ask(model, messages, tools=(DOUBLE,))).message)
    assert [json.dumps(sent).count("So.") for sent in server.requests] == [0, 1, 2]
    assert "Hm." in json.dumps(server.requests[2])


async def test_a_history_may_hold_one_reply_twice(server, wire):
    model = server.model(wire.reply(Thought("Hm."), "So.", ONE), wire.reply("ok"), wire=wire)
    step = answered((await ask(model)).message)
    await ask(model, [GO, *step, *step])
    assert json.dumps(server.requests[1]).count("So.") == 2


async def test_an_edit_to_a_message_is_not_undone_by_its_native_parts(server, wire):
    model = server.model(wire.reply(Thought("Hm."), "hunter2", ONE), wire.reply("ok"), wire=wire)
    said = (await ask(model)).message
    edited = Message("assistant", "[it was hidden]", said.tool_calls, native=said.native)
    await ask(model, [GO, *answered(edited)])
    sent = json.dumps(server.requests[1])
    assert ("hunter2" in sent, "[it was hidden]" in sent) == (False, True)


async def test_results_follow_their_calls_when_ids_are_replaced(server, wire):
    ids = ["é", "é", "x" * 99]
    calls = tuple(ToolCall(it, "double", f'{{"n":{n}}}') for n, it in enumerate(ids))
    results = [Message("tool", f"result {n}", (), ids[n]) for n in (2, 0, 1)]
    model = server.model(wire.reply("ok"), wire=wire)
    await ask(model, [GO, Message("assistant", "", calls), *results])
    sent = json.dumps(server.requests[0])
    order = [f"call0000{n}" for n in (2, 0, 1)], [f"result {n}" for n in (2, 0, 1)]
    assert [sorted(each, key=sent.rindex) for each in order] == list(order)


texts = st.sampled_from(["", " \n", "text", "\ud800"])
ids = st.sampled_from(["", "a", "b", "call00001", "functions.f:0", "x" * 99, "é"])
arguments = st.sampled_from(
    ["", "{}", '{"n": 1}', '{"n": ', "[1]", '{"n": "\\ud800"}', '{"n":' * 900 + "1" + "}" * 900]
)
natives = st.builds(
    Native,
    st.sampled_from(["anthropic-messages", "openai-responses", "other"]),
    st.sampled_from(["", "[]", '{"origin": "x", "parts": [{"kind": "other"}]}']),
)
calls = st.builds(ToolCall, ids, st.sampled_from(["double", "", "a.b", "n" * 99]), arguments)
messages = st.builds(
    Message,
    st.sampled_from(["user", "assistant", "tool"]),
    texts,
    st.lists(calls, max_size=3).map(tuple),
    st.none() | ids,
    st.none() | texts,
    st.none() | natives,
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=150)
@given(conversation=st.lists(messages, max_size=8), instructions=texts)
async def test_any_list_of_messages_makes_a_valid_request(server, wire, conversation, instructions):
    model = server.model(wire.reply("ok"), wire=wire)
    reply = await ask(model, conversation, instructions=instructions, tools=(DOUBLE,))
    assert reply.message.content == "ok"


async def test_the_providers_own_tools_are_listed_beside_the_agents(server, wire):
    own = {"type": "function", "function": {"name": "own", "parameters": {"type": "object"}}}
    if wire is not WIRES["chat"]:
        own = {"type": "web_search", "name": "web_search"}
    await run(server.model(wire.reply("ok"), wire=wire, extra_body={"tools": [own]}))
    first, second = server.requests[0]["tools"]
    assert (first, "double" in json.dumps(second)) == (own, True)


async def test_the_key_in_the_environment_is_not_sent_to_another_server(server, wire, monkeypatch):
    monkeypatch.setenv(wire.KEY_VARIABLE, KEY)
    assert "Wrong key: None" in str(await failure(server.model(wire=wire, api_key=None)))


def test_the_key_in_the_environment_is_for_the_providers_own_host_only(wire, monkeypatch):
    monkeypatch.setenv(wire.KEY_VARIABLE, KEY)
    host = f"api.{wire.KEY_VARIABLE.partition('_')[0].lower()}.com"
    assert wire.CLIENT("m").secrets == (KEY,)
    for url in (f"http://{host}/v1", f"https://{host}.example/v1", f"https://{host}@example/v1"):
        assert wire.CLIENT("m", base_url=url).secrets == ()


async def test_a_missing_key_is_refused_at_start(wire, monkeypatch):
    monkeypatch.delenv(wire.KEY_VARIABLE, raising=False)
    model = wire.CLIENT("m", headers={"X-Title": "app"})
    with pytest.raises(ValueError, match=f"Set {wire.KEY_VARIABLE}"):
        await Runtime([Agent("a", model=model)], store=":memory:").__aenter__()


def test_a_model_names_its_secrets_and_nothing_else(wire):
    random = "f3a9c2e1b7d84f60a5c3e9d1"
    headers = {"X-Auth": "Token gateway-pass", "X-Pass": random, "X-Title": "long-app-title"}
    url = "http://me:p%40ssword1@127.0.0.1/v1?key=in-the-query&api-version=2026-01-01"
    model = wire.CLIENT("m", base_url=url, api_key=KEY, headers=headers)
    secrets = {KEY, "gateway-pass", random, "p%40ssword1", "p@ssword1", "in-the-query"}
    assert set(model.secrets) == secrets | {"bWU6cEBzc3dvcmQx"}  # as basic authentication sends it
    assert not any(secret in repr(model) for secret in secrets)


async def test_a_proxy_in_the_environment_is_used(server, wire, monkeypatch):
    async def proxy(request):
        return web.Response(status=502, text=f"asked for {request.raw_path}")

    for variable in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(variable, raising=False)
    async with serving(proxy) as url:
        monkeypatch.setenv("http_proxy", url)
        error = await failure(server.model(wire=wire))
    assert f"asked for {server.url.removesuffix('/v1')}{wire.PATH}" in str(error)
