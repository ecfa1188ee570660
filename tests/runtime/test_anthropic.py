import json
from copy import deepcopy

import pytest

from heeler.models import Anthropic, Message, Usage
from heeler.models.anthropic_messages import MAX_PAUSES
from tests.support import wire_anthropic as wire
from tests.support.asking import DOUBLE, GO, answered, ask, run
from tests.support.wire import Thought
from tests.support.wire_anthropic import reply

ONE = ("double", {"n": 1})
SEARCH = {"type": "server_tool_use", "id": "srv_1", "name": "web_search", "input": {"query": "x"}}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "srv_1", "content": []}
VERSION = {"anthropic-version": "2026-10-21"}


def kinds(turn):
    return [block["type"] for block in turn["content"]]


async def test_thinking_goes_back_unchanged_and_in_its_place(server):
    turn = reply(Thought("Hm, so."), Thought("", redacted=True), "First.", ONE, Thought("And"), ONE)
    result = await run(server.model(turn, reply("ok"), wire=wire, thinking={"type": "adaptive"}))
    _, said, results = server.requests[1]["messages"]
    assert kinds(said) == [
        "thinking",
        "redacted_thinking",
        "text",
        "tool_use",
        "thinking",
        "tool_use",
    ]
    assert (kinds(results), result.output) == (["tool_result"] * 2, "ok")


async def test_native_parts_hold_neither_the_text_nor_the_arguments(server):
    turn = reply(Thought("Hm."), "Some text.", ("double", {"number": 1}))
    native = (await ask(server.model(turn, wire=wire))).message.native.json
    assert ("Hm." in native, "Some text." in native, "number" in native) == (True, False, False)


@pytest.mark.parametrize(
    "edit", [{"instructions": "New."}, {"tools": (DOUBLE,)}, {"first": Message("user", "Summary.")}]
)
async def test_thinking_is_left_out_once_what_came_before_it_has_changed(server, edit):
    turns = reply(Thought("Old"), ONE), reply(Thought("New"), ONE), reply("ok")
    model, edit = server.model(*turns, wire=wire), dict(edit)
    messages = [edit.pop("first", GO), *answered((await ask(model)).message)]
    messages += answered((await ask(model, messages, **edit)).message)
    await ask(model, messages, **edit)
    said = server.requests[2]["messages"][1::2]
    assert list(map(kinds, said)) == [["tool_use"], ["thinking", "tool_use"]]


async def test_the_test_server_refuses_an_edit_before_thinking(server):
    await run(server.model(reply(Thought("Hm."), ONE), reply("ok"), wire=wire))
    for edited in (
        lambda body: body["system"][0],
        lambda body: body["tools"][0],
        lambda body: body["messages"][0]["content"][0],
    ):
        body = deepcopy(server.requests[1])
        edited(body)["text"] = "Edited."
        assert "thinking was edited" in wire.violation(body, VERSION)


async def test_thinking_that_was_cut_off_does_not_go_back(server):
    model = server.model(reply(ONE, Thought("Hm"), stop="max_tokens"), reply("ok"), wire=wire)
    await run(model)
    assert kinds(server.requests[1]["messages"][1]) == ["tool_use"]


async def test_thinking_that_only_blank_text_follows_does_not_go_back(server):
    await run(server.model(reply(ONE, Thought("Hm"), "\n"), reply("ok"), wire=wire))
    assert kinds(server.requests[1]["messages"][1]) == ["tool_use"]


async def test_a_call_with_no_arguments_gets_an_empty_object(server):
    [call] = (await ask(server.model(reply(("now", "")), wire=wire))).message.tool_calls
    assert call.arguments == "{}"


async def test_a_paused_turn_is_continued_and_goes_back_as_one(server):
    paused = reply(Thought("Hm."), "Looking. ", SEARCH, stop="pause_turn")
    model = server.model(paused, reply(FOUND, Thought("So"), "Found.", ONE), reply("ok"), wire=wire)
    heard = []
    whole = await ask(model, on_text=heard.append)
    assert "".join(heard) == whole.message.content == "Looking. Found."
    assert (whole.cut_short, whole.usage) == (None, Usage(22, 14, 6))
    await ask(model, [GO, *answered(whole.message)])
    so_far, said = (request["messages"][1]["content"] for request in server.requests[1:])
    assert (so_far[-1], said[:4], len(said)) == (SEARCH, [*so_far, FOUND], 7)


async def test_a_turn_that_keeps_pausing_is_cut_short(server):
    turns = [reply(SEARCH, stop="pause_turn")] * (MAX_PAUSES + 1)
    assert (await ask(server.model(*turns, wire=wire))).cut_short == "pause_turn"
    assert not server.replies


async def test_a_paused_turn_with_a_call_is_cut_short(server):
    model = server.model(reply(ONE, stop="pause_turn"), wire=wire)
    assert (await ask(model)).cut_short == "pause_turn"


async def test_caching_is_asked_for_unless_it_is_turned_off(server):
    await run(server.model(reply("ok"), wire=wire))
    await ask(server.model(reply("ok"), wire=wire), tools=(DOUBLE,))
    await run(server.model(reply("ok"), wire=wire, cache=False))
    usual, without_instructions, off = server.requests
    for marked in (usual, usual["system"][-1], without_instructions["tools"][-1]):
        assert marked["cache_control"] == {"type": "ephemeral"}
    assert "cache_control" not in json.dumps(off)


@pytest.mark.parametrize("setting", ["temperature", "top_p", "top_k"])
async def test_sampling_settings_need_the_older_version(server, setting):
    for options in ({setting: 0}, {"extra_body": {setting: 0}}):
        with pytest.raises(ValueError, match=f'has no {setting}.*version="2023-06-01"'):
            Anthropic("m", **options)
    await ask(server.model(reply("ok"), wire=wire, version="2023-06-01", **{setting: 0}))
    assert server.requests[0][setting] == 0
