"""Typed answers and arguments, streamed text, fallback models, and the limits on tokens."""

import asyncio
import json
from dataclasses import dataclass
from decimal import Decimal
from itertools import pairwise
from uuid import uuid4

import numpy
import pydantic
import pytest

from heeler import Agent, Restart, Runtime, tool
from heeler.actors.model import size_of
from heeler.models import Message, ModelError, Reply, ToolCall, Usage
from heeler.testing import Call, ScriptedModel
from tests.support.agents import (
    codes,
    echo,
    events_of,
    everything,
    in_turn,
    kinds,
    play,
    run_agent,
    scripted,
    started,
)
from tests.support.shop import HANG, Acts
from tests.support.waiting import first, forever, now

pytestmark = pytest.mark.looptime


@dataclass
class Quote:
    sku: str
    price: Decimal


class Line(pydantic.BaseModel):
    sku: str
    price: Decimal = pydantic.Field(gt=0)


class Basket(pydantic.BaseModel):
    lines: list[Line]
    reference: str = pydantic.Field(default_factory=lambda: uuid4().hex)


@pytest.mark.parametrize("kind", [Quote, Line])
async def test_an_answer_is_repaired_and_given_in_its_type(kind):
    told = []
    good = '```json\n{"sku": "A", "price": 12345678901234567.89}\n```'
    script = ["It is 5.", lambda it: told.append(it) or '{"sku": "A", "price": "NaN"}', good]
    agent = scripted(script).replace(output=kind)
    async with Runtime([agent], store=":memory:") as runtime:
        result = await runtime.run(agent, "go")
        assert await (await runtime.task(result.task_id)).result() == result
    assert result.output == kind(sku="A", price=Decimal("12345678901234567.89"))
    assert ('"price"' in told[0].instructions, "$ref" in told[0].instructions) == (True, False)
    assert "does not fit the schema" in told[0].messages[-1].content


async def test_repair_is_bounded_and_may_follow_the_last_step():
    asked = []
    agent = scripted(lambda it: asked.append(it) or '{"sku": 1}', max_steps=1).replace(output=Quote)
    result = await run_agent(agent)
    assert (result.status, result.stop.reason, len(asked)) == ("failed", "invalid_output", 3)
    assert "$.sku" in result.stop.message


def test_an_output_type_without_a_json_form_is_refused():
    with pytest.raises(TypeError, match="JSON form"):
        scripted([]).replace(output=asyncio.Lock)


async def test_arguments_and_results_may_be_pydantic_models():
    @tool(effect="write")
    async def buy(basket: Basket, extra: list[Line] | None = None) -> list[Basket]:
        return [basket]

    good, bad = ({"basket": {"lines": [{"sku": "A", "price": price}]}} for price in ("1.50", -1))
    result = await play([[Call("buy", args) for args in (good, good, bad)], "done"], [buy])
    assert codes(result) == [None, "duplicate_call", "invalid_arguments"]
    assert result.calls[0].value == [result.calls[0].args["basket"]]
    assert "lines.0.price: Input should be greater than 0" in result.calls[2].error.message
    assert "$ref" not in json.dumps(buy.spec().parameters)


async def test_m2_odd_text_and_numpy_scalars_are_cleaned_and_the_next_turn_works():
    @tool(effect="read")
    async def odd(text: str):
        if text == "raise":
            raise ValueError("\udc80\x00")
        return {"n": numpy.float32(1.5), "text": text + "\ud800", "raw": b"\xff"}

    asks = ['{"text": "a\\u0000"}', {"text": "raise"}, '{"text": "\\ud800"}']
    agent = scripted([[Call("odd", args) for args in asks], "done", everything], [odd])
    async with Runtime([agent], store=":memory:") as runtime:
        result, later = [await runtime.run(agent, "go\x00", session="s") for _ in range(2)]
    assert result.calls[0].value == {"n": 1.5, "text": "a\ufffd\ufffd", "raw": "/w=="}
    assert codes(result) == [None, "tool_error", "invalid_arguments"]
    assert (later.status, b"\x00" in later.output.encode()) == ("completed", False)


async def test_m4_a_good_call_runs_beside_an_invented_tool_and_wrong_arguments():
    asks = [Call("odrer"), Call("order", {"units": "many"}), Call("order")]
    invented, wrong, good = (await play([asks, "done"], [Acts().tool("write")])).calls
    assert "The tools are: order" in invented.error.message
    assert ("$.units" in wrong.error.message, good.value) == (True, "ordered")


