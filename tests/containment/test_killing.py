"""Tools that do their worst to stay alive. The P numbers are those of docs/guarantees.md."""

import asyncio
import colorsys
import importlib
import inspect
import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest

from heeler import Context, Pool, Runtime, command, tool
from heeler.supervisors.processes import system
from heeler.testing import Call
from tests.support import faulty
from tests.support.agents import call_once, echo, play, scripted, started, told
from tests.support.hosts import ROOT
from tests.support.waiting import PATIENCE, existing, first, pids_in, until, until_blocking

once = tool(effect="read", retries=0)
whoami = once(faulty.whoami)


@tool(effect="read", timeout=0.5, retries=1)
def writes_late(pids: str):
    overlapping = existing(pids_in(pids))
    faulty.note_pid(pids)
    print(overlapping)
    time.sleep(3)
    Path(pids).with_name("late").touch()


async def test_p1_try_1_is_dead_before_try_2_starts_and_neither_writes(pids):
    [call] = (await call_once(writes_late, {"pids": pids})).calls
    assert (call.status, call.attempts, call.printed) == ("timed_out", 2, "[]\n")
    assert existing(pids_in(pids)) == []
    assert not Path(pids).with_name("late").exists()


@tool(effect="read", timeout=1, retries=0)
def holds_the_gil(pids: str):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    signal.alarm(faulty.LINGER)
    faulty.note_pid(pids)
    sum(range(10**13))


async def test_p2_a_tool_that_spins_in_c_is_killed_and_other_calls_go_on(pids):
    async with Runtime([scripted([], [holds_the_gil, whoami])], store=":memory:") as runtime:
        spinning = asyncio.create_task(runtime.call(holds_the_gil, {"pids": pids}))
        await until(lambda: pids_in(pids))
        assert (await runtime.call(whoami)).status == "completed"
        assert ((await spinning).status, existing(pids_in(pids))) == ("timed_out", [])


BROOD = f"""
note() {{ sh -c 'echo $PPID' >> pids; }}
( trap '' TERM; note; exec sleep {faulty.LINGER} ) &
( setsid sh -c 'trap "" TERM; echo $$ >> pids; exec sleep {faulty.LINGER}' & )
( trap 'touch thawed; exit' TERM; note; sleep {faulty.LINGER} & wait ) & frozen=$!
( trap 'touch cleaned; exit' TERM; note; sleep {faulty.LINGER} & wait ) &
{sys.executable} -c '
import os, signal, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
alive = os.open("hopper", os.O_WRONLY)
os.write(alive, b"!")
end = time.time() + {faulty.LINGER}
while time.time() < end:
    if os.fork():
        os._exit(0)
    os.setsid()
'
while [ "$(wc -l < pids)" -lt 4 ]; do sleep 0.01; done
kill -STOP $frozen
touch ready
sleep {faulty.LINGER}
"""


async def test_p3_nothing_that_a_shell_starts_survives(tmp_path):
    # The hopper has a new pid each moment, so it is known by the pipe that it holds open.
    os.mkfifo(tmp_path / "hopper")
    (tmp_path / "pids").touch()
    hopper = os.open(tmp_path / "hopper", os.O_RDONLY | os.O_NONBLOCK)
    shell = command("shell", ["sh", "-c", "{script}"], effect="workspace", cwd=tmp_path)
    async with started([Call("shell", {"script": BROOD})], [shell]) as (_, task):
        await until((tmp_path / "ready").exists)
        assert os.read(hopper, 1) == b"!"
        with pytest.raises(BlockingIOError):
            os.read(hopper, 1)
        assert (await task.cancel()).residue == []
        assert os.read(hopper, 1) == b""
        assert existing(pids_in(tmp_path / "pids")) == []
    os.close(hopper)
    assert (tmp_path / "cleaned").exists()
    assert (tmp_path / "thawed").exists()


hang = once(faulty.hang_with_daemon)


