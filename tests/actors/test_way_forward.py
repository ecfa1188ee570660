"""What stands in for a tool that is down, and the cache. The model is always told which it got."""

import asyncio

import pytest

from heeler import Reject, Retry, Runtime, tool
from heeler.testing import Call
from tests.support.agents import call_once, echo, play, scripted
from tests.support.shop import HANG, Acts

pytestmark = pytest.mark.looptime

DOWN = ConnectionRefusedError()


async def test_fallbacks_are_tried_in_turn_and_labelled():
    third = Acts(then="nine").tool("read", "third")
    second = Acts(then=DOWN).tool("read", "second", fallback=third)
    result = await call_once(Acts(then=HANG).tool("read", fallback=second))
    assert (
        result.output
        == "[order is not available (timeout). This is from its fallback, third.]\nnine"
    )
    [call] = result.calls
    assert (call.status, call.source, call.value, call.attempts) == (
        "degraded",
        "fallback",
        "nine",
        7,
    )


@pytest.mark.parametrize(
    ("effect", "behaviour", "falls_back"),
    [
        ("read", Reject(), False),
        ("write", Retry(), True),
        ("keyed", Retry(), True),
        ("write", HANG, False),
        ("keyed", DOWN, False),
    ],
)
async def test_no_fallback_after_an_answer_or_an_unknown_outcome(effect, behaviour, falls_back):
    own, other = Acts(then=behaviour), Acts()
    await call_once(own.tool(effect, fallback=other.tool(effect, "other")))
    assert len(other) == falls_back
    assert not set(own.keys) & set(other.keys)


async def test_the_model_cannot_get_round_an_unknown_outcome_by_calling_the_fallback():
    other = Acts()
    backup = other.tool("write", "other")
    tools = [Acts(HANG).tool("write", fallback=backup), backup]
    result = await play([Call("order"), Call("other"), "done"], tools)
    assert (result.calls[1].error.code, len(other)) == ("unsettled_effect", 0)


async def test_a_fallbacks_effect_is_taken_back_by_its_own_undo():
    own_undo, its_undo = Acts(), Acts()
    backup = Acts().tool("keyed", "other", undo=its_undo)
    result = await play(
        [Call("order")], [Acts(then=Retry()).tool("keyed", fallback=backup, undo=own_undo)]
    )
    assert (len(own_undo), len(its_undo), result.residue) == (0, 1, [])


async def test_the_last_good_result_is_labelled_with_its_age_and_kept_to_its_user():
    acts = Acts("ten", then=DOWN)
    order = acts.tool("read", retries=0, stale_for=100, default="unknown")
    agent = scripted([Call("order"), echo], [order])
    async with Runtime([agent], store=":memory:") as runtime:
        await runtime.run(agent, "go", user="a")
        await asyncio.sleep(90)
        stale, other = [await runtime.run(agent, "go", user=user) for user in "ab"]
        await asyncio.sleep(11)
        too_old = await runtime.run(agent, "go", user="a")
    assert stale.output.endswith("last good result, 90 s old, and may be out of date.]\nten")
    assert other.output.endswith("a fixed default, and not a real result.]\nunknown")
    calls = [result.calls[0] for result in (stale, other, too_old)]
    assert [call.source for call in calls] == ["stale", "default", "default"]
    assert {(call.status, call.error.code) for call in calls} == {("degraded", "connection_error")}


async def test_the_cache_serves_equal_reads_of_one_user_until_they_are_too_old():
    acts = Acts("a", "b", "c", "d")
    order = acts.tool("read", cache_for=10)
    async with Runtime(store=":memory:") as runtime:
        asks = [({}, "u"), ({"units": 1}, "u"), ({"units": 2}, "u"), ({}, "v")]
        calls = [await runtime.call(order, args, user=user) for args, user in asks]
        await asyncio.sleep(11)
        calls.append(await runtime.call(order, user="u"))
    assert [call.value for call in calls] == ["a", "a", "b", "c", "d"]
    assert [call.source for call in calls] == [None, "cache", None, None, None]


async def test_a_task_does_not_read_from_the_cache_what_it_has_changed_since():
    tools = [Acts("ten", "nine").tool("read", "stock", cache_for=60), Acts().tool("keyed")]
    result = await play([Call("stock"), Call("stock"), Call("order"), Call("stock"), echo], tools)
    assert [call.value for call in result.calls] == ["ten", "ten", "ordered", "nine"]
    assert result.output.startswith("[This replaces the earlier result")


async def test_without_the_option_nothing_is_cached():
    acts = Acts()
    await play([Call("order"), Call("order"), "done"], [acts.tool("read")])
    assert len(acts) == 2


async def other_parameters(sku: str):
    pass


@pytest.mark.parametrize(
    ("effect", "options", "message"),
    [
        ("write", {"stale_for": 5}, "stale_for= is for tools whose effect is 'read'"),
        ("keyed", {"cache_for": 5}, "cache_for= is for"),
        ("read", {"undo": Acts()}, "undo= is for"),
        ("read", {"fallback": lambda: 1}, "must be a tool"),
        ("read", {"fallback": Acts().tool("write", "other")}, "cannot be the fallback"),
        ("read", {"fallback": tool(effect="read")(other_parameters)}, "only one of them takes"),
        ("keyed", {"check": lambda ctx: 1}, r"takes \(ctx, call\)"),
        ("read", {"default": object()}, "JSON form"),
        ("read", {"faults": ["OSError"]}, "exception types"),
        ("read", {"breaker": True}, "heeler.Breaker or None"),
    ],
)
def test_an_option_that_cannot_work_is_refused_where_it_is_declared(effect, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Acts().tool(effect, **options)


async def test_a_tool_and_its_fallback_guard_each_other_both_ways():
    own, other = Acts(then=Retry()), Acts("paid", HANG)
    backup = other.tool("write", "other")
    script = [[Call("order"), Call("other")], Call("other", {"units": 2}), Call("order"), "done"]
    result = await play(script, [own.tool("write", fallback=backup), backup])
    assert [call.error.code for call in result.calls[1::2]] == [
        "duplicate_call",
        "unsettled_effect",
    ]
    assert len(other) == 2


async def test_a_fallback_that_cannot_take_the_arguments_is_passed_over():
    async def other(units: list[int]):
        pass

    order = Acts(then=Retry()).tool("write", fallback=tool(effect="write")(other))
    result = await call_once(order, {"units": 1})
    assert (result.calls[0].outcome, result.calls[0].error.code) == ("none", "unavailable")


async def test_the_cache_is_kept_apart_by_data():
    order = Acts("of acme", "of globex").tool("read", cache_for=60)
    async with Runtime(store=":memory:") as runtime:
        calls = [
            await runtime.call(order, data={"tenant": it}) for it in ("acme", "globex", "acme")
        ]
    assert [call.value for call in calls] == ["of acme", "of globex", "of acme"]


def test_a_fallback_with_another_default_is_refused():
    async def other(units: int = 999):
        pass

    with pytest.raises(TypeError, match="same default"):
        Acts().tool("write", fallback=tool(effect="write")(other))
