"""Every layer of time, on the virtual clock."""

import asyncio

import pytest

from heeler import Context, Limits, Runtime, ScopeClosed, tool
from heeler.models import ModelError
from heeler.testing import Call
from tests.support.agents import call_once, echo, events_of, play, scripted, started, told
from tests.support.puppet import defy
from tests.support.waiting import forever, now

pytestmark = pytest.mark.looptime


def sleeper(**options):
    @tool(**{"effect": "read", "retries": 0, **options})
    async def sleep(seconds: float):
        await asyncio.sleep(seconds)
        return "slept"

    return sleep


def sleep(seconds):
    return Call("sleep", {"seconds": seconds})


def after(seconds, turn):
    async def slow(request):
        await asyncio.sleep(seconds)
        return turn(request) if callable(turn) else turn

    return slow


async def test_a_timeout_reaches_the_model_as_an_error_and_is_on_record():
    result = await call_once(sleeper(timeout=5), {"seconds": 99})
    [call], shown = result.calls, told(result)
    assert (shown["code"], shown["stage"], shown["retryable"]) == ("timeout", "tool", False)
    assert "limit of 5 s" in shown["message"]
    assert (call.tool, call.status, call.elapsed_ms) == ("sleep", "timed_out", 5000)
    assert call.call_id.startswith(result.task_id)
    assert 0 < call.started_at <= result.stop.at
    assert result.status == "completed"


async def test_a_tool_that_is_silent_within_its_limit_is_left_alone():
    assert (await call_once(sleeper(timeout=500), {"seconds": 499})).output == "slept"


async def test_each_window_is_worked_out_again_before_each_call():
    script = [after(2, sleep(20)), after(2, sleep(1)), "done"]
    async with started(script, [sleeper(timeout=30)], deadline=41, reserve=1, model=15) as (
        _,
        task,
    ):
        events = await events_of(task)
    windows = [event.window_ms / 1000 for event in events if event.kind.endswith("_started")]
    # The second call is refused, since the 20 s that the first took no longer fit.
    assert windows == [15, 30, 15, 15]

    script = [after(12, sleep(1)), after(12, sleep(1)), "done"]
    async with started(script, [sleeper(timeout=30)], deadline=41, reserve=1, model=15) as (
        _,
        task,
    ):
        events = await events_of(task)
    windows = [event.window_ms / 1000 for event in events if event.kind.endswith("_started")]
    assert windows == [15, 28, 15, 15, 14]


async def test_a_task_out_of_time_ends_before_its_deadline_with_the_results_it_got():
    result = await play([sleep(1), sleep(99), "never"], [sleeper()], deadline=20)
    assert (result.status, result.output) == ("deadline_exhausted", None)
    assert (result.stop.layer, result.stop.elapsed_ms, result.stop.late_ms) == ("task", 19_000, 0)
    assert [(call.status, call.value) for call in result.calls] == [
        ("completed", "slept"),
        ("timed_out", None),
    ]
    assert result.calls[1].error.stage == "task"


async def test_a_call_that_cannot_fit_is_not_started_and_the_model_concludes():
    def model(request):
        return sleep(6) if request.may_call_tools else "What I have."

    result = await play(model, [sleeper()], deadline=16, reserve=1)
    assert [call.status for call in result.calls] == ["completed", "completed", "refused"]
    assert (result.status, result.output) == ("deadline_exhausted", "What I have.")


async def test_a_short_deadline_works_with_a_fast_model():
    result = await play([after(0.1, sleep(0.1)), after(0.1, "done")], [sleeper()], deadline=2)
    assert result.status == "completed"


async def test_the_clock_runs_from_submission_while_waiting_for_a_slot():
    agent = scripted([sleep(8), echo], [sleeper(concurrency=1, timeout=9)])
    async with Runtime([agent], store=":memory:") as runtime:
        first, patient, hurried = await asyncio.gather(
            runtime.run(agent, "go"),
            runtime.run(agent, "go"),
            runtime.run(agent, "go", limits=Limits(deadline=5)),
        )
    assert (first.output, patient.output) == ("slept", "slept")  # waiting is not the tool's time
    assert patient.calls[0].elapsed_ms == 16_000
    assert (hurried.status, hurried.calls[0].outcome) == ("deadline_exhausted", "none")


async def test_a_step_limit_cancels_the_steps_calls_without_a_retry_and_the_task_goes_on():
    tools = [sleeper(retries=3), sleeper(name="then", effect="write")]
    turn = [sleep(99), Call("then", {"seconds": 0})]
    result = await play([after(1, turn), echo], tools, step=5)
    cut, unstarted = result.calls
    assert (cut.status, cut.error.stage, cut.elapsed_ms, cut.attempts) == (
        "timed_out",
        "step",
        4000,
        1,
    )
    assert (unstarted.status, unstarted.error.stage) == ("refused", "step")
    assert result.status == "completed"


