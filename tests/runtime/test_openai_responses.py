import pytest

from tests.support import wire_responses as wire
from tests.support.asking import GO, answered, ask, failure, run
from tests.support.wire import Thought, event
from tests.support.wire_responses import reply, response

ONE = ("double", {"n": 1})
CALL = {"type": "function_call", "call_id": "c", "name": "double", "arguments": '{"n": 1}'}


def kinds(request):
    return [item["type"] for item in request["input"]]


async def test_reasoning_goes_back_unchanged_and_in_its_place(server):
    turn = reply(Thought("Hm."), "First.", Thought("", redacted=True), ONE)
    await run(server.model(turn, reply("ok"), wire=wire, reasoning={"effort": "low"}))
    sent = server.requests[1]
    assert kinds(sent)[1:-1] == ["reasoning", "message", "reasoning", "function_call"]
    assert (sent["store"], sent["include"]) == (False, ["reasoning.encrypted_content"])


async def test_reasoning_that_leads_to_nothing_does_not_go_back(server):
    turn = reply(ONE, Thought("Hm"), stop="max_output_tokens")
    await run(server.model(turn, reply("ok"), wire=wire))
    assert "reasoning" not in kinds(server.requests[1])


async def test_reasoning_that_is_only_an_id_is_not_kept(server):
    output = [{"type": "reasoning", "id": "rs_1", "summary": []}, {**CALL, "id": "fc_1"}]
    ended = event("response.completed", response=response("completed", output))
    message = (await ask(server.model([ended], wire=wire))).message
    assert (len(message.tool_calls), message.native) == (1, None)


async def test_the_phase_of_a_message_goes_back(server):
    model = server.model(reply("First.", ONE, phase="commentary"), reply("ok"), wire=wire)
    await ask(model, [GO, *answered((await ask(model)).message)])
    assert server.requests[1]["input"][1]["phase"] == "commentary"


async def test_a_refusal_is_heard_and_cuts_the_reply_short(server):
    item, heard = {"type": "message", "content": [{"type": "refusal", "refusal": "No, sorry."}]}, []
    turn = [
        event("response.refusal.delta", output_index=0, delta="No, "),
        event("response.output_item.done", output_index=0, item=item),
        event("response.completed", response=response("completed", [item])),
    ]
    said = await ask(server.model(turn, wire=wire), on_text=heard.append)
    assert (said.cut_short, heard) == ("refusal", ["No, ", "sorry."])


@pytest.mark.parametrize(
    ("given", "code"),
    [("server_error", "server_error"), ("context_length_exceeded", "context_overflow")],
)
async def test_a_failed_response_is_sorted_by_its_error_alone(server, given, code):
    error = {"code": given, "message": "It broke."}
    failed = response("failed", error=error, instructions="Mind the spend limit.")
    model = server.model([event("response.failed", response=failed)], wire=wire)
    assert (await failure(model)).code == code


@pytest.mark.parametrize(("limit", "cut_short"), [(7, "length"), (8, None)])
async def test_m3_a_reply_that_used_every_token_is_cut_short_though_called_complete(
    server, limit, cut_short
):
    assert (await ask(server.model(reply(ONE), wire=wire, max_tokens=limit))).cut_short == cut_short


async def test_m7_a_call_that_never_ends_is_a_fault(server):
    turn = [piece for piece in reply(ONE) if b"output_item.done" not in piece]
    assert (await failure(server.model(turn, wire=wire))).retryable


async def test_items_may_come_without_an_index(server):
    items = [CALL, {**CALL, "call_id": "d"}]
    turn = [
        event(f"response.output_item.{at}", item=it) for at in ("added", "done") for it in items
    ]
    turn.append(event("response.completed", response=response("completed", items)))
    calls = (await ask(server.model(turn, wire=wire))).message.tool_calls
    assert [call.id for call in calls] == ["c", "d"]
