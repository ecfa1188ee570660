"""The planner's loop: model, calls, results, and again."""

import asyncio
import contextvars
import json
import sys

import pytest

from heeler import Context, Reject, Runtime, TaskError, tool
from heeler.models import Message, Reply, ToolCall
from heeler.testing import Call
from tests.support.agents import call_once, echo, events_of, kinds, play, scripted, started, told
from tests.support.waiting import now

pytestmark = pytest.mark.looptime


@tool(effect="read")
async def double(n: int) -> int:
    return 2 * n


async def test_a_task_calls_a_tool_and_answers():
    async with started([Call("double", {"n": 21}), echo], [double]) as (_, task):
        result = (await task.result()).raise_for_status()
        events = await events_of(task)
    [call] = result.calls
    assert (result.status, result.output, result.residue) == ("completed", "42", [])
    assert (result.stop.layer, result.stop.reason) == ("model", "answered")
    assert (call.tool, call.args, call.value) == ("double", {"n": 21}, 42)
    assert (call.status, call.outcome, call.error) == ("completed", "done", None)
    assert kinds(events) == [
        "task_submitted",
        *("model_started", "model_replied", "call_started", "call_ended"),
        *("model_started", "model_replied", "task_ended"),
    ]


async def test_one_scripted_model_serves_many_tasks_and_each_sees_only_its_own():
    script = [lambda request: Call("double", {"n": int(request.messages[0].content)}), echo]
    async with Runtime([scripted(script, [double])], store=":memory:") as runtime:
        results = await asyncio.gather(*(runtime.run("test", str(n)) for n in range(700)))
    assert [result.output for result in results] == [str(2 * n) for n in range(700)]


async def test_reads_run_side_by_side_and_changes_run_in_order():
    began, log = now(), []

    async def work(name: str, seconds: int):
        await asyncio.sleep(seconds)
        log.append((name, now() - began))
        return name

    tools = [tool(effect=effect, name=effect)(work) for effect in ("read", "write")]
    plan = [("read", 3), ("read", 1), ("write", 2), ("write", 1), ("read", 1)]
    turn = [Call(kind, {"name": f"#{n}", "seconds": s}) for n, (kind, s) in enumerate(plan)]
    result = await play([turn, lambda r: " ".join(m.content for m in r.messages[2:])], tools)
    assert log == [("#1", 1), ("#0", 3), ("#2", 5), ("#3", 6), ("#4", 7)]
    assert result.output == " ".join(call.value for call in result.calls) == "#0 #1 #2 #3 #4"


async def test_bad_calls_are_refused_and_the_good_one_beside_them_runs():
    turn = [
        Call("triple"),
        Call("double", {"n": "x"}),
        Call("double", "{"),
        Call("double", {"n": 1}),
    ]
    unknown, wrong, broken, good = (await play([turn, "ok"], [double])).calls
    assert {unknown.status, wrong.status, broken.status} == {"refused"}
    assert "The tools are: double" in unknown.error.message
    assert "`$.n`" in wrong.error.message
    assert (broken.error.code, good.value) == ("invalid_arguments", 2)


async def test_calls_past_the_limit_of_a_step_are_refused():
    result = await play([[Call("double", {"n": 1})] * 40, echo], [double])
    assert [call.status for call in result.calls] == ["completed"] * 32 + ["refused"] * 8
    assert told(result)["code"] == "too_many_calls"


async def test_no_call_of_a_reply_that_was_cut_off_is_run():
    cut = Reply(Message("assistant", "", (ToolCall("1", "double", '{"n": 1}'),)), "length")
    result = await play([cut, echo], [double])
    assert (result.calls[0].status, told(result)["code"]) == ("refused", "reply_cut_short")


async def test_an_answer_that_was_cut_off_is_not_a_completed_task():
    result = await play([Reply(Message("assistant", "The total is 1"), "length")])
    assert (result.status, result.stop.reason) == ("failed", "length")
    assert result.output == "The total is 1"