def streams(*pieces, then):
    async def turn(request):
        for piece in pieces:
            request.on_text(piece)
            await asyncio.sleep(0.03)
        if isinstance(then, Exception):
            raise then
        return await forever() if then is HANG else then

    return turn


async def test_m7_text_is_streamed_and_that_of_a_failed_reply_is_discarded():
    model = in_turn(streams(*"lost", then=ConnectionResetError()), streams(*"whole", then="whole"))
    async with started(model) as (_, task):
        shown, events = "", await events_of(task)
    for event in events:
        shown = "" if event.kind == "text_discarded" else shown + getattr(event, "text", "")
    assert (shown, kinds(events).count("text_discarded")) == ("whole", 1)
    assert kinds(events).count("model_text") == 5  # gathered, and not one for each piece


async def test_a_cancel_discards_the_text_so_far():
    async with started([streams(*"abc", then=HANG)]) as (_, task):
        await first(task, "model_text")
        await task.cancel()
        assert kinds(await events_of(task))[-2:] == ["text_discarded", "task_ended"]


def failing(error, asked):
    def turn(_):
        asked.append(now())
        raise error

    return ScriptedModel(turn)


@pytest.mark.parametrize(
    ("error", "tries"),
    [
        (ModelError("rate_limited", "429", retryable=True, retry_after=2), 3),
        (ModelError("rate_limited", "429", retryable=True, retry_after=300), 1),
        (ModelError("rate_limited", "429", retryable=True, retry_after=3 * 86400), 1),
        (ModelError("quota", "429"), 1),
    ],
)
async def test_m5_a_short_delay_is_waited_out_and_otherwise_the_next_model_takes_over(error, tries):
    asked, backup = [], ScriptedModel([Call("order"), "done"])
    agent = Agent("a", model=[failing(error, asked), backup], tools=[Acts().tool("read")])
    assert ((await run_agent(agent)).output, len(asked)) == ("done", tries)
    assert [round(b - a, 3) for a, b in pairwise(asked)] == [2] * (tries - 1)


async def test_an_open_breaker_sends_tasks_straight_to_the_fallback():
    asked = []
    agent = Agent("a", model=[failing(ConnectionError(), asked), ScriptedModel(["done"])])
    async with Runtime([agent], store=":memory:") as runtime:
        outputs = {(await runtime.run(agent, "go")).output for _ in range(20)}
    assert (outputs, len(asked)) == ({"done"}, 5)


