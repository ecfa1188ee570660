"""A call that waits for a person, and a tool that only some users may call."""

import asyncio
import json
import subprocess
import sys

import pytest

from heeler import Context, Retry, Runtime, tool
from heeler.testing import Call
from tests.support.agents import codes, echo, events_of, in_turn, play, scripted, started, told
from tests.support.hosts import host, output_of
from tests.support.journals import findings, sql
from tests.support.shop import HANG, Acts
from tests.support.waiting import first, forever, now

virtual = pytest.mark.looptime


@virtual
async def test_a_call_waits_for_its_approval_while_the_deadline_stands_still():
    order, began = Acts(), now()
    script = [Call("order", {"units": 3}), lambda _: forever()]
    async with started(script, [order.tool("write", approval=True)], deadline=10) as (_, task):
        await asyncio.sleep(3600)
        asked = await task.awaiting()
        assert (asked.tool, asked.args, len(order)) == ("order", {"units": 3}, 0)
        assert await task.approve(asked.call_id, by="a clerk") == await task.approve() == asked
        result = await task.result()
        assert (await first(task, "approval_decided")).by == "a clerk"
    assert (result.status, len(order), result.stop.late_ms) == ("deadline_exhausted", 1, 0)
    assert 3609 <= now() - began <= 3610


@virtual
async def test_the_model_reads_a_denial_and_the_person_is_not_asked_the_same_again():
    order = Acts()
    script = [Call("order"), Call("order"), Call("order", {"units": 2}), "done"]
    async with started(script, [order.tool("write", approval=True)]) as (_, task):
        denied = await first(task, "approval_asked")
        await task.deny(note="Over budget.")
        await asyncio.sleep(1)
        with pytest.raises(ValueError, match="was denied"):
            await task.approve(denied.call_id)
        assert (await task.approve()).args == {"units": 2}
        result = await task.result()
    assert (codes(result), len(order)) == (["denied", "denied", None], 1)
    assert "Over budget." in result.calls[0].error.message


@virtual
async def test_m12_expired_is_not_denied_and_a_late_yes_runs_nothing():
    order = Acts()
    tools = [order.tool("write", approval=True)]
    async with started([Call("order"), echo], tools, approval=60, deadline=5) as (_, task):
        result = await task.result()
        with pytest.raises(ValueError, match="has expired"):
            await task.approve()
    assert (told(result)["code"], len(order)) == ("approval_expired", 0)


@virtual
async def test_a_rule_decides_which_calls_need_approval_and_a_broken_one_asks():
    order = Acts().tool("keyed", approval=lambda ctx, args: 10 / args["units"] < 1)
    script = [*(Call("order", {"units": n}) for n in (1, 99, 0)), "done"]
    result = await play(script, [order], approval=1)
    assert codes(result) == [None, "approval_expired", "approval_expired"]


@virtual
async def test_neither_a_retry_nor_a_repeat_asks_again_but_a_fallback_is_no_way_round():
    backup = Acts().tool("keyed", "backup", approval=True)
    order = Acts(HANG, KeyError()).tool("keyed", fallback=backup)
    async with started([Call("order"), Call("order"), "done"], [order]) as (_, task):
        await first(task, "approval_asked")
        await task.approve()
        assert codes(await task.result()) == ["tool_error", None]
        assert [it.kind for it in await events_of(task)].count("approval_asked") == 1


@virtual
@pytest.mark.parametrize("whole", [True, False])
async def test_a_waiting_call_can_be_cancelled(whole):
    async with started([Call("order"), "done"], [Acts().tool("write", approval=True)]) as (_, task):
        asked = await first(task, "approval_asked")
        await (task.cancel() if whole else task.cancel_call(asked.call_id))
        assert (codes(await task.result()), await task.awaiting()) == (["cancelled"], None)
        with pytest.raises(ValueError, match="was cancelled"):
            await task.approve()


COUNTER = """
    @tool(effect=sys.argv[2])
    async def count():
        faulty.note_pid("counted")

    @tool(effect="write", approval=True)
    async def refund(cents: int):
        return f"refunded {cents}"

    async def main():
        script = [[Call("count"), Call("refund", {"cents": 5})], echo]
        agent = scripted(script, [count, refund])
        async with Runtime([agent], store=sys.argv[3], lease=2) as runtime:
            task = await runtime.submit("test", "go", key="k")
            await first(task, "approval_asked")
            print(task.id)
            if sys.argv[1] == "approve":
                await task.approve()
            print((await task.result()).output)

    asyncio.run(main())
"""


def heeler(store, *args):
    argv = [sys.executable, "-m", "heeler", *args, "--store", store]
    return subprocess.run(argv, capture_output=True, text=True)