async def test_the_model_is_shown_a_cut_result_and_the_record_keeps_it_whole():
    @tool(effect="read", max_output=200)
    async def long():
        return "head" + "." * 10_000 + "tail"

    result = await call_once(long)
    assert len(result.output) <= 200
    assert result.output.startswith("head")
    assert result.output.endswith("tail")
    assert "characters dropped" in result.output
    assert len(result.calls[0].value) == 10_008


async def test_the_last_step_forbids_calls_and_asks_for_a_conclusion():
    def model(request):
        return Call("double", {"n": 1}) if request.may_call_tools else echo(request)

    result = await play(model, [double], max_steps=3)
    assert (result.status, result.stop.reason, len(result.calls)) == ("completed", "max_steps", 2)
    assert "final answer" in result.output


async def test_a_model_that_will_not_conclude_fails_the_task():
    result = await play(lambda _: Call("double", {"n": 1}), [double], max_steps=3)
    assert [call.status for call in result.calls] == ["completed", "completed", "refused"]
    with pytest.raises(TaskError, match="failed: The model still wanted tools"):
        result.raise_for_status()


@pytest.mark.parametrize(
    ("error", "code", "message"),
    [
        (Reject("At most 100."), "rejected", "At most 100."),
        (KeyError("sku"), "tool_error", "KeyError: 'sku'"),
        (ValueError("db.internal:5432 \udc80"), "tool_error", "ValueError: [address] \ufffd"),
        (SystemExit(3), "tool_error", "SystemExit: 3"),
        (asyncio.CancelledError(), "tool_error", "fails was cancelled from within."),
    ],
    ids=lambda value: type(value).__name__,
)
async def test_an_exception_is_an_answer_in_the_structured_form(error, code, message):
    @tool(effect="read")
    async def fails():
        raise error

    result = await call_once(fails)
    shown = told(result)
    assert list(shown) == [
        *("code", "stage", "tool", "message"),
        *("retryable", "suggestion", "attempt", "elapsed_ms"),
    ]
    assert (shown["code"], shown["message"], shown["attempt"]) == (code, message, 1)
    assert (result.calls[0].status, shown["retryable"]) == ("failed", False)


async def test_the_traceback_is_on_record_and_hidden_from_the_model():
    @tool(effect="read")
    async def fails():
        return 1 / 0

    result = await call_once(fails)
    assert "return 1 / 0" in result.calls[0].trace
    assert __file__ not in result.output


async def test_a_value_that_cannot_be_encoded_still_counts_as_done():
    @tool(effect="write")
    async def pay():
        return sys.stdin

    result = await call_once(pay)
    assert (result.calls[0].status, result.calls[0].outcome) == ("degraded", "done")
    assert (result.status, "The call succeeded" in result.output) == ("completed", True)


async def test_a_tool_knows_its_call_and_sees_the_submitters_context_variables():
    request_id = contextvars.ContextVar("request_id")

    @tool(effect="read", timeout=7)
    async def look(ctx: Context):
        return [
            ctx.task_id,
            ctx.key,
            ctx.user,
            ctx.version,
            ctx.deps,
            ctx.remaining,
            request_id.get(),
        ]

    agent = scripted([Call("look"), echo], [look])
    async with Runtime([agent], store=":memory:", deps="shop") as runtime:
        request_id.set("r-7")
        result = await runtime.run(agent, "go", user="u-1")
    expected = [result.task_id, result.calls[0].key, "u-1", 1, "shop", 7, "r-7"]
    assert json.loads(result.output) == expected


async def test_the_system_prompt_says_how_to_read_failures():
    agent = scripted([lambda request: request.instructions], [double])
    async with Runtime([agent.replace(instructions="Be brief.")], store=":memory:") as runtime:
        prompt = (await runtime.run("test", "go")).output
    assert prompt.startswith("Be brief.")
    assert '"success": false' in prompt


async def test_a_script_that_runs_out_says_so():
    result = await play([Call("double", {"n": 1})], [double])
    assert (result.status, result.stop.reason) == ("failed", "script_ended")
