"""Whole programs: killed, interrupted, forked, unguarded, and as PID 1."""

import json
import os
import signal
import sqlite3
import subprocess
from contextlib import closing

import psutil
import pytest

from tests.support.hosts import host, output_of
from tests.support.waiting import pids_in, running, until_blocking

EVERY_KIND_OF_CHILD = """
    SLEEP = f"trap '' TERM; echo $$ >> pids; exec sleep {faulty.LINGER}"
    SHELL = f'( sh -c "$0" & ); setsid sh -c "$0" & {SLEEP}'

    @tool(effect="read")
    async def on_loop(ctx: Context):
        await ctx.service("server", ["sh", "-c", SHELL, SLEEP])
        await asyncio.create_subprocess_exec("sh", "-c", SHELL, SLEEP)
        await ctx.exec(["sh", "-c", SHELL, SLEEP])

    tools = [
        on_loop,
        tool(effect="read")(faulty.hang_with_daemon),
        command("shell", ["sh", "-c", SHELL, SLEEP], effect="read"),
    ]
    turn = [Call("on_loop"), Call("hang_with_daemon", {"pids": "pids"}), Call("shell")]

    async def main():
        async with started([turn], tools) as (_, task):
            await until(lambda: len(pids_in("pids")) == 14)
            fork = sys.argv[1] == "forked" and os.fork()
            if fork is not False and fork == 0:
                time.sleep(faulty.LINGER)  # holds a copy of every socket
                os._exit(0)
            print(int(fork))
            await task.result()

    asyncio.run(main())
"""


@pytest.mark.parametrize("kind", ["plain", "forked"])
def test_p4_nothing_survives_a_killed_host(tmp_path, kind):
    with host(tmp_path, EVERY_KIND_OF_CHILD, kind) as process:
        fork = int(process.stdout.readline())
        descendants = {child.pid for child in psutil.Process(process.pid).children(recursive=True)}
        watched = {*descendants, *pids_in(tmp_path / "pids")} - {fork}
        process.kill()
        until_blocking(lambda: not running(watched), patience=8)  # they would last 15 s
        if fork:
            os.kill(fork, signal.SIGKILL)


ORPHANS = """
    import psutil
    ORPHAN = '( sleep 0.01 & ); exit "$0"'

    @tool(effect="read")
    def in_worker(code: str):
        return {"exit_code": os.system(f"sh -c '{ORPHAN}' {code}") >> 8}

    @tool(effect="read", concurrency=8)
    async def on_loop(code: str):
        child = await asyncio.create_subprocess_exec("sh", "-c", ORPHAN, code)
        return {"exit_code": await child.wait()}

    tools = [in_worker, on_loop, command("shell", ["sh", "-c", ORPHAN, "{code}"], effect="read")]

    def zombies():
        found = psutil.Process().children(recursive=True)
        return set(existing(p.pid for p in found)) - set(running(p.pid for p in found))

    async def main():
        async with Runtime([scripted([], tools)], store=":memory:") as runtime:
            calls = [runtime.call(tools[n % 3], {"code": str(n)}) for n in range(200)]
            codes = [record.value["exit_code"] for record in await asyncio.gather(*calls)]
            assert codes == list(range(200)), codes
            await until(lambda: not zombies())
            [keeper] = [p for p in psutil.Process().children() if "keeper_main" in str(p.cmdline())]
            keeper.kill()
            assert (await runtime.call(tools[2], {"code": "7"})).value["exit_code"] == 7
        print(os.getpid() == 1, psutil.Process().children(recursive=True))

    asyncio.run(main())
"""
AS_INIT = ["unshare", "--map-root-user", "--pid", "--kill-child", "--mount-proc"]


@pytest.mark.parametrize("as_init", [False, True])
def test_p5_orphans_leave_no_zombies_and_exit_codes_are_right(tmp_path, as_init):
    if as_init and subprocess.run([*AS_INIT, "true"], capture_output=True).returncode:
        pytest.skip("This user cannot make a PID namespace.")
    printed = output_of(tmp_path, ORPHANS, wrapper=AS_INIT if as_init else (), quiet=False)
    assert printed == f"{as_init} []\n"


