"""Checks, undos, hooks, and the person who settles the rest."""

import asyncio

import pytest

from heeler import Context, Reject, Retry, tool
from heeler.testing import Call
from tests.support.agents import call_once, echo, events_of, kinds, play, started
from tests.support.puppet import defy
from tests.support.shop import HANG, Acts
from tests.support.waiting import first, forever, now

pytestmark = pytest.mark.looptime

DOWN = ConnectionRefusedError()


def left(result):
    return [each.kind for each in result.residue]


async def test_e1_a_check_finds_the_order_whose_reply_was_lost():
    order, check = Acts(HANG), Acts(then="order 7")
    result = await call_once(order.tool("write", check=check), {"units": 3})
    [call] = result.calls
    assert (call.status, call.outcome, call.source) == ("completed", "done", "check")
    assert result.output.endswith("a check found that this call took effect.]\norder 7")
    assert (len(order), check.keys, check.calls[0].args) == (1, order.keys, {"units": 3})


async def test_finding_nothing_counts_only_after_the_settle_time():
    order, check = Acts(HANG), Acts(then=Retry())
    result = await call_once(order.tool("write", check=check, settle=20))
    assert [at - order.times[0] for at in (*check.times, order.times[1])] == pytest.approx(
        [1, 21, 21]
    )
    assert (result.status, result.calls[0].outcome, result.residue) == ("completed", "done", [])


async def test_an_effect_that_lands_within_the_settle_time_is_not_repeated():
    order = Acts(HANG)
    result = await call_once(order.tool("write", check=Acts(Retry(), "late")))
    assert (len(order), result.calls[0].value) == (1, "late")


@pytest.mark.parametrize("said", [None, False, Retry, DOWN, HANG, KeyError(), Retry(after=1)])
async def test_a_check_that_cannot_tell_settles_nothing(said):
    order = Acts(HANG)
    result = await call_once(order.tool("write", check=Acts(then=said)))
    assert (len(order), result.status, left(result)) == (1, "needs_review", ["unknown_effect"])
    assert "Its check failed: " in result.residue[0].message


async def test_finding_nothing_does_not_count_while_the_call_is_alive():
    @tool(effect="write", timeout=1, check=Acts(then=Retry()))
    async def pay():
        await defy(100)()

    result = await call_once(pay)
    assert (result.calls[0].attempts, left(result)) == (1, ["unknown_effect", "task"])
    await asyncio.sleep(100)


async def fails(request):
    raise RuntimeError("The model is broken.")


async def time_runs_out(request):
    await forever()


@pytest.mark.parametrize(
    ("last", "status"),
    [(fails, "failed"), (time_runs_out, "deadline_exhausted"), ("ok", "completed")],
)
async def test_a_task_that_does_not_complete_undoes_its_effects_newest_first(last, status):
    order, undo = Acts("a", Reject(), "b", "c"), Acts()
    script = [*(Call("order", {"units": n}) for n in range(4)), last]
    result = await play(script, [order.tool("keyed", undo=undo)], deadline=60)
    assert (result.status, result.residue) == (status, [])
    undone = [] if status == "completed" else ["c", "b", "a"]
    assert [call.value for call in undo.calls] == undone
    assert [call.outcome for call in result.calls].count("undone") == len(undone)
    assert len({*order.keys, *undo.keys}) == 4 + len(undone)


async def test_a_cancel_checks_the_call_that_it_cut_off_and_undoes_it():
    undo = Acts()
    order = Acts(HANG).tool("write", check=Acts(then="order 7"), undo=undo)
    async with started([Call("order")], [order]) as (_, task):
        await first(task, "call_started")
        await asyncio.sleep(0.5)
        result = await task.cancel()
    assert (result.status, result.calls[0].outcome, result.residue) == ("cancelled", "undone", [])
    assert undo.calls[0].value == "order 7"


@pytest.mark.parametrize(
    ("effect", "behaviour", "tries", "kind"),
    [
        ("keyed", DOWN, 3, "unknown_effect"),
        ("write", DOWN, 1, "unknown_effect"),
        ("write", Retry(), 3, "standing_effect"),
        ("keyed", Reject("Shipped already."), 1, "standing_effect"),
    ],
)
async def test_an_undo_follows_its_tools_rules_and_is_listed_if_it_fails(
    effect, behaviour, tries, kind
):
    undo, other = Acts(then=behaviour), Acts()
    tools = [Acts().tool(effect, undo=undo), Acts().tool("keyed", "older", undo=other)]
    result = await play([Call("older"), Call("order"), fails], tools)
    assert (len(undo), len(set(undo.keys)), len(other), left(result)) == (tries, 1, 1, [kind])
    assert "Its undo failed" in result.residue[0].message


