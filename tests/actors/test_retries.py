"""How often a failing tool or model is asked: back-off, caps, breakers and health checks."""

import asyncio
import json
from itertools import pairwise

import pytest

from heeler import Breaker, Reject, Retry, Runtime, tool
from heeler.models import ModelError
from heeler.testing import Call
from tests.support.agents import call_once, codes, echo, play, scripted, told
from tests.support.shop import HANG, Acts
from tests.support.waiting import now

pytestmark = pytest.mark.looptime

DOWN = ConnectionRefusedError("down")


def gaps(times):
    return [later - earlier for earlier, later in pairwise(times)]


def after(seconds, turn):
    return lambda _: asyncio.sleep(seconds, turn)


async def test_the_back_off_doubles_up_to_30_s_with_jitter():
    acts = Acts(then=DOWN)
    await call_once(acts.tool("read", retries=7, breaker=None))
    stretch = [
        gap / plain for gap, plain in zip(gaps(acts.times), [1, 2, 4, 8, 16, 30, 30], strict=True)
    ]
    assert all(0.999 <= each <= 1.3 for each in stretch)
    assert len({round(each, 3) for each in stretch}) > 1


@pytest.mark.parametrize(("asked", "tries"), [(0, 2), (45, 2), (900, 1)])
async def test_retry_after_wins_if_it_fits(asked, tries):
    acts = Acts(Retry(after=asked))
    await call_once(acts.tool("write"))
    assert gaps(acts.times) == pytest.approx([asked][: tries - 1])


async def test_a_retry_after_that_does_not_fit_binds_the_model_too():
    acts = Acts(Retry(after=900))
    result = await play([Call("order"), Call("order", {"units": 2}), "done"], [acts.tool("read")])
    assert (codes(result), len(acts)) == (["unavailable", "backing_off"], 1)


async def test_e4_changing_the_arguments_buys_no_more_tries():
    acts = Acts(then=HANG)
    script = [Call("order", {"units": n}) for n in range(8)]
    result = await play([*script, "It is down."], [acts.tool("read")])
    assert codes(result) == ["timeout", *["retries_spent"] * 7]
    assert (len(acts), result.status) == (3, "completed")


async def test_a_call_that_spends_the_cap_does_not_invite_another():
    error = told(await call_once(Acts(then=HANG).tool("keyed")))
    assert (error["retryable"], error["attempt"]) == (False, 3)
    assert 6_000 <= error["elapsed_ms"] <= 6_900
    assert "Do not do it again" in error["suggestion"]


async def test_repeated_failures_shrink_to_a_summary():
    script = [Call("order"), Call("order"), Call("order"), echo]
    error = told(await play(script, [Acts(then=DOWN).tool("read")]))
    assert error.keys() == {"code", "summary", "suggestion"}
    assert error["summary"].startswith("As before. So far 3 failed calls, 3 tries, ")


async def test_a_spent_cap_allows_one_probe_after_the_breakers_open_time():
    acts = Acts(then=DOWN)
    script = [Call("order"), after(61, [Call("order", {"units": n}) for n in range(9)]), "done"]
    await play(script, [acts.tool("read")])
    assert len(acts) == 4


async def test_a_success_renews_the_cap():
    acts = Acts(DOWN, DOWN, "ten", DOWN, DOWN, "nine")
    result = await play([Call("order"), Call("order"), "done"], [acts.tool("read")])
    assert [call.value for call in result.calls] == ["ten", "nine"]


@pytest.mark.parametrize(("effect", "error"), [("read", Reject()), ("workspace", DOWN)])
async def test_answers_are_capped_only_for_equal_arguments_in_a_row(effect, error):
    acts = Acts(then=error)
    script = [*[Call("order")] * 5, *(Call("order", {"units": n}) for n in range(2, 9)), "done"]
    result = await play(script, [acts.tool(effect)], max_steps=20)
    assert [n for n, code in enumerate(codes(result)) if code == "repeated_call"] == [3, 4]
    assert len(acts) == 10


async def test_a_change_to_the_world_lets_a_failing_call_be_made_again():
    tests, edit = Acts(then=Reject("red")), Acts()
    script = [*[Call("order")] * 3, Call("edit"), Call("order"), "done"]
    await play(script, [tests.tool("read"), edit.tool("workspace", "edit")])
    assert len(tests) == 4