UNGUARDED = """
    import dataclasses, enum, typing
    import msgspec
    print("the script runs")

    class Speed(enum.Enum):
        FAST = "fast"

    @dataclasses.dataclass
    class Line:
        speed: Speed

    class Extra(typing.TypedDict):
        lines: list[Line]

    class Base(msgspec.Struct, frozen=True, tag=True):
        to: str

    class Payment(Base, frozen=True, kw_only=True, rename="camel"):
        whole_cents: int
        notes: list[str] = []
        extra: Extra | None = None

        def __post_init__(self):
            self.notes.append("checked")

        def doubled(self):
            return Payment(self.to, whole_cents=2 * self.whole_cents, extra=self.extra)

    def helper(payment):
        return payment.doubled()

    @tool(effect="write", pool=Pool(setup=lambda: Speed.FAST))
    def pay(ctx: Context, payment: Payment):
        assert payment.extra["lines"][0].speed is ctx.deps is Speed.FAST
        return helper(payment)

    args = {"payment": {"to": "a", "wholeCents": 5, "extra": {"lines": [{"speed": "fast"}]}}}
    print(asyncio.run(call_once(pay, args)).output)
"""


@pytest.mark.parametrize("first", ["", "from __future__ import annotations\n"])
def test_p9_a_script_needs_no_guard_runs_once_and_its_types_travel(tmp_path, first):
    ran, answer = output_of(tmp_path, UNGUARDED, first=first).splitlines()
    assert ran == "the script runs"
    assert json.loads(answer) == {
        "type": "Payment",
        "to": "a",
        "wholeCents": 10,
        "notes": ["checked"],
        "extra": {"lines": [{"speed": "fast"}]},
    }


DEFERRED = """
    import dataclasses, typing
    lazy import xml.dom.minidom
    lazy from fractions import Fraction
    if typing.TYPE_CHECKING:
        from sqlite3 import Row

    type Tag = typing.Literal["a", "b"]
    type Pair[T] = tuple[T, T]
    type Surroundings = Context
    type Json = list[Json] | str
    UNSET = sentinel("UNSET")

    @dataclasses.dataclass
    class Link:
        tag: Tag
        next: Link | None = None

    class Parser:
        last: Row

        def parse(self, text: str, *, end: str = "/>") -> Row:
            return [xml.dom.minidom.parseString(f"<{it}{end}").firstChild.tagName for it in text]

    def show(share: object) -> Json:
        return str(share)

    @tool(effect="read")
    def work(ctx: Surroundings, link: Link, pair: Pair[int], left_out: int = UNSET) -> Row:
        return Parser().parse(link.next.tag), show(Fraction(*pair)), left_out is UNSET

    args = {"link": {"tag": "a", "next": {"tag": "b"}}, "pair": [2, 4]}
    print(asyncio.run(call_once(work, args)).output)
"""


def test_p9_so_do_lazy_imports_aliases_sentinels_and_annotations_that_name_nothing_yet(tmp_path):
    assert json.loads(output_of(tmp_path, DEFERRED)) == [["b"], "1/2", True]


def test_p9_so_do_a_notebook_cell_and_a_module_loaded_by_path(tmp_path):
    (tmp_path / "elsewhere").mkdir()
    cell = (
        "from heeler import tool\ndef two(): return 2\n@tool(effect='read')\ndef it(): return two()"
    )
    (tmp_path / "elsewhere" / "plugin.py").write_text(cell)
    code = f"""
        import importlib.util
        spec = importlib.util.spec_from_file_location("plugin", "elsewhere/plugin.py")
        plugin = sys.modules["plugin"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(plugin)
        exec(compile({cell!r}, "<cell 1>", "exec"))
        print(*(asyncio.run(call_once(each)).output for each in (it, plugin.it)))
    """
    assert output_of(tmp_path, code) == "2 2\n"


