"""Tasks pass from one runtime to the next: after an exit, a kill, or a freeze."""

import asyncio
import shutil
import signal
import time
from collections import Counter
from compression import zstd
from contextlib import ExitStack
from pathlib import Path

import psycopg
import pytest

from heeler import Context, Runtime, Suspended, tool
from heeler.stores import postgres
from heeler.testing import Call
from tests.runtime.journals.payer import payer
from tests.support.agents import echo, events_of, kinds, scripted
from tests.support.hosts import host, output_of
from tests.support.journals import end_leases, findings, sql
from tests.support.shop import HANG, Acts
from tests.support.waiting import PATIENCE, first, forever, until


async def suspended(shared, agent, when):
    """The id of a task whose runtime was left once `when()` came true."""
    async with Runtime([agent], store=shared, drain=0) as runtime:
        task = await runtime.submit(agent, "go")
        await until(when)
    return task.id


def an_hour_passes(monkeypatch):
    monkeypatch.setattr("heeler.actors.store.wall_clock_of", lambda _: lambda: time.time() + 3600)
    monkeypatch.setattr(postgres, "_CLOCK", f"{postgres._CLOCK} + 3600")


async def resumed(shared, agent, task_id):
    async with Runtime([agent], store=shared) as runtime:
        task = await runtime.task(task_id)
        return await task.result(), await events_of(task)


async def test_leaving_suspends_and_the_next_runtime_goes_on_with_the_same_key(shared):
    mail, order, undo = Acts(), Acts(HANG), Acts()
    tools = [mail.tool("write", "mail", undo=undo), order.tool("keyed", timeout=PATIENCE)]
    agent = scripted([Call("mail"), Call("order"), echo], tools, attempts=1)
    result, events = await resumed(
        shared, agent, await suspended(shared, agent, lambda: len(order))
    )
    assert (result.status, result.output, result.residue) == ("completed", "ordered", [])
    assert (len(mail), len(undo), order.keys) == (1, 0, [result.calls[1].key] * 2)
    versions = {event.kind: event.version for event in events}
    assert (versions["task_suspended"], versions["task_resumed"]) == (1, 2)


async def test_a_write_that_was_cut_off_is_not_made_again(shared):
    order = Acts(HANG)
    agent = scripted(
        [Call("order"), Call("order"), "done"], [order.tool("write", timeout=PATIENCE)]
    )
    result, _ = await resumed(shared, agent, await suspended(shared, agent, lambda: len(order)))
    assert [call.error.code for call in result.calls] == ["interrupted", "unsettled_effect"]
    assert (result.status, len(order)) == ("needs_review", 1)


async def test_a_drain_lets_the_running_call_finish_and_starts_no_other(shared):
    running, finish, second = asyncio.Event(), asyncio.Event(), Acts()

    @tool(effect="write")
    async def slow(ctx: Context):
        running.set()
        await finish.wait()
        ctx.state["file"] = str(ctx.tmp / "draft")
        (ctx.tmp / "draft").write_text("kept")

    @tool(effect="read")
    async def look(ctx: Context):
        return Path(ctx.state["file"]).read_text()

    script = [[Call("slow"), Call("order")], Call("look"), echo]
    agent = scripted(script, [slow, look, second.tool("write")])
    async with Runtime([agent], store=shared, drain=PATIENCE) as runtime:
        task = await runtime.submit(agent, "go")
        waiter = asyncio.create_task(task.result())
        await running.wait()
        asyncio.get_running_loop().call_soon(finish.set)
    with pytest.raises(Suspended, match=task.id):
        await waiter
    assert len(second) == 0
    result, _ = await resumed(shared, agent, task.id)
    assert ([call.attempts for call in result.calls], result.output) == ([1, 1, 1], "kept")
    assert await findings(shared) == []


async def test_undos_go_on_in_the_next_runtime(shared):
    undo = Acts("taken back", HANG)
    order = Acts("a", "b").tool("keyed", timeout=PATIENCE, undo=undo)
    agent = scripted([Call("order"), Call("order")], [order])
    result, _ = await resumed(shared, agent, await suspended(shared, agent, lambda: len(undo) == 2))
    assert [call.value for call in undo.calls] == ["b", "a", "a"]
    assert undo.keys[1] == undo.keys[2]
    assert (result.status, result.residue) == ("failed", [])