class Busy(Exception):
    pass


@pytest.mark.parametrize("faults", [Busy, [KeyError, Busy], lambda error: error.args[0] == 7])
async def test_a_tool_can_name_its_own_faults(faults):
    acts = Acts(Busy(7), ValueError())
    result = await call_once(acts.tool("read", faults=faults))
    assert (len(acts), codes(result)) == (2, ["tool_error"])


async def test_e5_a_breaker_bounds_the_requests_of_200_tasks_and_they_return_by_degrees():
    up, at_once, running = False, [], set()

    @tool(effect="read", kind="internal", concurrency=50)
    async def query():
        running.add(asyncio.current_task())
        at_once.append(len(running))
        await asyncio.sleep(0.1)
        running.remove(asyncio.current_task())
        if not up:
            raise DOWN

    agent = scripted([Call("query"), "done"], [query])

    async def wave():
        at_once.clear()
        results = await asyncio.gather(*(runtime.run(agent, "go") for _ in range(200)))
        return {result.calls[0].status for result in results}

    async with Runtime([agent], store=":memory:") as runtime:
        assert await wave() == {"failed", "refused"}
        assert len(at_once) <= 55  # those in flight when it opened; 800 without a breaker
        assert (await wave(), at_once) == ({"refused"}, [])
        await asyncio.sleep(60)
        assert (await wave(), at_once) == ({"failed", "refused"}, [1])
        await asyncio.sleep(60)
        up = True
        assert await wave() == {"completed"}
    assert at_once[:3] == [1, 1, 2]
    assert max(at_once[:15]) <= 8
    assert max(at_once) == 50


@pytest.mark.parametrize(
    ("behaviours", "pause", "opens"),
    [
        ([DOWN] * 5, 2, True),
        ([DOWN] * 5, 3, False),
        ([DOWN, DOWN, "fine", DOWN, DOWN, DOWN], 0, False),
        ([Reject()] * 9, 0, False),
    ],
)
async def test_only_five_faults_in_a_row_within_ten_seconds_open_it(behaviours, pause, opens):
    order = Acts(*behaviours).tool("read", retries=0)
    async with Runtime(store=":memory:") as runtime:
        for _ in behaviours:
            await runtime.call(order)
            await asyncio.sleep(pause)
        assert (await runtime.call(order)).status == ("refused" if opens else "completed")


async def test_a_breaker_stays_open_when_its_executor_crashes():
    order = Acts(DOWN).tool("read", retries=0, breaker=Breaker(faults=1))
    async with Runtime(store=":memory:") as runtime:
        await runtime.call(order)
        runtime.tree.subtree("executors").kill_child("order")
        await asyncio.sleep(1)
        assert (await runtime.call(order)).error.code == "circuit_open"


async def test_a_model_that_is_down_gets_few_requests_and_later_tasks_outwait_its_breaker():
    asked, back_at = [], now() + 50

    async def model(_):
        asked.append(now())
        await asyncio.sleep(0.1)
        if now() < back_at:
            raise ModelError("server_error", "503", retryable=True)
        return "done"

    agent = scripted([model])
    async with Runtime([agent], store=":memory:") as runtime:
        results = await asyncio.gather(*(runtime.run(agent, "go") for _ in range(100)))
    assert {result.status for result in results} == {"completed"}
    assert (len(asked), sum(at < back_at for at in asked)) == (200, 100)


async def test_three_missed_health_checks_withdraw_a_tool_and_a_pass_restores_it():
    health, offered = Acts(True, False, HANG, DOWN, True), []
    order = Acts().tool("read", health=health)

    def model(request):
        offered.append(len(request.tools))
        return Call("order")

    agent = scripted([model, echo], [order])
    async with Runtime([agent], store=":memory:") as runtime:
        outputs = []
        for pause in (75, 30, 30):
            await asyncio.sleep(pause)
            outputs.append((await runtime.run(agent, "go")).output)
    assert offered == [1, 0, 1]
    assert outputs[0] == outputs[2] == "ordered"
    assert json.loads(outputs[1])["error"]["code"] == "withdrawn"
