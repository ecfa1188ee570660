import asyncio

import pytest

from heeler import Context, Overloaded, Runtime, ScopeClosed, tool
from heeler.testing import Call
from tests.support.agents import echo, events_of, kinds, scripted, started
from tests.support.puppet import settle
from tests.support.waiting import first, forever, now

pytestmark = pytest.mark.looptime


@pytest.fixture
def cleaned():
    return []


@pytest.fixture
def hang(cleaned):
    async def linger(name):
        try:
            await forever()
        finally:
            await asyncio.sleep(0.05)
            cleaned.append(name)

    @tool(effect="read", timeout=500)
    async def hang():
        asyncio.create_task(linger("child"))
        await linger("tool")

    return hang


async def test_a_cancelled_tool_is_fenced_before_its_clean_up_runs(cleaned):
    @tool(effect="read", timeout=500)
    async def hang(ctx: Context):
        try:
            await forever()
        finally:
            with pytest.raises(ScopeClosed):
                ctx.state["late"] = True
            cleaned.append(ctx.cancelled)

    async with started([Call("hang")], [hang]) as (_, task):
        await asyncio.sleep(3)
        await task.cancel()
    assert cleaned == [True]


async def test_a_cancel_reaches_every_child_and_waits_for_its_clean_up(hang, cleaned):
    async with started([[Call("hang")] * 2], [hang]) as (_, task):
        await asyncio.sleep(3)
        result = await task.cancel()
        assert cleaned == ["tool", "tool", "child", "child"]
    assert (result.status, result.stop.layer, result.stop.elapsed_ms) == ("cancelled", "user", 3000)
    assert [call.status for call in result.calls] == ["cancelled"] * 2
    assert result.residue == []


async def test_there_is_one_final_state_however_often_it_is_asked(hang):
    async with started([Call("hang")], [hang]) as (runtime, task):
        await first(task, "call_started")
        results = await asyncio.gather(*(task.cancel() for _ in range(20)))
        results.append(await (await runtime.task(task.id)).cancel())
        assert kinds(await events_of(task)).count("task_ended") == 1
    assert all(result == results[0] for result in results)


async def test_cancelling_an_ended_task_changes_nothing():
    async with started(["done"]) as (_, task):
        result = await task.result()
        assert await task.cancel() == result
    assert result.status == "completed"


@pytest.mark.parametrize("turns", range(45))
async def test_a_cancel_at_any_turn_of_the_loop_leaves_one_record_for_each_call(turns):
    effects = []

    async def work():
        effects.append(1)
        await asyncio.sleep(0)

    tools = [tool(effect=effect, name=effect)(work) for effect in ("read", "write")]
    script = [[Call("read"), Call("read"), Call("write"), Call("read")], Call("write"), "done"]
    async with started(script, tools) as (_, task):
        for _ in range(turns):
            await asyncio.sleep(0)
        result = await task.cancel()
        done = len(effects)
        await asyncio.sleep(10)
        events = await events_of(task)
    asked = sum(len(e.message.tool_calls) for e in events if e.kind == "model_replied")
    assert asked == len(result.calls) == kinds(events).count("call_ended")
    assert kinds(events).index("task_ended") == len(events) - 1
    assert len(effects) == done
    if result.status == "cancelled":
        writes = [call for call in result.calls if call.tool == "write" and call.outcome != "none"]
        assert [left.call_id for left in result.residue] == [call.call_id for call in writes]


@pytest.mark.parametrize(("drain", "first_call"), [(9, "completed"), (2, "cancelled")])
async def test_a_cancel_can_let_running_calls_finish_while_no_new_one_starts(drain, first_call):
    @tool(effect="write")
    async def pay(n: int):
        await asyncio.sleep(5)

    async with started([[Call("pay", {"n": 1}), Call("pay", {"n": 2})], "no"], [pay]) as (_, task):
        await asyncio.sleep(1)
        result = await task.cancel(drain=drain)
    assert (result.status, result.stop.elapsed_ms) == ("cancelled", min(5, 1 + drain) * 1000)
    assert (result.calls[0].status, result.calls[1].attempts) == (first_call, 0)


async def test_a_drain_does_not_start_a_call_that_was_waiting_for_a_slot():
    @tool(effect="write", concurrency=1)
    async def pay():
        await asyncio.sleep(5)

    async with started([Call("pay"), "done"], [pay]) as (runtime, _):
        queued = await runtime.submit("test", "go")
        await asyncio.sleep(1)
        result = await queued.cancel(drain=60)
    assert (result.calls[0].outcome, result.stop.elapsed_ms) == ("none", 1000)


async def test_a_cancel_with_no_call_running_does_not_wait_for_the_drain():
    async with started([lambda _: forever()]) as (_, task):
        await asyncio.sleep(1)
        assert (await task.cancel(drain=9)).stop.elapsed_ms == 1000


async def test_a_cancel_interrupts_a_back_off():
    @tool(effect="read")
    async def down():
        raise ConnectionError

    async with started([Call("down")], [down]) as (_, task):
        await first(task, "call_retrying")
        began = now()
        [call] = (await task.cancel()).calls
        assert (now(), call.status, call.attempts) == (began, "cancelled", 1)


async def test_cancelling_the_caller_of_run_cancels_the_task(hang, cleaned):
    agent = scripted([Call("hang")], [hang])
    async with Runtime([agent], store=":memory:") as runtime:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(runtime.run(agent, "go"), 1)
        assert cleaned == ["tool", "child"]


async def test_a_submitted_task_outlives_those_who_wait_for_it():
    async with started([lambda _: asyncio.sleep(5, "done")]) as (_, task):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(task.result(), 1)
        assert (await task.result()).output == "done"


async def test_leaving_the_runtime_drains_and_then_cancels():
    agent = scripted([lambda request: asyncio.sleep(int(echo(request)), "done")])
    async with Runtime([agent], store=":memory:", drain=5) as runtime:
        quick, slow = await runtime.submit(agent, "4"), await runtime.submit(agent, "99")
        began = now()
    assert now() - began == 5
    assert (await quick.result()).status == "completed"
    assert (await slow.result()).stop.reason == "shutdown"
    with pytest.raises(RuntimeError, match="not running"):
        await runtime.run(agent, "1")


async def test_cancelling_the_exit_skips_the_drain_but_not_the_clean_up(hang, cleaned):
    agent = scripted([Call("hang")], [hang])
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(1), Runtime([agent], store=":memory:", drain=99) as runtime:
            task = await runtime.submit(agent, "go")
    assert cleaned == ["tool", "child"]
    assert (await task.result()).status == "cancelled"


async def test_a_planner_that_crashes_ends_only_its_own_task(hang, cleaned):
    async with started([Call("hang")], [hang], attempts=1) as (runtime, task):
        other = await runtime.submit("test", "go")
        await settle()
        runtime.tree.subtree("planners").kill_child(task.id)
        result = await task.result()
        assert (result.status, result.stop.layer) == ("failed", "planner")
        assert cleaned == ["tool", "child"]
        assert (await other.cancel()).status == "cancelled"


async def test_past_max_tasks_a_submission_is_refused_at_once():
    agent = scripted([lambda _: forever()])
    async with Runtime([agent], store=":memory:", max_tasks=1, drain=0) as runtime:
        task = await runtime.submit(agent, "go")
        with pytest.raises(Overloaded):
            await runtime.submit(agent, "go")
        await task.cancel()
        await runtime.submit(agent, "go")