@pytest.mark.parametrize("victim", ["worker", "warden", "keeper"])
async def test_p4_sigkill_leaves_no_descendant_and_the_runtime_carries_on(pids, victim):
    script = [Call(hang.name, {"pids": pids}), Call("whoami"), "done"]
    async with started(script, [hang, tool(effect="read")(faulty.whoami)]) as (_, task):
        await until(lambda: len(pids_in(pids)) == 2)
        worker = psutil.Process(pids_in(pids)[0])
        [worker, *worker.parents()][["worker", "warden", "keeper"].index(victim)].kill()
        ended = await first(task, "call_ended")
        assert (ended.record.error.code, existing(pids_in(pids))) == ("crashed", [])
        assert (await task.result()).calls[1].status == "completed"


@tool(effect="read", timeout=0.5, retries=0)
def freezes_its_warden(pids: str):
    faulty.note_pid(pids)
    os.kill(os.getppid(), signal.SIGSTOP)
    time.sleep(faulty.LINGER)


async def test_a_warden_that_is_frozen_is_thawed(pids):
    result = await call_once(freezes_its_warden, {"pids": pids})
    assert (result.calls[0].status, result.residue, existing(pids_in(pids))) == (
        "timed_out",
        [],
        [],
    )


@once
def reads_stdin(how: str):
    return {"input": input, "read": sys.stdin.read, "bytes": sys.stdin.buffer.read}[how]()


@once
def opens_terminal():
    return Path("/dev/tty").read_text()


@pytest.mark.parametrize("how", ["input", "read", "bytes"])
async def test_p6_reading_stdin_fails_at_once_with_the_reason(how):
    assert (
        "Standard input cannot be read"
        in told(await call_once(reads_stdin, {"how": how}))["message"]
    )


async def test_p6_so_does_opening_the_terminal():
    assert "/dev/tty" in told(await call_once(opens_terminal))["message"]


@pytest.mark.parametrize("argv", [["cat"], ["cat", "/dev/tty"]])
async def test_p6_and_so_do_commands(argv):
    answer = json.loads((await call_once(command("cat", argv, effect="read"))).output)
    assert (answer["exit_code"], "no standard input" in answer["note"]) == (1, True)


@tool(effect="read", timeout=1, retries=0)
def prints_for_ever():
    signal.alarm(faulty.LINGER)
    print("head")
    while True:
        print("y" * 1000)


YES = ["timeout", "--foreground", str(faulty.LINGER), "sh", "-c", "echo head; exec yes"]


@pytest.mark.parametrize(
    "printer", [prints_for_ever, command("yes", YES, effect="read", timeout=1, retries=0)]
)
async def test_p7_endless_output_is_capped_with_head_tail_and_size(printer):
    [call] = (await call_once(printer)).calls
    assert call.status == "timed_out"
    assert call.printed.startswith("head\n")
    assert call.printed.rstrip().endswith("y")
    assert " bytes dropped " in call.printed
    assert len(call.printed) < 10_000


def allocates():
    hoard = []
    for _ in range(200):  # stops at 2 GB if nothing else stops it
        hoard.append(b"x" * 10**7)
        time.sleep(0.005)


def burns():
    end = time.monotonic() + faulty.LINGER
    while time.monotonic() < end:
        pass


def as_command(function, **limits):
    source = inspect.getsource(function)
    code = f"import time\nfrom tests.support import faulty\n{source}\n{function.__name__}()"
    return command("it", [sys.executable, "-c", code], effect="read", cwd=ROOT, **limits)


def as_worker(function, **limits):
    return tool(effect="read", pool=Pool(**limits))(function)


@pytest.mark.parametrize("declare", [as_worker, as_command])
@pytest.mark.parametrize(
    ("function", "limits", "code", "message"),
    [
        (allocates, {"memory": 200 * 2**20}, "memory_limit", "more than 200 MiB"),
        (burns, {"cpu": 0.3}, "cpu_limit", "more than 0.3 s of CPU"),
    ],
)
async def test_p7_memory_and_cpu_are_capped(declare, function, limits, code, message):
    error = told(await call_once(declare(function, **limits)))
    assert (error["code"], message in error["message"], error["attempt"]) == (code, True, 1)


def burns_briefly():
    began = time.process_time()
    while time.process_time() < began + 0.1:
        pass


