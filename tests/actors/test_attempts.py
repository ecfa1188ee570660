"""A new attempt cuts the conversation back, and sees nothing that the dead one left."""

import asyncio
import contextlib

import pytest

import heeler
from heeler import Context, Restart, ScopeClosed, tool
from heeler.testing import Call
from tests.support.agents import call_once, echo, events_of, everything, in_turn, play, started
from tests.support.shop import HANG, Acts
from tests.support.waiting import first, forever

pytestmark = pytest.mark.looptime


def restarter(*behaviours):
    return Acts(*behaviours or [Restart("Stock has changed.")], then="fine").tool("read", "verify")


async def test_e2_after_a_restart_the_model_sees_only_the_new_reading():
    stock = Acts("10 left", "0 left").tool("read", "stock", cache_for=60)
    result = await play([Call("stock"), Call("verify"), everything], [stock, restarter()])
    assert result.output == "go\n\n0 left\n\nfine"


async def test_a_task_with_no_attempt_left_fails_and_undoes():
    undo = Acts()
    tools = [Acts().tool("keyed", undo=undo), restarter(Restart(), Restart())]
    result = await play([Call("order"), Call("verify")], tools)
    assert (result.status, result.stop.reason, len(undo)) == ("failed", "restart", 1)


async def test_after_a_cut_back_each_confirmed_call_is_replayed_once():
    order = Acts("first", "second", "third")
    model = in_turn(*[Call("order")] * 2, Call("verify"), *[Call("order")] * 3, everything)
    result = await play(model, [order.tool("write"), restarter()])
    again = result.calls[3:]
    assert [(call.value, call.source) for call in again] == [
        *(("first", "replay"), ("second", "replay"), ("third", None))
    ]
    assert 'order {} took effect, with the result "second"' in result.output
    assert result.output.count("Not run again") == 2


async def test_after_a_cut_back_a_different_call_is_refused_once_and_shown_the_record():
    order, other = Acts("first"), Call("order", {"units": 2})
    model = in_turn(Call("order"), Call("verify"), other, other, "done")
    result = await play(model, [order.tool("keyed"), restarter()])
    refused, made = result.calls[2:]
    assert (refused.error.code, made.status, len(order)) == ("already_done", "completed", 2)
    assert '"first"' in refused.error.message


async def test_workspace_calls_are_never_replayed():
    shell = Acts()
    await play([Call("order"), Call("verify"), "done"], [shell.tool("workspace"), restarter()])
    assert len(shell) == 2


async def test_the_cap_survives_an_attempt():
    down = Acts(then=HANG)
    await play([Call("order"), Call("verify"), "done"], [down.tool("read"), restarter()])
    assert len(down) == 3


@tool(effect="read")
async def count(ctx: Context, then_hang: bool = False):
    ctx.state["count"] = ctx.state.get("count", 0) + 1
    (ctx.tmp / str(len(list(ctx.tmp.iterdir())))).touch()
    if then_hang and ctx.version == 1:
        await forever()
    return [ctx.state["count"], ctx.version, len(list(ctx.tmp.iterdir()))]


async def test_a_crashed_planner_is_followed_by_one_at_the_last_finished_step():
    script = [Call("count"), Call("count", {"then_hang": True}), everything]
    async with started(script, [count]) as (runtime, task):
        await asyncio.sleep(1)
        runtime.tree.subtree("planners").kill_child(task.id)
        result = await task.result()
        versions = [event.version for event in await events_of(task)]
    assert [call.value for call in result.calls] == [[1, 1, 1], None, [2, 2, 1]]
    assert "temporary files and services of the earlier steps are gone" in result.output
    assert (versions, {*versions}) == (sorted(versions), {1, 2})


async def test_a_restart_empties_the_state():
    result = await play([Call("count"), Call("verify"), "done"], [count, restarter()])
    assert [call.value for call in result.calls[::2]] == [[1, 1, 1], [1, 2, 1]]


async def test_a_model_that_stays_down_costs_an_attempt_but_no_finished_call():
    order, failures = Acts(), [ConnectionError()] * 4

    def flaky(request):
        if failures:
            raise failures.pop()
        return "done"

    async with started([Call("order"), flaky], [order.tool("write")]) as (_, task):
        assert (await first(task, "attempt_started")).reason == "connection_error"
        assert ((await task.result()).status, len(order)) == ("completed", 1)


@pytest.mark.parametrize("detach", [False, True])
async def test_e3_a_child_of_the_first_try_cannot_write_after_the_second(detach):
    fates = []

    async def straggler(state):
        try:
            await asyncio.sleep(10)
            state["price"] = "old"
        except (asyncio.CancelledError, ScopeClosed) as error:
            fates.append(type(error))

    @tool(effect="read", timeout=1)
    async def price(ctx: Context, look: bool = False):
        if not look and "tried" not in ctx.state:
            ctx.state["tried"] = True
            with heeler.detached() if detach else contextlib.nullcontext():
                asyncio.create_task(straggler(ctx.state))
            await forever()
        return ctx.state["price"] if look else ctx.state.setdefault("price", "new")

    script = [Call("price"), lambda _: asyncio.sleep(20, Call("price", {"look": True})), echo]
    assert (await play(script, [price])).output == "new"
    assert fates == [ScopeClosed if detach else asyncio.CancelledError]


async def test_state_keeps_a_change_in_place_and_forgets_a_deleted_name():
    @tool(effect="read")
    async def note(ctx: Context):
        ctx.state.setdefault("seen", []).append(len(ctx.state["seen"]))
        if ctx.state.pop("flag", None) is None:
            ctx.state["flag"] = 1
        return dict(ctx.state)

    result = await play([Call("note"), Call("note"), "done"], [note])
    assert [call.value for call in result.calls] == [{"seen": [0], "flag": 1}, {"seen": [0, 1]}]


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("a", object(), "cannot be stored"),
        (1, 1, "must be a string"),
        ("a", "x" * 2**20, "at most"),
    ],
    ids=["value", "name", "size"],
)
async def test_state_refuses_what_it_cannot_keep(name, value, message):
    @tool(effect="read")
    async def keep(ctx: Context):
        ctx.state[name] = value

    assert message in (await call_once(keep)).calls[0].error.message