async def test_a_live_runtime_adopts_but_only_the_tasks_of_its_own_agents(shared):
    order = Acts(HANG)
    agent = scripted([Call("order"), echo], [order.tool("keyed", timeout=PATIENCE)])
    async with Runtime([scripted([]).replace(name="other")], store=shared) as bystander:
        task_id = await suspended(shared, agent, lambda: len(order))
        with pytest.raises(Suspended):
            await (await bystander.task(task_id)).cancel()
        async with Runtime([agent], store=shared):
            result = await (await bystander.task(task_id)).result()
    assert (result.status, len(order)) == ("cancelled", 1)


async def test_a_task_whose_deadline_passed_while_nothing_ran_it_says_so(shared, monkeypatch):
    order, undo = Acts(), Acts()
    agent = scripted([Call("order"), lambda _: forever()], [order.tool("keyed", undo=undo)])
    task_id = await suspended(shared, agent, lambda: len(order))

    an_hour_passes(monkeypatch)
    result, _ = await resumed(shared, agent, task_id)
    assert (result.status, len(undo)) == ("deadline_exhausted", 1)
    assert result.stop.late_cause == "no runtime was running it"


async def test_a_keyed_single_call_is_resumed_for_a_caller_that_asks_again(shared):
    acts = Acts(HANG)
    order = acts.tool("keyed", timeout=PATIENCE)
    await suspended_call(shared, order, acts)
    async with Runtime(store=shared) as runtime:
        call = await runtime.call(order, key="k")
    assert (call.value, acts.keys) == ("ordered", [call.key] * 2)


async def suspended_call(shared, tool, acts):
    async with Runtime(store=shared, drain=0) as runtime:
        caller = asyncio.create_task(runtime.call(tool, key="k"))
        await until(lambda: len(acts))
    with pytest.raises(Suspended) as raised:
        await caller
    return raised.value.task_id


async def test_a_call_is_not_resumed_with_another_tool_of_its_name(shared):
    @tool(effect="keyed")
    async def order():
        raise AssertionError("This is another shop's tool.")

    acts = Acts(HANG)
    await suspended_call(shared, ours := acts.tool("keyed", timeout=PATIENCE), acts)
    async with Runtime([scripted([], [order])], store=shared) as runtime:
        assert (await runtime.call(ours, key="k")).value == "ordered"


async def test_a_person_can_settle_a_task_that_nothing_has_resumed(shared, monkeypatch):
    acts = Acts(HANG)
    task_id = await suspended_call(shared, acts.tool("write", timeout=PATIENCE), acts)
    async with Runtime(store=shared) as runtime:
        with pytest.raises(ValueError, match="has not ended"):
            await (await runtime.task(task_id)).resolve(outcome="done")
    an_hour_passes(monkeypatch)
    async with Runtime(store=shared) as runtime:
        result = await (await runtime.task(task_id)).resolve(outcome="done")
    assert (result.stop.reason, result.calls[0].outcome, result.residue) == (
        "abandoned",
        "done",
        [],
    )


@pytest.mark.parametrize(
    ("changes", "why"),
    [
        ({"description": "Only a comment has changed.", "timeout": 5}, None),
        ({"name": "purchase"}, "order is gone"),
        ({"effect": "read"}, "order is no longer a 'keyed' tool"),
    ],
)
async def test_e10_a_changed_tool(shared, changes, why):
    order = Acts(HANG)
    before = scripted([Call("order"), echo], [order.tool("keyed", timeout=PATIENCE)])
    after = before.replace(tools=[order.tool(**{"effect": "keyed"} | changes)])
    result, _ = await resumed(shared, after, await suspended(shared, before, lambda: len(order)))
    if why is None:
        assert result.status == "completed"
    else:
        assert (result.status, result.stop.reason, len(order)) == ("failed", "tool_changed", 1)
        assert why in result.stop.message
        assert [left.kind for left in result.residue] == ["unknown_effect"]


