"""Limits that change while a runtime runs."""

import asyncio

import pytest

from heeler import Agent, Breaker, Limits, Overloaded, Runtime, SyncRuntime, tool
from heeler.testing import Call, ScriptedModel
from tests.support.agents import codes, scripted
from tests.support.shop import HANG, Acts
from tests.support.waiting import forever, now

virtual = pytest.mark.looptime


def in_memory(*agents, **options):
    return Runtime(agents, store=":memory:", drain=0, **options)


@virtual
async def test_what_runs_keeps_its_limits_and_what_starts_gets_the_new_ones():
    order = Acts(then=HANG).tool("read", timeout=10, retries=0)
    agent = scripted([Call("order"), lambda _: forever()], [order], deadline=100)
    async with in_memory(agent) as runtime, in_memory(agent) as another:
        early = await runtime.submit(agent, "go")
        await asyncio.sleep(1)
        runtime.set_limits(agents={"test": Limits(deadline=20)}, tools={"order": {"timeout": 2}})
        results = [
            await runtime.run(agent, "go"),
            await early.result(),
            await another.run(agent, "go"),
        ]
    took = [
        (round(it.calls[0].elapsed_ms / 1000), round(it.stop.elapsed_ms / 1000)) for it in results
    ]
    assert (took, order.timeout) == ([(2, 19), (10, 97), (10, 97)], 10)


@virtual
async def test_an_undo_follows_its_tool_and_a_parents_wait_follows_its_child():
    order = Acts().tool("write", undo=Acts(then=HANG), timeout=50, retries=0)

    async def slow(request):
        await asyncio.sleep(30)
        return "found"

    child = Agent("child", model=ScriptedModel(slow), limits=Limits(deadline=5))
    script = [Call("child", {"task": "look"}), Call("order"), lambda _: forever()]
    async with in_memory(scripted(script, [child.as_tool(), order])) as runtime:
        runtime.set_limits(agents={"child": Limits(deadline=60)}, tools={"order": {"timeout": 3}})
        task = await runtime.submit("test", "go")
        await asyncio.sleep(40)
        began, result = now(), await task.cancel()
        assert (result.calls[0].value, round(now() - began)) == ("found", 3)


@virtual
@pytest.mark.parametrize("limit", [1, 5, None])
async def test_concurrency_counts_the_calls_that_began_under_the_old_limit(limit):
    at_work, started = 0, {}

    @tool(effect="read", concurrency=3)
    async def work():
        nonlocal at_work
        at_work += 1
        started[round(now(), 1)] = at_work
        await asyncio.sleep(1)
        at_work -= 1

    async with in_memory() as runtime:
        calls = asyncio.gather(*(runtime.call(work) for _ in range(10)))
        await asyncio.sleep(0.5)
        runtime.set_limits(tools={work: {"concurrency": limit}})
        await calls
    peaks = list(started.values())
    assert (peaks[0], max(peaks[1:])) == (3, limit or 10)


@virtual
async def test_a_breaker_stays_open_under_new_numbers_and_closes_when_taken_away():
    order = Acts(*[ConnectionError()] * 2).tool("read", retries=0)
    async with in_memory(scripted([Call("order"), "done"], [order])) as runtime:
        runtime.set_limits(tools={"order": {"breaker": Breaker(faults=2)}})
        found = [codes(await runtime.run("test", "go")) for _ in range(3)]
        for breaker in (Breaker(faults=9), None):
            runtime.set_limits(tools={"order": {"breaker": breaker}})
            found.append(codes(await runtime.run("test", "go")))
    assert found[2:] == [["circuit_open"], ["circuit_open"], [None]]


@virtual
async def test_lowering_max_tasks_drops_none_and_raising_it_lets_more_in():
    async with in_memory(scripted([lambda _: forever()]), max_tasks=2) as runtime:
        await runtime.submit("test", "go"), await runtime.submit("test", "go")
        runtime.set_limits(max_tasks=1)
        with pytest.raises(Overloaded):
            await runtime.submit("test", "go")
        runtime.set_limits(max_tasks=20)
        for _ in range(18):
            await runtime.submit("test", "go")
        assert len(await runtime.tasks(status="running")) == 20


@virtual
@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"agents": {"tset": Limits()}}, "no agent 'tset'. Did you mean 'test'"),
        ({"tools": {"ordre": {}}}, "no tool 'ordre'. Did you mean 'order'"),
        ({"tools": {"order": {"timout": 1}}}, "Did you mean 'timeout'"),
        ({"tools": {"order": {"timeout": -1}}}, "timeout must be"),
        ({"agents": {"test": Limits(deadline=9000)}}, "retain=3600 is too short"),
        ({"max_task": 1}, "Did you mean 'max_tasks'"),
    ],
)
async def test_a_mistake_changes_nothing(change, words):
    async with in_memory(scripted(["done"], [Acts().tool("read")]), retain=3600) as runtime:
        before = runtime.workforce()
        with pytest.raises((LookupError, TypeError, ValueError), match=words):
            runtime.set_limits(drain=7, **change)
        assert (runtime.workforce(), runtime.drain) == (before, 0)


@virtual
async def test_changes_add_up_until_they_are_reset():
    async with in_memory(scripted(["done"], [Acts().tool("read", retries=4)])) as runtime:
        declared = runtime.workforce()
        runtime.set_limits(tools={"order": {"timeout": 9}})
        runtime.set_limits(tools={"order": {"concurrency": 2}})
        [shown] = runtime.workforce().tools
        runtime.set_limits(reset=True)
        assert (shown.timeout, shown.concurrency, shown.retries) == (9, 2, 4)
        assert runtime.workforce() == declared


def test_a_sync_runtime_takes_them_before_it_starts_and_after():
    runtime = SyncRuntime([scripted(["done"])], store=":memory:")
    runtime.set_limits(agents={"test": Limits(deadline=7)})
    with runtime:
        runtime.set_limits(agents={"test": Limits(max_steps=2)})
        limits = next(runtime.submit("test", "go").events()).limits
    assert (limits["deadline"], limits["max_steps"]) == (7, 2)
