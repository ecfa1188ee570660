import asyncio
import tomllib
from contextlib import aclosing

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from heeler import Agent, Limits, Reject, Retry, Runtime, tool
from heeler.advice import Advice, advise, as_toml
from heeler.advice.figures import FLOOR, limit_for
from heeler.stores import open_store
from heeler.testing import Call, ScriptedModel, run_on_virtual_time
from tests.support.agents import scripted
from tests.support.journals import sql


async def nap(seconds: float) -> str:
    await asyncio.sleep(seconds)
    return "rested"


def advice_after(work, agents=(), **options):
    async def main():
        async with Runtime(agents, store=":memory:") as runtime:
            await work(runtime)
            return await advise(runtime._roster.journal.store, **options)

    return run_on_virtual_time(main())


def calling(made, durations, **options):
    async def work(runtime):
        for seconds in durations:
            await runtime.call(made, {"seconds": seconds}, **options)

    return work


def napping(**options):
    return tool(**{"effect": "read", "timeout": 10, "retries": 0, "breaker": None} | options)(nap)


def limits_in(advice):
    return tomllib.loads(as_toml(advice)).get("limits", {})


def test_a_tool_gets_its_percentiles_and_a_round_limit():
    advice = advice_after(calling(napping(), [n / 100 for n in range(1, 201)]))
    [found] = advice.tools
    assert (found.samples, found.p50, found.p99) == pytest.approx((200, 1.0, 1.98), abs=1e-3)
    assert (found.present_limit, found.timeout_rate, found.cut_off) == (10, 0, False)
    assert limits_in(advice) == {"tools": {"nap": {"timeout": "3s"}}}
    assert msgspec.json.decode(msgspec.json.encode(advice), type=Advice) == advice


@given(st.floats(0, 100_000))
def test_a_limit_is_between_one_and_a_half_and_two_times_p99_or_the_floor(p99):
    assert max(1.5 * p99, FLOOR) <= limit_for(p99) <= max(2 * p99, FLOOR)


def test_too_few_samples_give_no_limit():
    advice = advice_after(calling(napping(), [1] * 99))
    assert "Too few samples" in as_toml(advice)
    assert limits_in(advice) == {}


def test_timeouts_make_p99_a_lower_bound():
    advice = advice_after(calling(napping(timeout=2), [1] * 95 + [60] * 5))
    [found] = advice.tools
    assert (found.p99, found.timeout_rate, found.cut_off, found.limit) == (2, 0.05, True, 3)
    assert "cut off by the present limit" in as_toml(advice)


def test_a_try_that_a_deadline_stopped_is_neither_a_timeout_nor_a_quick_answer():
    made = napping()

    async def work(runtime):
        await calling(made, [4] * 150, limits=Limits(deadline=1))(runtime)
        await calling(made, [4] * 100)(runtime)

    [found] = advice_after(work).tools
    assert found.cut_short > 0
    assert (found.timeouts, found.cut_off, found.present_limit) == (0, False, 10)
    assert found.p50 == pytest.approx(4, abs=1e-3)


def test_back_off_faults_and_cached_results_are_not_timed_but_a_refusal_by_the_tool_is():
    tried = set()

    @tool(effect="read", retries=1, cache_for=600, breaker=None)
    async def flaky(seconds: float) -> str:
        if seconds not in tried:
            tried.add(seconds)
            raise Retry("Busy.", after=20)
        await asyncio.sleep(seconds)
        if seconds == 3:
            raise Reject("No.")
        return "ok"

    [found] = advice_after(calling(flaky, [1, 1, 1, 3, "not a number"])).tools
    assert (found.samples, found.p50, found.p99) == pytest.approx((2, 1, 3), abs=1e-3)


def test_only_the_newest_tasks_count():
    advice = advice_after(calling(napping(), [9] * 50 + [1] * 250), tasks=250)
    assert (advice.tasks, advice.tools[0].p99) == pytest.approx((250, 1), abs=1e-3)


def test_a_slow_undo_raises_the_limit_that_it_shares_and_gets_no_table():
    async def slowly(ctx, call):
        await asyncio.sleep(5)

    made = napping(effect="write", undo=slowly)
    agent = scripted([Call("nap", {"seconds": 1})], [made])  # fails when its script ends

    async def work(runtime):
        await calling(made, [1] * 100)(runtime)
        await runtime.run(agent, "go")

    advice = advice_after(work, [agent])
    assert [(it.tool, it.raised_for) for it in advice.tools] == [
        ("nap", "nap.undo"),
        ("nap.undo", None),
    ]
    assert limits_in(advice) == {"tools": {"nap": {"timeout": "8s"}}}


def test_a_models_limit_goes_to_its_agent_whatever_the_names_hold():
    model = ScriptedModel(lambda request: nap(11))
    model.name = 'big"\n[evil]\x1b[2J\x7f\u202e'
    agent = Agent("desk", model=model)

    async def work(runtime):
        await asyncio.gather(*(runtime.run(agent, "go") for _ in range(100)))

    advice = advice_after(work, [agent])
    assert advice.models[0].present_limit == 240
    assert limits_in(advice) == {"agents": {"desk": {"model": "20s"}}}
    odd = msgspec.structs.replace(advice.models[0], agent=f"é.\\{model.name}")
    advice = msgspec.structs.replace(advice, models=[odd])
    assert limits_in(advice) == {"agents": {odd.agent: {"model": "20s"}}}
    assert as_toml(advice).replace("\n", "").isprintable()


async def test_a_damaged_log_is_counted_and_the_rest_is_read(shared):
    async with Runtime(store=shared) as runtime:
        await calling(napping(), [0] * 3)(runtime)
    damage = "UPDATE events SET lines = ? WHERE task_id = (SELECT min(id) FROM tasks)"
    sql(shared, damage, b"{")
    async with aclosing(await open_store(shared)) as store:
        advice = await advise(store)
    assert (advice.tasks, advice.damaged, advice.tools[0].samples) == (3, 1, 2)
    assert "heeler doctor" in as_toml(advice)


async def test_the_loop_turns_between_tasks():
    async with Runtime(store=":memory:") as runtime:
        await calling(napping(), [0] * 30)(runtime)
        reading, turns = asyncio.create_task(advise(runtime._roster.journal.store)), 0
        while not reading.done():
            turns += 1
            await asyncio.sleep(0)
    assert turns >= reading.result().tasks == 30


async def test_an_empty_journal_and_a_bad_count_are_explained():
    store = await open_store(":memory:")
    assert "No tool or model" in as_toml(await advise(store))
    with pytest.raises(ValueError, match="tasks"):
        await advise(store, tasks=0)


def test_the_wait_for_a_slot_is_no_part_of_a_sample():
    made = napping(concurrency=1)

    async def work(runtime):
        await asyncio.gather(*(runtime.call(made, {"seconds": 1}) for _ in range(100)))

    assert limits_in(advice_after(work)) == {"tools": {"nap": {"timeout": "1.5s"}}}