WORKER = """
    @tool(effect="write")
    async def order(ctx: Context):
        with open("orders", "a") as orders:
            print(ctx.task_id, file=orders)

    async def main():
        agent = scripted([Call("order"), "done"], [order])
        async with Runtime([agent], store=sys.argv[1], max_tasks=50) as runtime:
            while await runtime.tasks(unsettled=True, limit=1):
                await asyncio.sleep(0.05)

    asyncio.run(main())
"""


async def test_e8_two_processes_share_1000_pending_tasks_and_each_runs_once(shared, tmp_path):
    agent = scripted([lambda _: forever()], [Acts().tool("write")])
    async with Runtime([agent], store=shared, drain=0) as runtime:
        tasks = await asyncio.gather(*(runtime.submit(agent, "go") for _ in range(1000)))
    with ExitStack() as stack:
        workers = [stack.enter_context(host(tmp_path, WORKER, str(shared))) for _ in range(2)]
        said = [worker.communicate()[1] for worker in workers]
        assert ([it.returncode for it in workers], "locked" in "".join(said)) == ([0, 0], False)
    assert Counter((tmp_path / "orders").read_text().split()) == {task.id: 1 for task in tasks}
    assert sql(shared, "SELECT DISTINCT status FROM tasks") == [("completed",)]


FATAL = """
    @tool(effect="read")
    async def fatal(dies: bool):
        if dies:
            os.kill(os.getpid(), signal.SIGKILL)
        await asyncio.sleep(0.2)

    def model(request):
        prompt, *rest = request.messages
        return "done" if rest else Call("fatal", {"dies": prompt.content})

    async def main():
        async with Runtime([scripted(model, [fatal])], store=sys.argv[1], lease=2) as runtime:
            tasks = [runtime.submit("test", dies, key=dies) for dies in ("false", "true")]
            results = [await task.result() for task in await asyncio.gather(*tasks)]
        print(*(f"{it.status}: {it.stop.message}" for it in results), sep="\\n")

    asyncio.run(main())
"""


def test_e9_a_tool_that_kills_its_host_is_parked_and_its_neighbour_is_not(shared, tmp_path):
    for deaths in range(9):  # noqa: B007
        with host(tmp_path, FATAL, str(shared)) as process:
            said, _ = process.communicate()
        if process.returncode != -signal.SIGKILL:
            break
    assert 4 <= deaths <= 5
    assert said.splitlines() == [
        "completed: The model answered.",
        "needs_review: Its host has died or hung 4 times in a row during a call to fatal.",
    ]


async def test_an_owner_that_has_lost_its_lease_can_write_nothing_more(shared):
    answer, order = asyncio.Event(), Acts()

    async def slow(_):
        await answer.wait()
        return Call("order")

    tools = [order.tool("write")]
    async with Runtime([scripted([slow], tools)], store=shared, lease=999) as former:
        await former.tree.remove_child("steward")  # so it hears nothing, as if it were frozen
        task = await former.submit("test", "go")
        await first(task, "model_started")
        end_leases(shared)
        result, events = await resumed(shared, scripted([Call("order"), echo], tools), task.id)
        answer.set()
        assert await task.result() == result
        assert await events_of(task) == events
    assert (len(order), kinds(events).count("task_ended")) == (1, 1)


async def test_a_runtime_whose_lease_has_run_out_starts_no_effect(shared):
    acts = Acts()
    async with Runtime(store=shared, lease=999) as runtime:
        await runtime.tree.remove_child("steward")
        runtime._roster.facilities.lease.holds_until = 0  # as on waking from a freeze
        call = await runtime.call(acts.tool("write", retries=0))
    assert (call.error.code, call.outcome, len(acts)) == ("lease_lost", "none", 0)