@pytest.mark.parametrize(("effect", "while_down"), [("read", False), ("write", True)])
def test_m11_an_approval_survives_a_kill_and_the_counter_stays_at_one(
    shared, tmp_path, effect, while_down
):
    with host(tmp_path, COUNTER, "wait", effect, str(shared)) as process:
        task_id = process.stdout.readline().strip()
    assert json.loads(heeler(shared, "tasks", "--json").stdout)[0]["status"] == "awaiting_approval"
    if while_down:
        assert 'Approved: refund {"cents":5}' in heeler(shared, "approve", task_id).stdout
        assert "already approved" in heeler(shared, "deny", task_id).stderr
    said = output_of(tmp_path, COUNTER, "wait" if while_down else "approve", effect, str(shared))
    assert said.split("\n")[1] == "refunded 5"
    assert len((tmp_path / "counted").read_text().split()) == 1
    assert sql(shared, "SELECT * FROM words") == []


async def test_another_process_denies_and_cancels_one_call(shared):
    tools = [Acts().tool("write", approval=True), Acts(HANG).tool("read", "stock", timeout=60)]
    agent = scripted([Call("order"), Call("stock"), "done"], tools)
    async with Runtime([agent], store=shared) as runtime, Runtime(store=shared) as other:
        task = await other.task((await runtime.submit(agent, "go")).id)
        await first(task, "approval_asked")
        assert await other.tasks(unsettled=True) == [await task.summary()]
        assert (await task.summary()).status == "awaiting_approval"
        await task.deny()
        record = await task.cancel_call((await first(task, "call_started")).call_id)
        result = await task.result()
    assert (result.status, codes(result), record) == (
        "completed",
        ["denied", "cancelled"],
        result.calls[1],
    )
    assert await findings(shared) == []


async def test_an_approval_is_for_the_exact_arguments_so_a_new_default_asks_again(shared):
    def agent_with(default):
        @tool(effect="write", approval=True)
        async def refund(cents: int = default):
            return cents

        return scripted([Call("refund")] * 2, [refund])

    async with Runtime([agent_with(5)], store=shared) as runtime:
        task = await runtime.submit("test", "go")
        asked = await first(task, "approval_asked")
    async with Runtime(store=shared) as runtime:
        await (await runtime.task(task.id)).approve()
    async with Runtime([agent_with(5000)], store=shared) as runtime:
        task = await runtime.task(task.id)
        again = await until_asked_again(task, asked)
        assert codes(await task.cancel()) == ["tool_changed", "cancelled"]
    assert (asked.args, again.args) == ({"cents": 5}, {"cents": 5000})


def until_asked_again(task, asked):
    return anext(it async for it in task.events(after=asked.seq) if it.kind == asked.kind)


@virtual
async def test_allow_hides_a_tool_and_is_asked_again_at_the_call():
    staff, order, offered = {"ann", "bob"}, Acts(), []

    async def is_staff(ctx):
        return ctx.user in staff

    def model(request):
        offered.append([spec.name for spec in request.tools])
        staff.discard(request.messages[0].content)
        return Call("order")

    agent = scripted(
        [model, echo], [order.tool("write", allow=is_staff), Acts().tool("read", "look")]
    )
    async with Runtime([agent], store=":memory:") as runtime:
        asks = [("", "ann"), ("", "eve"), ("bob", "bob")]
        results = [await runtime.run(agent, prompt, user=user) for prompt, user in asks]
        direct = await runtime.call(agent.tools[0], user="eve")
    assert offered == [["order", "look"], ["look"], ["order", "look"]]
    assert [codes(it)[0] for it in results] == [None, "unknown_tool", "not_allowed"]
    assert (direct.error.code, len(order)) == ("not_allowed", 1)


@virtual
async def test_a_broken_rule_allows_nothing_not_even_as_a_fallback():
    backup = Acts()
    order = Acts(then=Retry()).tool(
        "write", fallback=backup.tool("write", "b", allow=lambda ctx: 1 / 0)
    )
    await play(in_turn(Call("order"), "done"), [order])
    assert len(backup) == 0


async def test_task_deps_are_built_for_each_task_and_again_after_a_restart(shared):
    built, hang = [], Acts(HANG)

    async def connect(user, data):
        built.append(user)
        return f"{user} of {data['tenant']}"

    @tool(effect="read", allow=lambda ctx: ctx.deps.endswith("acme"))
    async def whoami(ctx: Context):
        await hang(ctx)
        return [ctx.deps, ctx.data]

    agent = scripted([Call("whoami"), "done"], [whoami])
    async with Runtime([agent], store=shared, task_deps=connect, drain=0) as runtime:
        task = await runtime.submit(agent, "go", user="ann", data={"tenant": "acme"})
        await first(task, "call_started")
        broken = await runtime.run(agent, "go", user="bob", data={})
        with pytest.raises(TypeError, match="JSON form"):
            await runtime.run(agent, "go", data=object())
    async with Runtime([agent], store=shared, task_deps=connect) as runtime:
        result = await (await runtime.task(task.id)).result()
    assert result.calls[0].value == ["ann of acme", {"tenant": "acme"}]
    assert (built, broken.stop.reason) == (["ann", "bob", "ann"], "task_deps")
