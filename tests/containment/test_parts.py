"""Killing or freezing any one part of the tree loses no task."""

import asyncio
import logging
import sqlite3
import time
from contextlib import closing

import psutil
import pykka
import pytest

from heeler import Context, Runtime, tool
from heeler.supervisors.processes.keeper import _BOOT
from heeler.testing import Call
from tests.support import faulty
from tests.support.agents import call_once, events_of, scripted
from tests.support.waiting import existing, forever, pids_in, until


@tool(effect="keyed", retries=9)
async def order(ctx: Context):
    await asyncio.sleep(0.01)
    ctx.deps.add(ctx.key)


@tool(effect="read", retries=9)
def convert():
    time.sleep(0.01)


AGENT = scripted([Call("order"), Call("convert"), "done"], [order, convert])


def restarts(tree, name):
    return next(child.restarts for child in tree.children() if child.id == name)


@pytest.mark.parametrize(
    "part", ["watchdog", "journal", "keeper", "executors", "executors/order", "executors/convert"]
)
async def test_killing_a_part_again_and_again_loses_no_task(tmp_path, part):
    orders, tasks = set(), []
    async with Runtime([AGENT], store=tmp_path / "journal.db", deps=orders) as runtime:
        parent, _, name = part.rpartition("/")
        tree = runtime.tree.subtree(parent) if parent else runtime.tree
        for kill in range(1, 4):
            submissions = asyncio.gather(*(runtime.submit(AGENT, "go") for _ in range(15)))
            await asyncio.sleep(0)
            await asyncio.sleep([0, 0, 0.005, 0.02][kill])  # to hit each phase of a task
            await until(lambda: {child.state for child in tree.children()} == {"running"})
            tree.kill_child(name)
            await until(lambda kill=kill: restarts(tree, name) == kill)
            tasks += await submissions
        results = [await task.result() for task in tasks]
        assert {(await events_of(task))[-1].kind for task in tasks} == {"task_ended"}
    assert {result.status for result in results} == {"completed"}
    assert [call.error for result in results for call in result.calls if call.error] == []
    assert orders == {result.calls[0].key for result in results}


async def test_a_killed_executor_stops_the_calls_that_it_held(pids):
    hang = tool(effect="write")(faulty.hang_with_daemon)
    async with Runtime(store=":memory:") as runtime:
        call = asyncio.create_task(runtime.call(hang, {"pids": pids}))
        await until(lambda: len(pids_in(pids)) == 2)
        runtime.tree.subtree("executors").kill_child(hang.name)
        record = await call
        assert (record.error.stage, record.outcome) == ("executor", "unknown")
        assert existing(pids_in(pids)) == []


def after_a_slow_start(monkeypatch, seconds):
    slow = f"import time; time.sleep({seconds}); {_BOOT}"
    monkeypatch.setattr("heeler.supervisors.processes.keeper._BOOT", slow)


async def test_the_keepers_start_is_not_charged_to_a_tool_that_runs_programs(monkeypatch):
    after_a_slow_start(monkeypatch, 2.5)
    seen = []

    @tool(effect="read", timeout=2, retries=0)
    async def runs(ctx: Context):
        both = await asyncio.gather(ctx.exec(["true"]), ctx.exec(["true"]))
        seen.extend([[it.exit_code for it in both], 0 < ctx.remaining < 2])
        await forever()

    [call] = (await call_once(runs)).calls
    assert seen == [[0, 0], True]
    assert (call.status, call.error.stage) == ("timed_out", "tool")


async def test_the_rest_of_a_tool_goes_on_while_the_keeper_starts(monkeypatch):
    after_a_slow_start(monkeypatch, 2.5)

    @tool(effect="read", timeout=2, retries=0)
    async def runs(ctx: Context):
        program = ctx.spawn(ctx.exec(["true"]))
        while not program.done():
            assert 0 < ctx.remaining < 60
            await asyncio.wait([program], timeout=0.05)
        return program.result().exit_code

    [call] = (await call_once(runs, deadline=60)).calls
    assert (call.status, call.value) == ("completed", 0)


async def test_the_keepers_start_is_charged_to_the_task(monkeypatch):
    after_a_slow_start(monkeypatch, 4)

    @tool(effect="read", timeout=2, retries=0)
    async def runs(ctx: Context):
        await ctx.exec(["true"])

    result = await call_once(runs, deadline=3)
    assert (result.status, result.calls[0].error.stage) == ("deadline_exhausted", "task")


async def test_the_watchdog_has_a_stuck_keeper_replaced(monkeypatch):
    monkeypatch.setattr("heeler.tree.STUCK_AFTER", 0.5)
    async with Runtime([AGENT], store=":memory:", deps=set()) as runtime:
        [keeper] = psutil.Process().children()
        keeper.suspend()
        await until(lambda: restarts(runtime.tree, "keeper"))
        assert not keeper.is_running()
        assert (await runtime.run(AGENT, "go")).calls[1].status == "completed"


async def test_the_watchdog_names_a_stuck_actor(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("heeler.tree.STUCK_AFTER", 0.1)
    agent = scripted(["done"])
    async with Runtime([agent], store=tmp_path / "journal.db") as runtime:
        with closing(sqlite3.connect(tmp_path / "journal.db")) as other:
            other.execute("BEGIN IMMEDIATE")
            waiting = asyncio.create_task(runtime.run(agent, "go"))
            await until(lambda: "Actor 'journal' has been stuck" in caplog.text)
        assert (await waiting).status == "completed"
    assert [record.levelno for record in caplog.records] == [logging.WARNING]


async def test_a_host_that_stops_all_pykka_actors_only_restarts_the_watchdog():
    async with Runtime(store=":memory:") as runtime:
        pykka.ActorRegistry.stop_all()
        await until(lambda: restarts(runtime.tree, "watchdog"))