async def test_a_damaged_log_is_reported_and_holds_up_no_other_task(shared, caplog):
    order = Acts(HANG, HANG)
    agent = scripted([Call("order"), echo], [order.tool("keyed", timeout=PATIENCE)])
    async with Runtime([agent], store=shared, drain=0) as runtime:
        damaged, whole = [await runtime.submit(agent, "go") for _ in range(2)]
        await until(lambda: len(order) == 2)
    damage = "UPDATE events SET lines = ? WHERE task_id = ? AND first_seq = 1"
    sql(shared, damage, b"\0", damaged.id)
    before = sql(shared, "SELECT * FROM events WHERE task_id = ?", damaged.id)
    assert (await resumed(shared, agent, whole.id))[0].status == "completed"
    assert f"Task {damaged.id} cannot be resumed" in caplog.text
    assert sql(shared, "SELECT * FROM events WHERE task_id = ?", damaged.id) == before


def test_a_script_that_just_ends_leaves_its_task_for_the_next(shared, tmp_path):
    code = """
        resuming = sys.argv[1] == "second"
        agent = scripted(["done" if resuming else lambda _: forever()])
        runtime = SyncRuntime([agent], store=sys.argv[2], drain=0)
        task = runtime.submit("test", "go", key="k")
        if resuming:
            print(task.result().output, [it.kind for it in task.events()].count("task_suspended"))
    """
    said = [output_of(tmp_path, code, turn, str(shared)) for turn in ("first", "second")]
    assert said == ["", "done 1\n"]


async def test_a_journal_of_format_1_opens_whole(tmp_path):
    path = shutil.copy(Path(__file__).with_name("journals") / "format-1.db", tmp_path)
    logs, untouched = sql(path, "SELECT * FROM events"), Path(path).read_bytes()
    assert await findings(path) == []
    assert Path(path).read_bytes() == untouched
    ids = dict(sql(path, "SELECT agent, id FROM tasks"))
    agent = scripted(["again"]).replace(name="killed")
    async with Runtime([agent], store=path) as runtime:
        tasks = {name: await runtime.task(task_id) for name, task_id in ids.items()}
        assert (await tasks["killed"].next_events(0))[0].prompt == "go"
        with pytest.raises(RuntimeError, match="nothing runs it"):
            await tasks.pop("killed").result()
        results = {name: await task.result() for name, task in tasks.items()}
        assert {name: (it.status, len(it.residue)) for name, it in results.items()} == {
            "done": ("completed", 0),
            "stock": ("completed", 0),
            "review": ("needs_review", 1),
            "fails": ("failed", 1),
        }
        assert sql(path, "SELECT * FROM events") == logs
        resolved = await tasks["review"].resolve(outcome="done")
        assert (resolved.residue, resolved.calls[-1].outcome) == ([], "done")
        assert (await runtime.run(agent, "go", key="k")).output == "again"
    assert sql(path, "PRAGMA user_version") == [(2,)]
    assert sql(path, "SELECT task_id, needs FROM unsettled") == [(ids["fails"], "person")]


@pytest.fixture(params=["sqlite", "postgres"])
def format_2(request, tmp_path):
    journals = Path(__file__).with_name("journals")
    if request.param == "sqlite":
        return shutil.copy(journals / "format-2.db", tmp_path)
    database = request.getfixturevalue("audited")
    with psycopg.connect(database) as connection:
        connection.execute(zstd.decompress((journals / "format-2.sql.zst").read_bytes()))
    return database


async def test_a_journal_of_format_2_opens_whole_and_its_tasks_go_on(format_2):
    logs, paid = sql(format_2, "SELECT * FROM events"), []
    agent = payer(lambda key, euros: paid.append((key, euros)) or "paid")
    async with Runtime([agent], store=format_2) as runtime:
        ended = await runtime.run(agent, "5", session="chat", key="ended")
        cut_off = await runtime.run(agent, "13", key="cut off")
        waiting = await runtime.submit(agent, "900", key="waiting")
        await waiting.approve()
        assert [it.output for it in (ended, cut_off, await waiting.result())] == ["5", "13", "900"]
        assert paid == [(f"{cut_off.task_id}-1", 13), (f"{waiting.id}-1", 900)]
        assert (await runtime.run(agent, "7", session="chat")).output == "5 7"
    assert set(logs) < set(sql(format_2, "SELECT * FROM events"))
    assert await findings(format_2) == []
