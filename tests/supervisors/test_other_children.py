"""Threads and processes, which need real time."""

import asyncio
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import psutil
import pykka
import pytest

from heeler import ActorDeadError, Child, DeadlineExceeded, GaveUp, Program, StartFailed, Supervisor
from tests.support import faulty
from tests.support.puppet import Boom, crash, states
from tests.support.waiting import PATIENCE, existing, forever, pids_in, until


async def test_rule_23_other_threads_can_tell_and_ask(stage):
    async with Supervisor(stage.children("a")) as tree:
        address = tree["a"]

        def client(n):
            for m in range(200):
                address.tell((n, m))
            return address.ask_blocking(n), asyncio.run(address.ask(-n))

        with ThreadPoolExecutor(4) as threads:
            answers = await asyncio.gather(
                *(asyncio.wrap_future(threads.submit(client, n)) for n in range(4))
            )
        with pytest.raises(RuntimeError, match="would block the loop"):
            address.ask_blocking(0)
    assert answers == [(n, -n) for n in range(4)]
    for n in range(4):
        assert [
            m for sender, m in (x for x in stage.handled if type(x) is tuple) if sender == n
        ] == list(range(200))


async def test_rule_23_slow_handlers_that_never_await_let_timers_fire(stage):
    async with Supervisor(stage.children("a"), on_dead_letter=lambda _: None) as tree:
        for _ in range(500):
            tree["a"].tell(lambda _: time.sleep(0.005))
        await asyncio.sleep(0.001)
        assert tree.children()[0].mailbox > 450


async def test_rule_22_an_actors_processes_are_gone_before_its_replacement_starts(stage):
    async def start_process(_):
        return (await asyncio.create_subprocess_exec("sleep", str(faulty.LINGER))).pid

    async with Supervisor(stage.children("a")) as tree:
        pid = await tree["a"].ask(start_process)
        tree["a"].tell(crash)
        assert await tree["a"].ask(lambda _: existing([pid])) == []


class Legacy(pykka.ThreadingActor):
    """Knows nothing of Heeler."""

    def __init__(self, log, broken=False):
        super().__init__()
        self.log, self.broken, self.total = log, broken, 0

    def on_start(self):
        if self.broken:
            raise Boom
        self.log.append("start")

    def on_receive(self, message):
        if callable(message):
            return message(self)
        self.total += message
        return self.total

    def on_stop(self):
        self.log.append("stop")

    def on_failure(self, kind, error, traceback):
        self.log.append(f"fail {kind.__name__}")


def explode(_):
    raise Boom


async def test_rule_24_a_pykka_actor_is_asked_restarted_and_stopped_like_any_other():
    log = []
    async with Supervisor([Child("legacy", partial(Legacy, log))]) as tree:
        legacy = tree["legacy"]
        legacy.tell(1)
        assert await legacy.ask(2) == 3
        assert (
            await legacy.ask(lambda _: threading.current_thread()) is not threading.current_thread()
        )
        doomed, queued = (asyncio.create_task(legacy.ask(message)) for message in (explode, 5))
        assert await queued == 5
        assert isinstance(doomed.exception(), Boom)
        exited = legacy.monitor()
        legacy.tell(lambda actor: actor.stop())
        assert (await exited).error is None
        assert await legacy.ask(7) == 7
    assert log == ["start", "fail Boom", "start", "stop", "start", "stop"]
    assert pykka.ActorRegistry.get_all() == []


@pytest.mark.parametrize("action", [lambda _: next(iter([])), lambda _: sys.exit()])
async def test_rule_24_odd_errors_of_a_pykka_actor_fail_only_that_actor(action):
    async with Supervisor([Child(name, partial(Legacy, [])) for name in "ab"]) as tree:
        await tree["b"].ask(1)
        with pytest.raises((ActorDeadError, RuntimeError)):
            await tree["a"].ask(action)
        assert [await tree[name].ask(1) for name in "ab"] == [1, 2]


async def test_rule_24_a_pykka_actor_that_hangs_is_abandoned_and_replaced():
    release = threading.Event()
    async with Supervisor([Child("legacy", partial(Legacy, []), deadline=0.5)]) as tree:
        with pytest.raises(DeadlineExceeded):
            await tree["legacy"].ask(lambda _: release.wait(PATIENCE))
        assert await tree["legacy"].ask(1) == 1
        assert "Legacy did not stop" in tree.children()[0].abandoned[0]
        release.set()
        await until(lambda: not tree.children()[0].abandoned)


async def test_rule_24_a_pykka_actor_that_cannot_start_is_named():
    with pytest.raises(StartFailed, match=r"'legacy'.*Boom"):
        await Supervisor([Child("legacy", partial(Legacy, [], broken=True))]).__aenter__()


def server(pids, on_term="exit 0"):
    script = (
        f"trap '{on_term}' TERM; setsid sleep {faulty.LINGER} & echo $! $$ >> \"$0\"; echo ready; "
        f"for _ in 1 2; do sleep {faulty.LINGER // 2} & wait $!; done"
    )
    return Program(["sh", "-c", script, pids], ready="ready")


async def test_rule_24_an_os_process_is_restarted_with_its_siblings_and_leaves_nothing(stage, pids):
    children = [Child("server", server(pids)), stage.child("client")]
    async with Supervisor(children, strategy="rest_for_one") as tree:
        first, exited = await tree["server"].ask("status"), tree["server"].monitor()
        assert (first.pid, first.logs) == (pids_in(pids)[1], "ready\n")
        psutil.Process(first.pid).kill()
        assert "killed by signal 9" in str((await exited).error)
        assert existing(pids_in(pids)[:2]) == []
        await until(lambda: stage.log.count("start client") == 2)
        assert (await tree["server"].ask("status")).pid == pids_in(pids)[3]
    assert existing(pids_in(pids)) == []


@pytest.mark.parametrize("obeys", [True, False])
async def test_rule_24_an_os_process_gets_its_shutdown_time_and_is_then_killed(
    tmp_path, pids, obeys
):
    on_term = f"sleep 0.4; touch {tmp_path}/saved; exit" if obeys else ""
    async with Supervisor([Child("server", server(pids, on_term), shutdown=9 if obeys else 0.1)]):
        pass
    assert ((tmp_path / "saved").exists(), existing(pids_in(pids))) == (obeys, [])


async def test_rule_24_exit_status_0_is_a_normal_exit_and_others_spend_the_budget():
    async with Supervisor([Child("job", Program(["true"]), restart="transient")]) as tree:
        await until(lambda: states(tree) == {"job": "stopped"})

    async def own():
        failing = Program([sys.executable, "-c", "raise SystemExit('no config')"])
        async with Supervisor([Child("job", failing)], max_restarts=1, within=PATIENCE):
            await forever()

    with pytest.raises(GaveUp, match=r"status 1.*no config"):
        await own()


async def test_rule_24_a_program_that_cannot_start_is_named():
    with pytest.raises(StartFailed, match="No such file or directory"):
        await Supervisor([Child("typo", Program(["no-such-program"]))]).__aenter__()
