"""Workers that freeze or lose their database, as real processes."""

import asyncio
import sys
import time

import psycopg
import pytest

from heeler import Runtime, tool
from heeler.stores.postgres_line import Line, Server
from heeler.testing import Call
from tests.cluster.trial.witness import NOTHING_LEFT, agent_in, hasty
from tests.cluster.trial.workers import daemon
from tests.support.agents import scripted
from tests.support.hosts import ENV
from tests.support.postgres import new_database, restartable_postgres
from tests.support.proxy import proxy_to
from tests.support.waiting import PATIENCE, pids_in, running, until

LEASE = 3
IN_PROCESSES = ("in_process", "in_command", "in_subprocess")


@pytest.fixture(scope="module")
def mortal():
    with restartable_postgres() as server:
        yield server


@pytest.fixture
def fragile(mortal):
    """An empty database on that server."""
    with new_database(mortal.url) as url:
        yield url
        mortal.start()


def worker_on(store, folder, lease=LEASE, **env):
    return daemon(folder / "worker", "witness", store, slots=8, LEASE=lease, **env)


def runtime_on(store, slots=0, mcp=None):
    return Runtime([agent_in(mcp)], store=store, slots=slots, drain=0)


async def begun(front, folder, *names):
    """A task for each tool, once all the processes of its first try are there."""
    tasks = [await front.submit("test", f"{name} {folder / name}") for name in names]
    await until(lambda: all(len(pids_in(folder / it)) > (it != "gate") for it in names))
    return tasks


async def check_that_nothing_was_left(tasks):
    async with asyncio.timeout(PATIENCE):
        results = [await task.result() for task in tasks]
    assert [it.output for it in results if NOTHING_LEFT not in (it.output or "")] == []


async def owners_of(task):
    return [event.owner async for event in task.events() if event.kind == "task_resumed"]


def restarts_in(node):
    below = {name: n for child in node["children"] for name, n in restarts_in(child).items()}
    return below | ({node["id"]: node["restarts"]} if node["restarts"] else {})


async def check_that_it_works_again(worker, front):
    await worker.client.ready()
    for name in ("whoami", "count"):
        result = await front.run("test", name)
        assert [call.status for call in result.calls] == ["completed"], result.output
    restarts = restarts_in((await worker.client.get("/v1/tree")).json()["root"])
    assert restarts.keys() == {"connection"}  # that of the MCP server
    assert restarts["connection"] <= 2  # twice if a busy machine costs it another lease


@pytest.mark.parametrize("with_keeper", [False, True])
async def test_the_processes_of_a_frozen_worker_die_before_another_tries(
    database, tmp_path, with_keeper
):
    async with worker_on(database, tmp_path, MCP="mcp") as worker, runtime_on(database) as front:
        tasks = await begun(front, tmp_path, *IN_PROCESSES)
        with worker.frozen(with_keeper=with_keeper):
            async with runtime_on(database, slots=8, mcp=tmp_path / "mcp"):
                await check_that_nothing_was_left(tasks)
            assert not running(pids_in(tmp_path / "worker/mcp/starts"))
        await check_that_it_works_again(worker, front)


async def test_a_write_on_the_loop_of_a_frozen_worker_is_left_for_a_person(database, tmp_path):
    pids = tmp_path / "pids"
    async with worker_on(database, tmp_path) as worker, runtime_on(database) as front:
        task = await front.submit("test", f"pay_late {pids}")
        await until(lambda: pids_in(pids))
        with worker.frozen():
            (tmp_path / "pids.open").touch()
            async with runtime_on(database, slots=8), asyncio.timeout(PATIENCE):
                result = await task.result()
        await until(lambda: "lost its lease" in worker.log.read_text())
        await worker.client.ready()
    assert (result.status, result.residue[0].kind) == ("needs_review", "unknown_effect")
    assert pids_in(pids) == [worker.process.pid]


async def test_calls_that_ran_out_while_their_worker_was_frozen_open_no_breaker(database, tmp_path):
    pids = tmp_path / "pids"
    async with worker_on(database, tmp_path) as worker, runtime_on(database) as front:
        tasks = await asyncio.gather(*(front.submit("test", f"hasty {pids}") for _ in range(8)))
        await until(lambda: len(pids_in(pids)) == 8)
        overdue = time.monotonic() + hasty.timeout
        with worker.frozen():
            await until(lambda: time.monotonic() > overdue)
        await until(lambda: "lost its lease" in worker.log.read_text())
        (tmp_path / "pids.open").touch()
        assert {(await task.result()).output for task in tasks} == {str(worker.process.pid)}


async def test_all_tools_of_a_worker_whose_connection_stalls_stop_before_another_tries(
    database, tmp_path
):
    async with (
        proxy_to(database) as proxy,
        worker_on(proxy.url, tmp_path, MCP="mcp") as worker,
        runtime_on(database) as front,
    ):
        tasks = await begun(front, tmp_path, *IN_PROCESSES, "on_loop")
        proxy.stall()
        async with runtime_on(database, slots=8, mcp=tmp_path / "mcp"):
            await check_that_nothing_was_left(tasks)
        assert (await worker.client.get("/readyz")).status_code == 503
        proxy.mend()
        await check_that_it_works_again(worker, front)


