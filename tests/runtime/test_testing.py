"""What `heeler.testing` gives to users' own tests."""

import os

import pytest

from heeler import Context, Retry, Runtime, ScopeClosed, tool
from heeler.testing import HANG, LOST_REPLY, Call, context, run_on_virtual_time, with_faults
from tests.support import faulty
from tests.support.agents import call_once, events_of, kinds, scripted
from tests.support.shop import Acts
from tests.support.waiting import now, pids_in


async def test_a_ready_context_for_an_async_tool():
    async with context(deps="shop", user="ann", data={"a": 1}) as ctx:
        ctx.state["n"] = 1
        folder = ctx.tmp
        async with ctx.lock("stock"):
            said = (await ctx.exec(["echo", "hi"])).stdout
        assert (ctx.deps, ctx.user, ctx.data, dict(ctx.state), said) == (
            "shop",
            "ann",
            {"a": 1},
            {"n": 1},
            "hi\n",
        )
    assert not folder.exists()
    with pytest.raises(ScopeClosed):
        ctx.progress("late")


def test_a_ready_context_for_a_plain_tool():
    cleaned = []
    with context(deps="shop") as ctx:
        ctx.defer(cleaned.append, ctx.exec(["echo", ctx.deps]).stdout)
    assert cleaned == ["shop\n"]
    with pytest.raises(TypeError, match="user"), context(user=7):
        pass


def test_injected_faults_on_virtual_time():
    acts = Acts()
    order = acts.tool("keyed", timeout=30, retries=3)

    async def main():
        began = now()
        result = await call_once(with_faults(order, HANG, Retry(after=300), LOST_REPLY))
        return result.calls[0], now() - began, (await call_once(order)).calls[0]

    call, took, untouched = run_on_virtual_time(main())
    assert (call.attempts, call.value, acts.keys[:2]) == (4, "ordered", [call.key] * 2)
    assert (335 <= took <= 337, untouched.attempts) == (True, 1)


@tool(effect="write")
def pay(ctx: Context, pids: str):
    faulty.note_pid(pids)


async def test_a_tool_in_a_worker_can_lose_its_reply(pids):
    result = await call_once(with_faults(pay, Retry(after=0), LOST_REPLY), {"pids": pids})
    [worker] = pids_in(pids)
    assert (result.status, worker == os.getpid()) == ("needs_review", False)


async def test_a_scripted_model_can_stream():
    agent = scripted([])
    agent = agent.replace(model=type(agent.model)([Call("x"), "Done."], stream=True))
    async with Runtime([agent], store=":memory:") as runtime:
        events = await events_of(await runtime.submit(agent, "go"))
    assert events[kinds(events).index("model_text")].text == "Done."
