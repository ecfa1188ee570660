"""One supervised call, with no model."""

import asyncio

import pytest

from heeler import Context, Limits, Pool, Runtime, WorkerError, command, tool
from tests.support import faulty
from tests.support.agents import events_of, kinds
from tests.support.waiting import existing, forever, pids_in, until


@tool(effect="read")
def double(n: int):
    return 2 * n


@tool(effect="write", timeout=50)
async def hang(ctx: Context):
    ctx.defer(ctx.deps.append, "cleaned")
    await forever()


async def test_a_call_gives_its_record_and_is_a_task_in_the_journal(tmp_path):
    async with Runtime(store=tmp_path / "journal.db") as runtime:
        records = await asyncio.gather(*(runtime.call(double, {"n": n}) for n in (1, 2, "x")))
        task = await runtime.task(records[0].call_id.rpartition("-")[0])
        assert (await task.result()).calls == records[:1]
        assert kinds(await events_of(task)) == [
            *("task_submitted", "call_started", "call_ended", "task_ended")
        ]
    assert [(record.status, record.value) for record in records] == [
        *(("completed", 2), ("completed", 4), ("refused", None))
    ]


async def test_tools_join_workers_that_are_already_running():
    one = Pool(size=1)
    first, second = (tool(effect="read", name=name, pool=one)(faulty.whoami) for name in "ab")
    async with Runtime(store=":memory:") as runtime:
        assert (await runtime.call(first)).value == (await runtime.call(second)).value


class Unloadable:
    def __reduce__(self):
        return int, ("not a number",)


async def test_a_tool_that_workers_cannot_load_does_not_break_the_others():
    bad = Unloadable()
    broken = tool(effect="read", name="broken", isolation="process")(lambda: bad)
    async with Runtime(store=":memory:") as runtime:
        assert (await runtime.call(double, {"n": 1})).value == 2
        for _ in range(2):
            with pytest.raises(WorkerError, match="not a number"):
                await runtime.call(broken)
        records = await asyncio.gather(*(runtime.call(double, {"n": 1}) for _ in range(8)))
    assert {(record.value, record.attempts) for record in records} == {(2, 1)}


async def test_cancelling_the_caller_waits_for_the_kill(pids):
    victim = tool(effect="read")(faulty.hang_with_daemon)
    async with Runtime(store=":memory:") as runtime:
        call = asyncio.create_task(runtime.call(victim, {"pids": pids}))
        await until(lambda: len(pids_in(pids)) == 2)
        call.cancel()
        with pytest.raises(asyncio.CancelledError):
            await call
        assert existing(pids_in(pids)) == []


@pytest.mark.looptime
async def test_a_call_has_a_deadline_and_an_unknown_effect_is_on_record():
    async with Runtime(store=":memory:", deps=[]) as runtime:
        record = await runtime.call(hang, limits=Limits(deadline=20))
        result = await (await runtime.task(record.call_id.rpartition("-")[0])).result()
    assert (record.status, record.outcome, record.elapsed_ms) == ("timed_out", "unknown", 19_000)
    assert (result.status, result.residue[0].kind) == ("deadline_exhausted", "unknown_effect")


@pytest.mark.looptime
async def test_a_shutdown_ends_a_call_with_a_record_and_does_not_cancel_its_caller():
    log = []
    async with Runtime(store=":memory:", deps=log, drain=1) as runtime:
        call = asyncio.create_task(runtime.call(hang))
        await asyncio.sleep(1)
    assert ((await call).status, call.cancelling(), log) == ("cancelled", 0, ["cleaned"])


@tool(effect="read")
async def ping():
    return "pong"


@pytest.mark.parametrize("turns", range(8))
async def test_a_first_call_survives_a_cancel_and_a_restart_of_the_executors(turns):
    async with Runtime(store=":memory:") as runtime:
        cancelled, kept = (asyncio.create_task(runtime.call(ping)) for _ in range(2))
        for _ in range(turns):
            await asyncio.sleep(0)
        cancelled.cancel()
        runtime.tree.kill_child("executors")
        assert (await kept).value == (await runtime.call(ping)).value == "pong"
        assert [child.id for child in runtime.tree.subtree("executors").children()] == ["ping"]


async def test_getting_a_tool_ready_counts_against_the_deadline_and_delays_no_other(pids):
    one = Pool(size=1)
    hog, me = (tool(effect="read", pool=one)(it) for it in (faulty.hang_with_daemon, faulty.whoami))
    async with Runtime(store=":memory:", drain=0) as runtime:
        hogging = asyncio.create_task(runtime.call(hog, {"pids": pids}))
        await until(lambda: pids_in(pids))
        assert (await runtime.call(me, limits=Limits(deadline=0.2))).error.code == "no_time"
        assert ((await runtime.call(ping)).value, hogging.done()) == ("pong", False)
    assert (await hogging).status == "cancelled"


async def test_a_command_that_changes_things_gets_its_key_and_must_exit_with_0():
    script = 'echo "$HEELER_KEY"; exit "$0"'
    pay = command("pay", ["sh", "-c", script, "{status}"], effect="keyed")
    async with Runtime(store=":memory:") as runtime:
        paid, failed = [await runtime.call(pay, {"status": status}) for status in "01"]
    assert paid.value["stdout"] == f"{paid.key}\n"
    assert (failed.outcome, failed.key in failed.error.message) == ("unknown", True)
