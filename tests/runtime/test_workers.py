"""Tools in real worker processes, and commands."""

import asyncio
import json
import os
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

from heeler import Context, Pool, Reject, Runtime, WorkerError, command, tool
from heeler.testing import Call
from tests.support import faulty
from tests.support.agents import call_once, echo, play, scripted, started, told
from tests.support.waiting import existing, first, pids_in, until

read = tool(effect="read", retries=0)
whoami = read(faulty.whoami)


@dataclass
class Point:
    x: int


@read
def shift(ctx: Context, point: Point, by: int = 1) -> dict:
    print("shifting")
    if by < 0:
        raise Reject("Only forwards.")
    return {"point": Point(point.x + by), "key": ctx.key, "pid": os.getpid()}


async def test_a_plain_def_runs_in_a_warm_worker():
    turns = [Call("shift", {"point": {"x": 1}, "by": by}) for by in (1, -1, 5)]
    one, refused, five = (await play([*turns, "done"], [shift])).calls
    assert (one.value["point"], five.value["point"]) == ({"x": 2}, {"x": 6})
    assert (one.value["key"], one.printed, five.printed) == (one.key, "shifting\n", "shifting\n")
    assert (refused.error.code, refused.error.message) == ("rejected", "Only forwards.")
    assert one.value["pid"] != os.getpid()


async def test_a_hung_tool_is_killed_with_its_whole_tree_and_its_worker_replaced(pids):
    one = Pool(size=1)
    hang = tool(effect="read", timeout=1, retries=0, pool=one)(faulty.hang_with_daemon)
    me = tool(effect="read", pool=one)(faulty.whoami)
    survivors = []

    def look(_):
        survivors.extend(existing(pids_in(pids)))
        return Call("whoami")

    script = [Call("whoami"), Call("hang_with_daemon", {"pids": pids}), look, "done"]
    before, hung, after = (await play(script, [hang, me])).calls
    worker, _daemon = pids_in(pids)
    assert (hung.status, hung.printed, survivors) == ("timed_out", "about to hang\n", [])
    assert before.value == worker != after.value


async def test_a_cancel_returns_only_when_the_tree_is_dead(pids):
    hang = read(faulty.hang_with_daemon)
    async with started([Call(hang.name, {"pids": pids})], [hang]) as (_, task):
        await until(lambda: len(pids_in(pids)) == 2)
        result = await task.cancel()
        assert existing(pids_in(pids)) == []
    assert (result.calls[0].status, result.residue) == ("cancelled", [])


def leaves_daemon(pids: str):
    faulty.start_daemon(pids)
    return "done"


def leaves_thread(pids: str):
    faulty.note_pid(pids)
    threading.Thread(target=lambda: time.sleep(faulty.LINGER), daemon=True).start()
    return "done"


@pytest.mark.parametrize("function", [leaves_daemon, leaves_thread])
async def test_what_a_successful_call_leaves_running_ends_with_it(pids, function):
    script = [Call("it", {"pids": pids}), lambda r: f"{echo(r)} {existing(pids_in(pids))}"]
    result = await play(script, [tool(effect="read", name="it")(function)])
    assert (result.output, len(pids_in(pids))) == ("done []", 1)


@read
def writes_in_a_thread(path: str):
    threading.Timer(0.05, Path(path).touch).start()


async def test_a_call_ends_when_its_threads_have(tmp_path):
    await call_once(writes_in_a_thread, {"path": str(tmp_path / "written")})
    assert (tmp_path / "written").exists()


@read
def dies():
    os._exit(7)


async def test_a_worker_that_dies_fails_only_its_call():
    dead, alive = (await play([Call("dies"), Call("whoami"), "done"], [dies, whoami])).calls
    assert (dead.error.code, alive.status) == ("crashed", "completed")
    assert "exited with status 7" in dead.error.message


@read
def mirror(text: str):
    return text


async def test_large_arguments_and_results_get_through():
    text = "é" * 5_000_000
    assert (await call_once(mirror, {"text": text})).calls[0].value == text


@tool(effect="read", isolation="process")
async def in_process(ctx: Context):
    done = []

    async def child():
        await asyncio.sleep(0.01)
        done.append(os.getpid())

    await ctx.spawn(child())
    return done


