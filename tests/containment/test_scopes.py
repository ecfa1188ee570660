"""What a tool on the loop starts with plain asyncio, on both kinds of loop."""

import asyncio
import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import heeler
from heeler import Context, Runtime, tool
from heeler.testing import Call
from tests.support import faulty
from tests.support.agents import call_once, echo, started, told
from tests.support.waiting import existing, forever, pids_in, running, until

once = tool(effect="read", retries=0)


async def cancel_when(ready, function):
    async with started([Call(function.__name__)], [once(function)]) as (_, task):
        await until(ready)
        return await task.cancel()


WAYS = {
    "create_task": asyncio.create_task,
    "eager": lambda work: asyncio.create_task(work, eager_start=True),
    "ensure_future": asyncio.ensure_future,
    "loop": lambda work: asyncio.get_running_loop().create_task(work),
    "shield": asyncio.shield,
    "gather": lambda work: asyncio.gather(work, return_exceptions=True),
}


@pytest.mark.parametrize("factory", [None, asyncio.eager_task_factory], ids=["usual", "eager"])
@pytest.mark.parametrize("way", WAYS)
def test_a_stray_task_and_its_children_are_cancelled_with_the_call(run, way, factory):
    alive = set()

    async def stray(depth):
        alive.add(depth)
        try:
            if depth:
                WAYS[way](stray(depth - 1))
            await forever()
        finally:
            alive.remove(depth)

    async def scenario():
        async def work():
            WAYS[way](stray(2))
            await forever()

        asyncio.get_running_loop().set_task_factory(factory)
        assert (await cancel_when(lambda: len(alive) == 3, work)).residue == []
        assert not alive

    run(scenario())


def test_a_call_ends_when_its_tasks_have_unless_they_are_detached(run):
    log = []

    @once
    async def work():
        asyncio.create_task(asyncio.sleep(0.01)).add_done_callback(lambda _: log.append("joined"))
        with heeler.detached():
            log.append(asyncio.create_task(forever()))

    async def scenario():
        assert (await call_once(work)).calls[0].status == "completed"
        assert (log[0].done(), log[1]) == (False, "joined")

    run(scenario())


def library(source):
    """Code that seems to be installed in site-packages."""
    module = {"__name__": "somelib", "asyncio": asyncio}
    exec(compile(source, "/venv/site-packages/somelib.py", "exec"), module)
    return module


def test_a_librarys_tasks_and_the_hosts_are_never_cancelled(run):
    somelib = library(
        "async def pump(callback):\n"
        "    tasks.append(asyncio.create_task(callback()))\n"
        "    await asyncio.Event().wait()\n"
        "def connect(callback):\n"
        "    tasks.append(asyncio.create_task(pump(callback)))\n"
        "tasks = []"
    )

    async def work():
        somelib["connect"](forever)
        await forever()

    async def scenario():
        async with started([Call("work")], [once(work)]) as (_, task):
            await until(lambda: len(somelib["tasks"]) == 2)
            hosts = asyncio.create_task(forever())
            await task.cancel()
        assert not any(each.done() or each.cancelling() for each in [hosts, *somelib["tasks"]])

    run(scenario())


def test_a_tool_that_is_itself_installed_has_its_tasks_adopted(run):
    somelib = library(
        "async def work():\n"
        "    tasks.append(asyncio.create_task(asyncio.Event().wait()))\n"
        "    await asyncio.Event().wait()\n"
        "tasks = []"
    )

    async def scenario():
        await cancel_when(lambda: somelib["tasks"], somelib["work"])
        assert somelib["tasks"][0].cancelled()

    run(scenario())


def test_the_hosts_task_factory_stays_in_the_chain_and_the_loop_is_left_as_found(run):
    seen = []

    def factory(loop, work, **options):
        seen.append(work.__name__)
        return asyncio.Task(work, loop=loop, **options)

    @once
    async def work():
        await asyncio.create_task(asyncio.sleep(0))

    async def scenario():
        loop = asyncio.get_running_loop()
        loop.set_task_factory(factory)
        before = dict(vars(loop)).keys()
        async with Runtime(store=":memory:"):
            await call_once(work)
        assert (loop.get_task_factory(), vars(loop).keys()) == (factory, before)
        assert "sleep" in seen

    run(scenario())