async def test_a_statement_that_was_given_up_does_not_run_when_the_network_delivers_it(database):
    """A late fetch would take tasks that its worker never hears of."""
    with psycopg.connect(database, autocommit=True) as direct:
        direct.execute("CREATE TABLE public.runs (backend integer)")
        async with proxy_to(database) as proxy:
            server = Server(proxy.url)
            server.patience = PATIENCE
            line = Line(server, silence=1)
            try:
                [(first,)] = await line.run("SELECT pg_backend_pid()")
                proxy.stall(new_ones=False)
                await line.run("INSERT INTO public.runs VALUES (pg_backend_pid())")
                proxy.mend()
                await until(lambda: not running([first]))
            finally:
                await line.close()
        backends = [backend for (backend,) in direct.execute("TABLE public.runs")]
    assert backends
    assert first not in backends


async def test_a_restart_within_the_lease_costs_no_task_its_owner(mortal, fragile, tmp_path):
    async with worker_on(fragile, tmp_path, lease=24) as worker, runtime_on(fragile) as front:
        [task] = await begun(front, tmp_path, "gate")
        waiting = asyncio.create_task(task.result())
        await asyncio.to_thread(mortal.crash)
        submitting = asyncio.create_task(front.run("test", "whoami"))
        (tmp_path / "gate.open").touch()
        await until(lambda: "cannot renew its lease" in worker.log.read_text())
        assert (await worker.client.get("/readyz")).status_code == 503
        await asyncio.to_thread(mortal.start)
        assert [(await it).status for it in (waiting, submitting)] == ["completed"] * 2
        assert len(await owners_of(task)) == len(pids_in(tmp_path / "gate")) == 1


async def test_an_outage_longer_than_the_lease_and_the_stores_patience_fails_no_task(
    mortal, fragile, tmp_path
):
    async with (
        worker_on(fragile, tmp_path, PATIENCE=1, MCP="mcp") as worker,
        runtime_on(fragile) as front,
    ):
        *hanging, ending = await begun(front, tmp_path, "in_process", "on_loop", "gate")
        await asyncio.to_thread(mortal.crash)
        (tmp_path / "gate.open").touch()
        await until(lambda: "The journal cannot be written" in worker.log.read_text())
        assert (await worker.client.get("/readyz")).status_code == 503
        await asyncio.to_thread(mortal.start)
        await check_that_nothing_was_left(hanging)
        assert (await ending.result()).status == "completed"
        await check_that_it_works_again(worker, front)


async def test_a_worker_without_its_database_still_exits_on_sigterm(database, tmp_path):
    async with (
        proxy_to(database) as proxy,
        worker_on(proxy.url, tmp_path, PATIENCE=1) as worker,
        runtime_on(database) as front,
    ):
        tasks = await begun(front, tmp_path, "in_process", "on_loop")
        proxy.cut()
        assert await worker.terminate() == 0, worker.log.read_text()
        async with runtime_on(database, slots=8):
            await check_that_nothing_was_left(tasks)


async def test_sigterm_hands_a_workers_tasks_on_without_waiting_for_its_lease(database, tmp_path):
    async with worker_on(database, tmp_path, lease=600) as worker, runtime_on(database) as front:
        tasks = await begun(front, tmp_path, *IN_PROCESSES, "on_loop")
        async with runtime_on(database, slots=8):
            assert await worker.terminate() == 0
            await check_that_nothing_was_left(tasks)
        assert [len({*await owners_of(task)}) for task in tasks] == [2] * 4


async def test_a_daemon_without_slots_operates_tasks_that_run_on_a_worker(database, tmp_path):
    async with (
        worker_on(database, tmp_path, lease=60) as worker,
        daemon(tmp_path / "front", "witness", database, verb="serve", slots=0, LEASE=60) as front,
    ):
        client, pids = front.client, tmp_path / "pids"
        asking = await client.started("guarded -")
        await client.events(asking, until="approval_asked")
        assert (await client.post(f"{asking}/approve", json={})).status_code == 200
        assert (await client.ended(asking))["output"] == str(worker.process.pid)

        hanging = await client.started(f"in_process {pids}")
        await until(lambda: len(pids_in(pids)) == 2)
        argv = sys.executable, "-m", "heeler", "tree", "--store", database
        tree = await asyncio.create_subprocess_exec(*argv, env=ENV, stdout=-1)
        printed = (await tree.communicate())[0].decode()
        peers = (await client.get("/v1/tree")).json()["runtimes"]
        expected = {worker.process.pid: (8, 1), front.process.pid: (0, 0)}
        assert {it["pid"]: (it["slots"], it["tasks"]) for it in peers} == expected
        assert all(it["id"] in printed for it in peers)

        assert (await client.post(f"{hanging}/cancel", json={})).json()["status"] == "cancelled"
        assert not running(pids_in(pids))


async def test_a_tool_that_wakes_together_with_a_lapsed_host_takes_no_further_step(database):
    steps = []

    @tool(effect="write")
    async def pay():
        steps.append("began")
        # As a freeze does, this holds the loop while both the lease and the tool's wait run out.
        asyncio.get_running_loop().call_later(0.05, time.sleep, LEASE)
        await asyncio.sleep(1)
        steps.append("paid")

    agent = scripted([Call("pay"), "done"], [pay])
    async with Runtime([agent], store=database, lease=LEASE) as runtime:
        result = await runtime.run(agent, "go")
    assert (steps, result.status) == (["began"], "needs_review")