def counting(request):
    """Calls a tool for as long as it may, and counts three characters as a token."""
    used = Usage(size_of(request.messages) // 3, 10)
    call = ToolCall("1", "order", json.dumps({"units": len(request.messages)}))
    return Reply(Message("assistant", "so far", (call,) * request.may_call_tools), usage=used)


async def test_a_token_budget_ends_in_a_conclusion_within_it():
    result = await play(counting, [Acts(then="x" * 3000).tool("read")], tokens=20_000, max_steps=99)
    assert (result.status, result.stop.reason) == ("completed", "tokens")
    assert 10_000 < result.usage.total <= 20_000


async def test_near_the_context_limit_the_conversation_is_compacted_and_keeps_every_effect():
    requests, steps = [], iter(range(60))

    def model(request):
        requests.append(request)
        step = next(steps, None)
        return "done" if step is None else Call("look" if step % 10 else "order", {"units": step})

    tools = [Acts().tool("write"), Acts(then="x" * 3000).tool("read", "look")]
    assert (await play(model, tools, context=10_000, max_steps=99)).status == "completed"
    assert max(size_of(it.messages) for it in requests) <= 30_000
    grown = [b.messages[: len(a.messages)] == a.messages for a, b in pairwise(requests)]
    assert 3 < grown.count(False) < 20
    summary = [it.messages[0].content for it in requests if len(it.messages) == 1][-1]
    entries = [json.loads(line) for line in summary.splitlines() if line.startswith("{")]
    assert all(it.keys() == {"call", "arguments", "result"} for it in entries[1:])
    assert all(f'order {{"units":{n}}} took effect' in summary for n in range(0, 50, 10))
    assert summary.endswith("\ngo")


def overflowing(sizes, fits):
    def turn(request):
        sizes.append(size_of(request.messages))
        if sizes[-1] > fits:
            raise ModelError("context_overflow", "Too long.")
        return everything(request)

    return turn


HISTORY = [
    {"role": role, "content": f"{n} " * 999} for n in range(50) for role in ("user", "assistant")
]


async def test_m8_overflow_gets_bounded_tries_each_smaller_and_then_a_named_stop():
    sizes = []
    result = await run_agent(scripted(overflowing(sizes, 0)), history=HISTORY)
    assert (result.status, result.stop.reason, len(sizes)) == ("failed", "context_overflow", 5)
    assert all(later <= earlier / 2 for earlier, later in pairwise(sizes))


async def test_a_prompt_that_is_too_long_by_itself_is_not_cut():
    sizes = []
    result = await run_agent(scripted(overflowing(sizes, 10)), "x" * 9999)
    assert (result.stop.reason, sizes) == ("context_overflow", [9999])


async def test_a_session_goes_on_from_its_summary():
    sizes = []
    fits = overflowing(sizes, 50_000)
    agent = scripted(lambda request: fits(request)[-5:])
    async with Runtime([agent], store=":memory:") as runtime:
        await runtime.run(agent, "first", session="s", history=HISTORY)
        tries = len(sizes)
        assert (await runtime.run(agent, "again", session="s")).output == "again"
    assert sizes[tries:] == [sizes[tries - 1] + 10]


async def test_a_restart_goes_back_behind_a_summary():
    look = Acts("old " * 9999, Restart()).tool("read", "look")
    model = in_turn(Call("look"), overflowing([], 9), Call("look"), everything)
    assert (await play(model, [look])).output == "go"


async def test_one_call_can_be_cancelled_while_it_runs_or_waits_to_be_retried():
    tools = [
        Acts(HANG).tool("write", timeout=60),
        Acts(then=ConnectionError()).tool("read", "look", default="none known"),
    ]
    async with started([Call("order"), Call("look"), echo], tools) as (_, task):
        await asyncio.sleep(1)
        with pytest.raises(LookupError, match="no call"):
            await task.cancel_call("other")
        assert (await task.cancel_call(f"{task.id}-1")).outcome == "unknown"
        began = now()
        await task.cancel_call((await first(task, "call_retrying")).call_id)
        result = await task.result()
    assert (codes(result), result.status, now()) == (["cancelled"] * 2, "needs_review", began)


@pytest.mark.parametrize(
    ("undo_on", "asked", "undone"),
    [
        (["failed"], None, 0),
        (["failed"], True, 1),
        (["cancelled"], None, 1),
        (["cancelled"], False, 0),
    ],
)
async def test_the_agent_or_the_canceller_says_whether_to_undo(undo_on, asked, undone):
    undo = Acts()
    agent = scripted([Call("order"), lambda _: forever()], [Acts().tool("keyed", undo=undo)])
    async with Runtime([agent.replace(undo_on=undo_on)], store=":memory:") as runtime:
        task = await runtime.submit("test", "go")
        await first(task, "call_ended")
        result = await task.cancel(undo=asked)
    assert (len(undo), len(result.residue)) == (undone, 1 - undone)


class Charge(pydantic.BaseModel):
    cents: int = pydantic.Field(validation_alias="euros")
    card: pydantic.SecretStr
    currency: str = "EUR"
    reference: str = pydantic.Field(default_factory=lambda: uuid4().hex)

    @pydantic.field_validator("cents")
    @classmethod
    def in_cents(cls, euros):
        return euros * 100


async def test_a_model_is_validated_from_what_was_sent_and_compared_by_all_its_fields():
    got = []

    @tool(effect="write")
    async def pay(charge: Charge):
        got.append((charge.cents, charge.card.get_secret_value()))

    asks = [{"card": "a"}, {"card": "a", "currency": "EUR"}, {"card": "b"}]
    result = await play([[Call("pay", {"charge": {"euros": 5, **it}}) for it in asks], "ok"], [pay])
    assert (codes(result), got) == ([None, "duplicate_call", None], [(500, "a"), (500, "b")])


async def test_an_object_that_json_would_change_is_refused():
    class Card(pydantic.BaseModel):
        number: pydantic.SecretStr

    async def pay(card: Card, line: Line):
        return line.price

    line, declared = Line(sku="A", price="1.50"), tool(effect="write")(pay)
    async with Runtime(store=":memory:") as runtime:
        assert (
            await runtime.call(declared, {"card": {"number": "1"}, "line": line})
        ).value == "1.50"
        with pytest.raises(ValueError, match="'card' of pay would change"):
            await runtime.call(declared, {"card": Card(number="1"), "line": line})