async def test_an_undo_that_outlasts_the_deadline_is_listed_and_goes_on():
    order, began = Acts().tool("keyed", undo=Acts(Retry(after=100))), now()
    async with started([Call("order"), fails], [order], deadline=10) as (runtime, task):
        assert left(await task.result()) == ["pending_undo"]
        assert now() - began <= 10
        await asyncio.sleep(101)
        result = await (await runtime.task(task.id)).result()
        assert (result.residue, result.calls[0].outcome) == ([], "undone")
        assert (await task.result()) == result
        assert kinds(await events_of(task)).count("task_ended") == 1


async def test_a_person_resolves_what_is_left():
    tools = [Acts(HANG).tool("write"), Acts().tool("write", "mail")]
    async with started([Call("mail"), Call("order"), fails], tools) as (_, task):
        mail, order = (await task.result()).calls
        with pytest.raises(ValueError, match=f"several unsettled.*{order.call_id}"):
            await task.resolve(outcome="done")
        with pytest.raises(ValueError, match="known to have taken effect"):
            await task.resolve(mail.call_id, outcome="none")
        await asyncio.gather(
            task.resolve(order.key, outcome="none", note="The shop has no such order."),
            task.resolve(mail.call_id, outcome="undone"),
        )
        result = await task.result()
        assert ([call.outcome for call in result.calls], result.residue) == (["undone", "none"], [])
        notes = [it.note for it in await events_of(task) if it.kind == "effect_settled"]
        assert "The shop has no such order." in notes
        with pytest.raises(ValueError, match="no unsettled effect"):
            await task.resolve(outcome="done")


async def test_a_running_task_cannot_be_resolved():
    async with started([time_runs_out]) as (_, task):
        with pytest.raises(ValueError, match="has not ended"):
            await task.resolve(outcome="done")


def hooked(*behaviours, **options):
    heard = []

    def hook(name):
        async def hear(ctx, call):
            heard.append((name, call.error.code if call.error else call.value))

        return hear

    hooks = {name: hook(name) for name in ("before_retry", "on_success", "on_failure", "on_cancel")}
    return Acts(*behaviours).tool("read", **hooks | options), heard


async def test_hooks_run_before_each_retry_and_once_at_the_end():
    order, heard = hooked(DOWN, HANG, "ten", Reject(), HANG)
    async with started([Call("order")] * 3, [order]) as (_, task):
        while len(heard) < 4:
            await asyncio.sleep(0.25)
        await task.cancel()
    assert heard == [
        *(("before_retry", "connection_error"), ("before_retry", "timeout"), ("on_success", "ten")),
        *(("on_failure", "rejected"), ("on_cancel", "cancelled")),
    ]


async def test_a_failing_hook_changes_no_result_but_before_retry_stops_the_retry():
    assert (await call_once(hooked(on_success=Acts(HANG))[0])).output == "ordered"
    [call] = (await call_once(hooked(DOWN, before_retry=Acts(KeyError()))[0])).calls
    assert (call.attempts, call.error.code) == (1, "connection_error")


async def test_clean_up_of_one_try_is_over_before_the_next_begins():
    steps = []

    async def roll_back():
        await asyncio.sleep(0.1)
        steps.append("rolled back")

    @tool(effect="keyed", timeout=1, retries=1)
    async def book(ctx: Context):
        steps.append("began")
        ctx.defer(roll_back)
        await forever()

    await play([Call("book"), echo], [book])
    assert steps == ["began", "rolled back"] * 2


async def test_an_undo_that_will_not_stop_holds_up_no_other():
    undone = []

    async def undo(ctx, call):
        await defy(5 if call.value == "b" else 0)()
        undone.append(call.value)

    await play([Call("order"), Call("order")], [Acts("a", "b").tool("keyed", undo=undo)])
    assert undone == ["a"]
    await asyncio.sleep(5)
