"""A model client, a rule or `task_deps` runs in the planner's own task, and may ignore a cancel."""

import asyncio
from contextlib import suppress

import pytest

from heeler import Runtime, tool
from heeler.testing import Call
from tests.support.agents import events_of, in_turn, kinds, play, scripted, started
from tests.support.waiting import first, forever, now

pytestmark = pytest.mark.looptime


async def ignore_cancels(seconds):
    until = now() + seconds
    while (left := until - now()) > 0:
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(left)


@pytest.fixture
def paid():
    return []


def paying(paid, **options):
    @tool(effect="write", **options)
    async def pay():
        paid.append(now())

    return pay


async def test_the_deadline_holds_and_the_late_reply_is_not_acted_on(paid):
    async def model(_):
        await ignore_cancels(30)
        return Call("pay")

    began = now()
    async with started([model], [paying(paid)], deadline=10) as (runtime, task):
        result = await task.result()
        assert now() - began < 10
        assert (result.status, result.stop.elapsed_ms) == ("deadline_exhausted", 9_500)
        assert [left.kind for left in result.residue] == ["task"]
        assert "ignore_cancels" in result.residue[0].message
        await asyncio.sleep(1)
        assert runtime.tree.subtree("planners").children() == ()
        await asyncio.sleep(30)
        assert (paid, kinds(await events_of(task))[-1]) == ([], "task_ended")


async def test_work_that_stops_within_the_grace_leaves_nothing():
    async def model(_):
        try:
            await forever()
        finally:
            await asyncio.sleep(0.1)

    result = await play([model], deadline=10)
    assert (result.status, result.residue) == ("deadline_exhausted", [])
    assert result.stop.elapsed_ms == 9_500


async def test_a_killed_planner_whose_model_will_not_stop_still_makes_way_for_the_next():
    model = in_turn(lambda _: ignore_cancels(30), "done")
    async with started(model) as (runtime, task):
        await first(task, "model_started")
        began = now()
        runtime.tree.subtree("planners").kill_child(task.id)
        result = await task.result()
        assert (result.output, now() - began < 1) == ("done", True)
        await asyncio.sleep(30)
        assert kinds(await events_of(task)).count("task_ended") == 1


@pytest.mark.parametrize("lingers", [0, 5])
async def test_an_approval_rule_that_swallows_a_cancel_lets_no_call_through(paid, lingers):
    asked = asyncio.Event()

    async def needs_approval(ctx, args):
        asked.set()
        with suppress(asyncio.CancelledError):
            await forever()
        await ignore_cancels(lingers)
        return False

    async with started([Call("pay"), "done"], [paying(paid, approval=needs_approval)]) as (_, task):
        await asked.wait()
        assert (await task.cancel()).status == "cancelled"
        await asyncio.sleep(10)
        assert (paid, kinds(await events_of(task))[-1]) == ([], "task_ended")


async def test_a_client_that_raises_a_cancel_of_its_own_fails_as_a_model():
    async def model(_):
        raise asyncio.CancelledError

    result = await play([model])
    assert (result.status, result.stop.layer) == ("failed", "model")


async def test_a_cancel_from_outside_is_the_planners_crash_and_not_the_models_failure():
    agent = scripted(in_turn(lambda _: forever(), "done"))
    async with Runtime([agent], store=":memory:") as runtime:
        task = await runtime.submit(agent, "go")
        await first(task, "model_started")
        next(it for it in asyncio.all_tasks() if it.get_name() == task.id).cancel()
        assert (await task.result()).output == "done"
        assert "attempt_started" in kinds(await events_of(task))