def test_a_spawned_task_that_fails_fails_the_call(run):
    @tool(effect="write")
    async def work(ctx: Context):
        async def child():
            raise KeyError("sku")

        ctx.spawn(child())
        await asyncio.sleep(0)
        return "fine"

    result = run(call_once(work))
    assert (told(result)["message"], result.calls[0].outcome) == ("KeyError: 'sku'", "unknown")


SLEEP = f"trap '' TERM; echo $$ >> \"$1\"; exec sleep {faulty.LINGER}"
FAMILY = f'( sh -c "$0" "" "$1" & ); setsid sh -c "$0" "" "$1" & {SLEEP}'


@pytest.mark.parametrize("options", [{}, {"preexec_fn": os.setsid}, {"preexec_fn": os.setpgrp}])
def test_an_asyncio_subprocess_dies_with_its_group_and_descendants(run, pids, options):
    async def work():
        child = await asyncio.create_subprocess_exec(
            "sh", "-c", FAMILY, SLEEP, pids, stdout=subprocess.PIPE, **options
        )
        await child.communicate()

    async def scenario():
        assert (await cancel_when(lambda: len(pids_in(pids)) == 3, work)).residue == []
        assert running(pids_in(pids)) == []

    run(scenario())


def test_what_a_finished_subprocess_left_in_the_background_ends_with_the_call(run):
    @once
    async def work():
        script = f"sleep {faulty.LINGER} >/dev/null & echo $!; exit 3"
        child = await asyncio.create_subprocess_shell(script, stdout=subprocess.PIPE)
        return int((await child.communicate())[0]), child.returncode

    sleeper, status = run(call_once(work)).calls[0].value
    assert (running([sleeper]), status) == ([], 3)


def test_a_subprocess_that_cannot_start_raises_as_usual(run):
    @once
    async def work():
        await asyncio.create_subprocess_exec("no-such-program")

    assert told(run(call_once(work)))["message"].startswith("FileNotFoundError")


def test_a_detached_subprocess_lives_on(run):
    children = []

    @once
    async def work():
        with heeler.detached():
            children.append(await asyncio.create_subprocess_exec("sleep", str(faulty.LINGER)))

    async def scenario():
        await call_once(work)
        assert existing([children[0].pid])
        children[0].kill()
        await children[0].wait()

    run(scenario())


def test_a_thread_from_to_thread_is_reported_and_not_overlapped_by_a_retry(run):
    release, charges = threading.Event(), []

    def charge():
        charges.append(1)
        release.wait(faulty.LINGER)

    @tool(effect="keyed", timeout=0.2)
    async def pay():
        await asyncio.to_thread(charge)

    async def scenario():
        async with started([Call("pay"), Call("pay"), echo], [pay]) as (_, task):
            result = await task.result()
        release.set()
        return result

    result = run(scenario())
    assert (charges, told(result)["code"]) == ([1], "still_running")
    assert "charge is still running in a thread" in result.residue[1].message


def test_a_function_still_queued_for_a_thread_never_starts(run):
    release, charges = threading.Event(), []

    async def scenario(one):
        one.submit(release.wait, faulty.LINGER)

        @tool(effect="read", timeout=0.05, retries=0)
        async def pay():
            asyncio.get_running_loop().run_in_executor(one, charges.append, 1)

        assert (await call_once(pay)).residue == []
        release.set()

    with ThreadPoolExecutor(1) as one:
        run(scenario(one))
    assert charges == []


async def test_a_result_that_is_late_because_it_blocked_the_loop_settles_the_outcome():
    runs = []

    @tool(effect="write", timeout=0.02)
    async def pay():
        runs.append(threading.Event().wait(0.03))
        return "paid"

    async with started([Call("pay"), Call("pay"), echo], [pay]) as (_, task):
        result = await task.result()
    assert (result.calls[0].status, result.calls[0].outcome) == ("timed_out", "done")
    assert "took effect" in result.calls[0].error.suggestion
    assert (result.calls[1].source, result.calls[1].value) == ("replay", "paid")
    assert (result.status, len(runs)) == ("completed", 1)