EMBEDDED = """
    @tool(effect="read")
    def work():
        faulty.note_pid("pids")
        for _ in range(100 * faulty.LINGER):
            time.sleep(0 if os.path.exists("release") else 0.01)

    agent = scripted([Call("work"), "done"], [work])

    def announce_drain():
        print("draining")

    async def main():
        async with Runtime([agent], store="journal.db", drain=60) as runtime:
            await runtime.submit(agent, "go")
            await until(lambda: pids_in("pids"))
            try:
                print("ready")
                await forever()
            finally:
                # Once the loop is idle: Python raises a second Ctrl-C even inside asyncio itself.
                asyncio.get_running_loop().call_later(0.1, announce_drain)

    try:
        if sys.argv[1] == "sync":
            with SyncRuntime([agent], store="journal.db", drain=60) as runtime:
                runtime.submit(agent, "go")
                until_blocking(lambda: pids_in("pids"))
                try:
                    print("ready")
                    time.sleep(faulty.LINGER)
                finally:
                    import threading
                    threading.Timer(0.1, announce_drain).start()
        else:
            __import__(sys.argv[1]).run(main())
    except KeyboardInterrupt:
        print("interrupted")
"""


@pytest.mark.parametrize("style", ["asyncio", "uvloop", "sync"])
@pytest.mark.parametrize("presses", [1, 2])
def test_p13_embedded_one_ctrl_c_drains_and_a_second_forces(tmp_path, style, presses):
    with host(tmp_path, EMBEDDED, style) as process:
        assert process.stdout.readline() == "ready\n"
        process.send_signal(signal.SIGINT)
        assert process.stdout.readline() == "draining\n"
        if presses == 2:
            process.send_signal(signal.SIGINT)
        else:
            (tmp_path / "release").touch()
        assert process.communicate() == ("interrupted\n", "")
    assert running(pids_in(tmp_path / "pids")) == []
    with closing(sqlite3.connect(tmp_path / "journal.db")) as journal:
        assert journal.execute("SELECT needs FROM unsettled").fetchall() == [("adoption",)]
        log = b"".join(lines for (lines,) in journal.execute("SELECT lines FROM events"))
    assert (b"call_ended" in log, b"task_suspended" in log) == (presses == 1, True)


def test_p13_a_hosts_own_signal_handlers_are_left_alone(tmp_path):
    code = """
        def handlers():
            return [signal.getsignal(number) for number in signal.valid_signals()]

        async def main():
            signal.signal(signal.SIGINT, print)
            signal.signal(signal.SIGTERM, print)
            before = handlers()
            whoami = tool(effect="read")(faulty.whoami)
            async with started([Call("whoami"), "done"], [whoami]) as (_, task):
                await task.result()
                print(handlers() == before, signal.set_wakeup_fd(-1))
            print(handlers() == before)

        asyncio.run(main())
    """
    assert output_of(tmp_path, code) == "True -1\nTrue\n"


def test_running_out_of_descriptors_fails_calls_before_they_start(tmp_path):
    code = """
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        pay = command("pay", ["sh", "-c", "echo $$ >> pids; sleep 0.2"], effect="write", retries=0)

        async def main():
            async with Runtime(store=":memory:") as runtime:
                records = await asyncio.gather(*(runtime.call(pay) for _ in range(40)))
            outcomes = [record.outcome for record in records]
            print(sorted(set(outcomes)), outcomes.count("done") == len(pids_in("pids")))

        asyncio.run(main())
    """
    assert output_of(tmp_path, code) == "['done', 'none'] True\n"


def test_p13_a_ctrl_c_that_lands_inside_an_actor_stops_the_host_and_lets_it_clean_up(tmp_path):
    code = """
        class Busy(Actor):
            async def on_receive(self, message):
                raise KeyboardInterrupt

            async def on_failure(self, error):
                print("cleaned up")

        async def main():
            async with Supervisor([Child("busy", Busy, restart="temporary")]) as tree:
                tree["busy"].tell("work")
                await forever()

        try:
            asyncio.run(main())
        except KeyboardInterrupt:
            print("interrupted")
    """
    assert output_of(tmp_path, code, quiet=False) == "cleaned up\ninterrupted\n"