async def test_an_async_def_can_run_in_a_process():
    [pid] = (await call_once(in_process)).calls[0].value
    assert pid != os.getpid()


def load_slowly():
    time.sleep(0.6)
    return {"loaded_in": os.getpid()}


@tool(effect="read", timeout=0.5, retries=0, pool=Pool(setup=load_slowly, size=2))
def uses_setup(ctx: Context):
    time.sleep(0.01)
    return ctx.deps["loaded_in"], os.getpid()


async def test_setup_runs_once_in_each_of_a_bounded_number_of_workers():
    result = await play([[Call("uses_setup")] * 12, "done"], [uses_setup])
    assert all(call.value[0] == call.value[1] for call in result.calls)
    assert len({call.value[0] for call in result.calls}) <= 2


@read
def wants_deps(ctx: Context):
    return ctx.deps


async def test_without_setup_a_worker_says_where_deps_come_from():
    assert "Pool(setup=" in told(await call_once(wants_deps, deps="shop"))["message"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"setup": lambda: 1 / 0}, "ZeroDivisionError"),
        ({"setup": lambda: os._exit(3)}, "exited with status 3"),
        ({"setup": lambda: time.sleep(faulty.LINGER), "startup": 0.2}, "startup=0.2 s"),
        ({"setup": threading.Lock().acquire}, "cannot be sent to a worker"),
    ],
)
async def test_a_pool_that_cannot_start_stops_the_runtime_from_starting(options, message):
    broken = tool(effect="read", pool=Pool(**options))(faulty.whoami)
    with pytest.raises(WorkerError, match=message):
        await Runtime([scripted([], [broken])], store=":memory:").__aenter__()


async def test_a_command_gets_its_arguments_folder_and_a_clean_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    script = 'pwd; echo "$1 $MODE key=$OPENAI_API_KEY"; echo oops >&2; exit 3'
    show = command(
        "show", ["sh", "-c", script, "sh", "{text}"], effect="read", cwd=tmp_path, env={"MODE": "x"}
    )
    result = await call_once(show, {"text": "$(id); *"})
    assert result.calls[0].attempts == 1
    assert json.loads(result.output) == {
        "exit_code": 3,
        "stdout": f"{tmp_path}\n$(id); * x key=\n",
        "stderr": "oops\n",
    }


async def test_a_hung_command_is_killed_with_its_whole_tree(pids):
    code = "import sys; from tests.support import faulty; faulty.hang_with_daemon(sys.argv[1])"
    root = Path(__file__).parents[2]
    argv = [sys.executable, "-uc", code, "{pids}"]
    hang = command("hang", argv, effect="read", cwd=root, timeout=1.5, retries=0)
    async with started([Call("hang", {"pids": pids}), echo], [hang]) as (_, task):
        ended = await first(task, "call_ended")
        assert (len(pids_in(pids)), existing(pids_in(pids))) == (2, [])
    assert (ended.record.status, ended.record.printed) == ("timed_out", "about to hang\n")
    assert "about to hang" in ended.shown


async def test_a_program_that_does_not_exist_changed_nothing():
    result = await call_once(command("typo", ["no-such-program"], effect="write"))
    assert "No such file or directory: 'no-such-program'" in told(result)["message"]
    assert (result.status, result.calls[0].outcome) == ("completed", "none")


async def test_a_thread_is_told_and_if_it_stays_it_is_abandoned():
    release, told_to_stop = threading.Event(), threading.Event()

    @tool(effect="write", isolation="thread", timeout=0.05)
    def stuck(ctx: Context):
        while not ctx.cancelled:
            time.sleep(0.001)
        told_to_stop.set()
        release.wait(faulty.LINGER)

    result = await call_once(stuck)
    release.set()
    assert told_to_stop.wait(faulty.LINGER)
    assert [left.kind for left in result.residue] == ["unknown_effect", "thread"]


async def test_a_thread_shares_the_hosts_objects():
    @tool(effect="write", isolation="thread")
    def note(ctx: Context):
        ctx.deps.append(threading.current_thread().daemon)

    notes = []
    assert (await call_once(note, deps=notes)).status == "completed"
    assert notes == [True]