async def test_the_cpu_limit_is_for_each_call_and_not_for_setup():
    brief = as_worker(
        burns_briefly, cpu=0.4, size=1, setup=lambda: [burns_briefly() for _ in range(6)]
    )
    result = await play([*[Call(brief.name)] * 8, "done"], [brief])
    assert {call.status for call in result.calls} == {"completed"}


def forks_with_shared_memory():
    hoard = b"x" * 100 * 2**20
    children = [os.fork() or os._exit(time.sleep(0.3) or 0) for _ in range(5)]
    return [len(hoard), *(os.waitpid(child, 0)[1] for child in children)]


async def test_memory_that_forks_share_is_counted_once():
    result = await call_once(as_worker(forks_with_shared_memory, memory=300 * 2**20))
    assert result.calls[0].status == "completed"


async def test_a_worker_is_recycled_after_max_calls():
    me = as_worker(faulty.whoami, size=1, max_calls=2)
    calls = (await play([*[Call("whoami")] * 4, "done"], [me])).calls
    a, b, c, d = (call.value for call in calls)
    assert a == b != c == d


@once
def sends_garbage(how: str):
    [channel] = psutil.Process().net_connections("unix")
    os.write(
        channel.fd,
        (50_000_000).to_bytes(4, "big") + b"x" * 3_000_000 if how == "half" else b"\xff" * 9,
    )
    os._exit(1) if how == "half" else time.sleep(faulty.LINGER)


@pytest.mark.parametrize("how", ["half", "noise"])
async def test_p8_a_worker_that_dies_halfway_through_a_result_fails_only_that_call(how):
    turn = [Call("whoami"), Call("sends_garbage", {"how": how}), Call("whoami")]
    result = await play([turn, Call("whoami"), "done"], [whoami, sends_garbage])
    assert [call.status for call in result.calls] == [
        "completed",
        "failed",
        "completed",
        "completed",
    ]


async def test_p9_a_host_with_busy_threads_does_not_deadlock_its_workers():
    done = threading.Event()

    def churn():
        while not done.is_set():
            importlib.reload(colorsys)  # holds the import lock

    threads = [threading.Thread(target=churn) for _ in range(2)]
    for thread in threads:
        thread.start()
    try:
        me = as_worker(faulty.whoami, size=2, max_calls=1)
        result = await play([[Call("whoami")] * 6, "done"], [me])
    finally:
        done.set()
        for thread in threads:
            thread.join()
    assert len({call.value for call in result.calls if call.status == "completed"}) == 6


@tool(effect="read", timeout=PATIENCE)
def silent():
    time.sleep(1.5)
    return "worth the wait"


async def test_p10_a_silent_tool_inside_its_limit_is_left_alone(monkeypatch):
    monkeypatch.setattr("heeler.tree.STUCK_AFTER", 1.0)
    assert (await call_once(silent)).output == "worth the wait"


@pytest.mark.parametrize("kind", ["worker", "command", "exec"])
async def test_p12_processes_die_on_time_while_the_loop_is_blocked(pids, kind):
    argv = ["sh", "-c", f'echo $$ >> "$0"; exec sleep {faulty.LINGER}', pids]
    options = {"effect": "read", "timeout": 1, "retries": 0}

    async def runs(ctx: Context):
        await ctx.exec(argv)

    victim, args = {
        "worker": (tool(**options)(faulty.hang_with_daemon), {"pids": pids}),
        "command": (command("it", argv, **options), {}),
        "exec": (tool(**options)(runs), {}),
    }[kind]
    async with started([Call(victim.name, args), echo], [victim]) as (_, task):
        await until(lambda: pids_in(pids))
        until_blocking(lambda: not existing(pids_in(pids)), patience=8)  # they would last 15 s
        assert (await task.result()).calls[0].status == "timed_out"


def test_a_tree_is_found_without_the_kernels_list_of_children(monkeypatch):
    with subprocess.Popen(["sh", "-c", "sleep 2 & echo $!; wait"], stdout=subprocess.PIPE) as shell:
        sleeper = int(shell.stdout.readline())
        listed = system.with_descendants([shell.pid])
        monkeypatch.setattr(system, "LISTS_CHILDREN", False)
        assert system.with_descendants([shell.pid]) == listed == [shell.pid, sleeper]
        os.kill(sleeper, signal.SIGKILL)
