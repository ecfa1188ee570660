"""An agent as a tool of another."""

import asyncio

import pytest

from heeler import Agent, Limits, Runtime
from heeler.models import Message, Reply, Usage
from heeler.testing import Call, ScriptedModel
from tests.support.agents import codes, echo, play, scripted, started
from tests.support.journals import findings, sql
from tests.support.shop import HANG, Acts
from tests.support.waiting import first, forever, now, until

virtual = pytest.mark.looptime

DELEGATE = Call("buyer", {"task": "Buy a kettle."})


def buyer(script, tools=(), **limits):
    return scripted(script, tools, **limits).replace(name="buyer").as_tool()


@virtual
async def test_a_child_answers_in_a_task_of_its_own_for_the_parents_user():
    agent = scripted([DELEGATE, echo], [buyer([echo])])
    async with Runtime([agent], store=":memory:") as runtime:
        task = await runtime.submit(agent, "go", user="ann", data=7)
        child = await runtime.task((await first(task, "child_started")).task_id)
        submitted = await first(child, "task_submitted")
        assert (await task.result()).output == "Buy a kettle."
    assert (submitted.user, submitted.data, submitted.parent) == ("ann", 7, task.id)


async def test_a_childs_effects_are_undone_with_the_parents_newest_first(where):
    undo = Acts()
    grandchild = buyer([Call("order"), "ok"], [Acts("b").tool("keyed", undo=undo)])
    middle = scripted(
        [DELEGATE, Call("order"), "ok"], [grandchild, Acts("c").tool("keyed", undo=undo)]
    )
    tools = [Acts("a", "d").tool("keyed", undo=undo), middle.replace(name="middle").as_tool()]
    agent = scripted([Call("order"), Call("middle", {"task": "go"}), Call("order")], tools)
    async with Runtime([agent], store=where) as runtime:
        result = await runtime.run(agent, "go")
    assert ([call.value for call in undo.calls], result.residue) == (["d", "c", "b", "a"], [])
    assert where == ":memory:" or (
        await findings(where),
        sql(where, "SELECT * FROM unsettled"),
    ) == ([], [])


@virtual
async def test_what_a_child_cannot_undo_is_listed_by_the_parent_too():
    result = await play([DELEGATE], [buyer([Call("order"), "ok"], [Acts().tool("write")])])
    assert "order took effect, and has not been undone" in result.residue[0].message


@virtual
async def test_a_child_that_fails_cleanly_is_an_answer_and_one_in_doubt_is_not():
    clean = await play(
        [DELEGATE, "done"], [buyer([Call("order")], [Acts().tool("keyed", undo=Acts())])]
    )
    assert (clean.status, codes(clean), clean.calls[0].outcome) == (
        "completed",
        ["rejected"],
        "none",
    )
    order = Acts(HANG)
    unsure = await play(
        [DELEGATE, DELEGATE, "done"], [buyer([Call("order"), "ok"], [order.tool("write")])]
    )
    assert (unsure.status, len(order)) == ("needs_review", 1)


@virtual
@pytest.mark.parametrize("undoes", [True, False])
async def test_a_cancel_stops_the_childs_calls_and_says_whether_to_undo(undoes):
    undo, hang = Acts(), Acts(HANG)
    tools = [Acts().tool("keyed", undo=undo), hang.tool("read", "look", timeout=60)]
    async with started([DELEGATE], [buyer([Call("order"), Call("look")], tools)]) as (
        runtime,
        task,
    ):
        await until(lambda: len(hang))
        child = await runtime.task((await first(task, "child_started")).task_id)
        result = await task.cancel(undo=undoes)
        assert (len(undo), bool(result.residue)) == (undoes, not undoes)
        assert (await child.result()).stop.layer == "parent"


@virtual
async def test_a_child_ends_within_its_parents_deadline():
    began = now()
    result = await play([DELEGATE, "done"], [buyer([lambda _: forever()])], deadline=20)
    assert "ended as deadline_exhausted" in result.calls[0].error.message
    assert now() - began < 20


@virtual
async def test_a_child_spends_its_parents_tokens():
    def costs(tokens):
        return Reply(Message("assistant", "ok"), usage=Usage(tokens, 0))

    script = [DELEGATE, Call("buyer", {"task": "x" * 3000}), "done"]
    result = await play(script, [buyer([costs(500)])], tokens=1200)
    assert result.usage.total == 500
    assert "700 tokens leave too few" in result.calls[1].error.message


@virtual
async def test_children_that_only_read_run_side_by_side():
    began = now()
    slow = buyer([lambda _: asyncio.sleep(5, "ok")])
    await play([[DELEGATE] * 3, "done"], [slow])
    assert now() - began == pytest.approx(5)


async def test_a_resumed_parent_joins_the_same_child(shared):
    order, look = Acts(), Acts(HANG)
    tools = [order.tool("write"), look.tool("read", "look", timeout=60)]
    agent = scripted([DELEGATE, echo], [buyer([Call("order"), Call("look"), "bought"], tools)])
    async with Runtime([agent], store=shared, drain=0) as runtime:
        task = await runtime.submit(agent, "go")
        await until(lambda: len(look))
    async with Runtime([agent], store=shared) as runtime:
        result = await (await runtime.task(task.id)).result()
    assert (result.output, len(order), sql(shared, "SELECT count(*) FROM tasks")) == (
        "bought",
        1,
        [(2,)],
    )


async def test_depth_is_bounded_and_a_childs_approval_is_refused():
    agent = Agent("0", model=ScriptedModel([]), limits=Limits())
    for level in range(1, 6):
        agent = agent.replace(name=str(level), tools=[agent.as_tool()])
    with pytest.raises(ValueError, match="more than 5 deep"):
        agent.as_tool()
    with pytest.raises(ValueError, match="Give that tool to the parent"):
        await play([], [buyer([], [Acts().tool("write", approval=True)])])


async def test_a_child_is_not_pruned_while_its_parent_may_want_it_undone(where):
    agent = scripted(
        [DELEGATE, lambda _: forever()],
        [buyer([Call("order"), "ok"], [Acts().tool("keyed", undo=Acts())])],
    )
    async with Runtime([agent], store=where) as runtime:
        task, store = await runtime.submit(agent, "go"), runtime._roster.journal.store
        later = (await first(task, "call_ended")).at + 999
        assert await store.prune(["buyer"], later) == 0
        assert (await task.cancel()).residue == []
        assert await store.prune(["buyer"], later) == 1