async def test_a_model_cut_off_by_the_step_limit_is_not_asked_again():
    result = await play([after(99, "late")], step=5)
    assert (result.status, result.stop.layer, result.stop.elapsed_ms) == ("failed", "step", 5000)


async def test_a_model_that_keeps_timing_out_gets_two_retries():
    asked = []
    result = await play([lambda _: asked.append(now()) or forever()], model=10, attempts=1)
    assert (result.status, result.stop.layer, result.stop.reason) == ("failed", "model", "timeout")
    assert len(asked) == 3
    assert 11 <= asked[1] - asked[0] <= 11.3
    assert 12 <= asked[2] - asked[1] <= 12.6


@pytest.mark.parametrize(("delay", "status", "seconds"), [(7, "completed", 7), (9e4, "failed", 0)])
async def test_retry_after_wins_if_it_fits(delay, status, seconds):
    errors = [ModelError("rate_limited", "Slow down.", retryable=True, retry_after=delay)]

    def model(_):
        if errors:
            raise errors.pop()
        return "done"

    result = await play(model)
    assert (result.status, result.stop.elapsed_ms) == (status, seconds * 1000)


async def test_a_model_that_ignores_cancellation_cannot_make_a_task_late():
    async def model(_):
        await defy(100)()
        return sleep(0)

    async with started([model], [sleeper()], deadline=10) as (_, task):
        began, result = now(), await task.result()
        assert now() - began <= 10
        await asyncio.sleep(200)
        assert (await events_of(task))[-1].kind == "task_ended"
    assert (result.status, result.calls) == ("deadline_exhausted", [])
    assert [left.kind for left in result.residue] == ["task"]


async def test_a_tool_that_ignores_cancellation_is_abandoned_fenced_and_not_run_again():
    tries, refusals = [], []

    @tool(effect="read", timeout=1, retries=3)
    async def stubborn(ctx: Context):
        tries.append(ctx)
        await defy(30)()
        try:
            ctx.deps.append("a late write")
        except ScopeClosed as refusal:
            refusals.append(refusal)

    writes = []
    result = await play([Call("stubborn"), Call("stubborn"), echo], [stubborn], deps=writes)
    await asyncio.sleep(60)
    assert [call.error.code for call in result.calls] == ["timeout", "still_running"]
    assert [(left.kind, left.tool) for left in result.residue] == [("task", "stubborn")]
    assert (len(tries), len(refusals), writes) == (1, 1, [])


@pytest.mark.parametrize(
    ("cleans_up_for", "leaves_a_task", "ends_after_ms", "left"),
    [
        (0, False, 1_000, 0),
        (0.1, False, 1_100, 0),
        (30, False, 1_250, 1),
        (0, True, 1_250, 1),
        (0.1, True, 1_250, 1),
    ],
)
async def test_a_tool_and_what_its_clean_up_starts_share_one_grace(
    cleans_up_for, leaves_a_task, ends_after_ms, left
):
    started_in_clean_up = []

    @tool(effect="read", timeout=1, retries=0)
    async def slow():
        try:
            await forever()
        finally:
            if leaves_a_task:
                started_in_clean_up.append(asyncio.create_task(defy(30)()))
                await asyncio.sleep(0)
            await defy(cleans_up_for)()

    result = await call_once(slow)
    await asyncio.sleep(60)
    assert (result.calls[0].status, len(result.residue)) == ("timed_out", left)
    assert result.calls[0].elapsed_ms == pytest.approx(ends_after_ms)


async def test_a_crowd_of_deadlines_in_one_instant_all_hold():
    agent = scripted([sleep(99), "done"], [sleeper()], deadline=10)
    async with Runtime([agent], store=":memory:") as runtime:
        results = await asyncio.gather(*(runtime.run(agent, "go") for _ in range(500)))
    ends = {(result.status, result.stop.elapsed_ms, result.stop.late_ms) for result in results}
    assert ends == {("deadline_exhausted", 9_500, 0)}


async def test_those_who_give_up_waiting_for_a_result_are_forgotten():
    async with started([sleep(9), "done"], [sleeper()]) as (_, task):
        patient = asyncio.create_task(task.result())
        for _ in range(500):
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(task.result(), 0.01)
        assert len(task._job._waiters) < 20
        assert (await patient).output == "done"


async def test_even_such_a_tool_cannot_make_a_task_late():
    @tool(effect="read")
    async def stubborn():
        asyncio.create_task(defy(100)())
        await defy(100)()

    began = now()
    result = await call_once(stubborn, deadline=2)
    assert now() - began < 2
    assert (result.status, len(result.residue)) == ("deadline_exhausted", 2)
    await asyncio.sleep(100)


async def test_a_late_result_never_reaches_the_model():
    @tool(effect="read", timeout=1, retries=0)
    async def late():
        await defy(1.1)()
        return "stale"

    result = await call_once(late)
    assert told(result)["code"] == "timeout"
    assert "stale" not in result.output
