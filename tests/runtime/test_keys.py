"""Submission keys, and how long the record behind one is kept."""

import asyncio

import pytest

from heeler import KeyConflict, Runtime, UnknownTask
from heeler.testing import Call
from tests.support.agents import echo, scripted
from tests.support.journals import sql
from tests.support.shop import HANG, Acts
from tests.support.waiting import first, forever


async def test_the_same_key_gives_the_same_task_for_one_agent_and_user(where):
    order = Acts()
    agent = scripted([Call("order"), echo], [order.tool("write")])
    async with Runtime([agent, agent.replace(name="other")], store=where) as runtime:
        results = await asyncio.gather(*(runtime.run(agent, "go", key="k") for _ in range(20)))
        assert results == [await (await runtime.submit(agent, "go", key="k")).result()] * 20
        assert len(order) == 1
        await runtime.run(agent, "go", key="k", user="u")
        await runtime.run("other", "go", key="k")
        assert len(order) == 3
        with pytest.raises(KeyConflict, match=results[0].task_id):
            await runtime.run(agent, "something else", key="k")


async def test_runtimes_that_race_for_a_key_make_one_call(shared):
    acts = Acts()
    order = acts.tool("write")
    async with Runtime(store=shared) as one, Runtime(store=shared) as other:
        for key in "abcde":
            calls = await asyncio.gather(*(it.call(order, key=key) for it in [one, other] * 3))
            assert calls == [calls[0]] * 6
    assert len(acts) == 5


async def test_a_repeated_call_with_an_unknown_outcome_gets_the_record_and_is_not_made(where):
    acts = Acts(ValueError())
    order = acts.tool("write")
    async with Runtime(store=where) as runtime:
        calls = [await runtime.call(order, key="k") for _ in range(2)]
    assert ([call.outcome for call in calls], len(acts)) == (["unknown"] * 2, 1)


async def test_a_second_caller_that_leaves_does_not_cancel_the_task(where):
    agent = scripted([lambda _: forever()])
    async with Runtime([agent], store=where, drain=0) as runtime:
        task = await runtime.submit(agent, "go", key="k")
        await first(task, "model_started")
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(runtime.run(agent, "go", key="k"), 0.05)
        assert (await task.cancel()).stop.reason == "cancelled"


@pytest.mark.parametrize(
    "key", ["", 7, "\udc80", "k" * 1001], ids=["empty", "number", "odd", "long"]
)
async def test_a_key_that_cannot_be_stored_is_refused(key):
    async with Runtime([scripted(["done"])], store=":memory:") as runtime:
        with pytest.raises((TypeError, ValueError), match="key"):
            await runtime.run("test", "go", key=key)


def test_e7_retention_below_the_deadline_and_retry_window_is_refused():
    agent = scripted(["done"], [Acts().tool("keyed", timeout=30)], deadline=100)
    Runtime([agent], retain=194)
    with pytest.raises(ValueError, match=r"deadline \(100 s\) plus the retry window.*94 s"):
        Runtime([agent], retain=193)


async def test_e7_old_tasks_are_pruned_but_never_an_unsettled_one(shared):
    tools = [Acts("fine", HANG).tool("write", timeout=0.05)]
    agent, other = (
        scripted([Call("order"), "done"], tools),
        scripted(["done"]).replace(name="other"),
    )
    async with Runtime([agent, other], store=shared) as runtime:
        old, unsettled, recent = [await runtime.run(agent, "go", key=key) for key in "abc"]
        not_ours = await runtime.run(other, "go")
    async with Runtime(store=shared) as runtime:
        store, later = runtime._roster.journal.store, recent.stop.at
        assert await store.prune(["test"], old.stop.at - 1) == 0
        assert await store.prune(["test"], later) == 1
        holders = [await store.find("test", None, key) for key in "abc"]
    assert holders == [None, unsettled.task_id, recent.task_id]
    kept = {(it.task_id,) for it in (unsettled, recent, not_ours)}
    assert (
        {*sql(shared, "SELECT id FROM tasks")}
        == {*sql(shared, "SELECT task_id FROM events")}
        == kept
    )


@pytest.mark.looptime
async def test_a_runtime_prunes_by_itself_once_a_task_is_settled_and_old():
    agent = scripted([Call("order"), "done"], [Acts("fine", HANG).tool("write")], deadline=10)
    async with Runtime([agent], store=":memory:", retain=100) as runtime:
        settled, unsettled = [await runtime.run(agent, "go") for _ in range(2)]
        await asyncio.sleep(90)
        await runtime.task(settled.task_id)
        await asyncio.sleep(90)
        with pytest.raises(UnknownTask):
            await runtime.task(settled.task_id)
        await (await runtime.task(unsettled.task_id)).resolve(outcome="done")
        await asyncio.sleep(200)
        with pytest.raises(UnknownTask):
            await runtime.task(unsettled.task_id)
