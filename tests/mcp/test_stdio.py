"""The life and death of a server's process."""

import asyncio
import os
import signal

import pytest

from heeler import MCPServer
from heeler.mcp import connection
from heeler.mcp.stdio import StdioWire
from heeler.testing import Call
from tests.support.agents import echo, play, started, told
from tests.support.hosts import host
from tests.support.mcp_servers import SDK_SERVER, having, puppet, restarts
from tests.support.waiting import PATIENCE, existing, pids_in, running, until, until_blocking


async def pending(runtime, tool, folder, count):
    """Calls that have reached the server."""
    before = len(pids_in(folder / "calls"))
    calls = [asyncio.create_task(runtime.call(tool)) for _ in range(count)]
    await until(lambda: len(pids_in(folder / "calls")) == before + count)
    return calls


async def cancel(call):
    call.cancel()
    await asyncio.wait([call])


@pytest.fixture
def time_to_confirm(monkeypatch):
    """On a starved machine, a server that does confirm a cancel may need more than the grace."""
    abandon = StdioWire.abandon
    monkeypatch.setattr(StdioWire, "abandon", lambda wire, call, _: abandon(wire, call, PATIENCE))


def test_a_server_has_a_clean_environment_and_its_tree_ends_with_the_runtime(
    tmp_path, monkeypatch, run
):
    monkeypatch.setenv("SOME_API_KEY", "secret")
    server = puppet(tmp_path, env={"MODE": "test"}, cwd=tmp_path)
    [call] = run(play([Call("surroundings"), "done"], [server])).calls
    assert (call.value["cwd"], call.value["env"]["MODE"]) == (str(tmp_path), "test")
    assert "SOME_API_KEY" not in call.value["env"]
    assert len(pids_in(tmp_path / "pids")) == 2
    assert not existing(pids_in(tmp_path / "pids"))


def test_a_killed_host_takes_the_whole_tree_with_it(tmp_path):
    code = """
    from pathlib import Path
    from tests.support.mcp_servers import puppet
    asyncio.run(play([Call("surroundings"), Call("block")], [puppet(Path.cwd())]))
    """
    with host(tmp_path, code) as process:
        until_blocking(lambda: len(pids_in(tmp_path / "calls")) == 2)
        process.kill()
        until_blocking(lambda: not running(pids_in(tmp_path / "pids")), patience=8)


async def test_a_server_that_cannot_start_says_why(tmp_path):
    (tmp_path / "broken").touch()
    with pytest.raises(ConnectionError, match=r"'puppet' exited with status 1") as caught:
        await play(["done"], [puppet(tmp_path, env={"API_TOKEN": "abcdefgh"})])
    assert "No database. The token was [secret]." in str(caught.value)
    assert len(pids_in(tmp_path / "starts")) == 1
    with pytest.raises(ConnectionError, match="could not be started: No such file"):
        await play(["done"], [MCPServer(command=[tmp_path / "missing"])])
    with pytest.raises(ConnectionError, match=r"not ready within its limit of startup=0\.5 s"):
        await play(["done"], [puppet(tmp_path / "mute", "mute", startup=0.5)])
    with pytest.raises(ConnectionError, match="1,000 pages"):
        await play(["done"], [puppet(tmp_path / "endless", "endless")])


async def test_entering_can_be_cancelled_while_a_server_starts(tmp_path):
    entering = asyncio.create_task(play(["done"], [puppet(tmp_path, "mute")]))
    await until(lambda: pids_in(tmp_path / "pids"))
    entering.cancel()
    await asyncio.wait([entering])
    assert entering.cancelled()
    assert not existing(pids_in(tmp_path / "pids"))


async def test_a_server_that_dies_of_the_new_handshake_gets_the_old_one(tmp_path):
    assert (await play([Call("add", {"a": 1}), echo], [puppet(tmp_path, "old")])).output == "2"


@pytest.mark.parametrize("habits", [["banner"], ["banner", "id_last"]])
async def test_m9_the_pipes_keep_draining_and_only_an_oversize_call_fails(tmp_path, habits):
    effects = {"flood": "read", "add": "read"}
    server = puppet(tmp_path, *habits, effects=effects, max_reply=6_000_000)
    calls = [Call("flood", {"size": size}) for size in (5_000_000, 7_000_000)]
    async with having(server, script=[[*calls, Call("add", {"a": 1})], "done"]) as runtime:
        large, oversize, small = (await runtime.run("test", "go")).calls
        assert (len(large.value), small.value) == (5_000_000, "2")
        assert (oversize.error.code, oversize.attempts) == ("reply_too_large", 1)
        sent = {"filler": "y" * 1_000_000}
        assert (await runtime.call(server.tool("request"), sent)).value["arguments"] == sent
        assert restarts(runtime) == 0


@pytest.mark.parametrize("how", ["exits", "ignores cancellation"])
async def test_m10_three_pending_calls_end_with_one_restart(tmp_path, how):
    server, other = puppet(tmp_path), puppet(tmp_path / "other", name="other", prefix="other_")
    async with having(server, other, script=[Call("hang"), echo]) as runtime:
        await runtime.call(other.tool("count"))
        await runtime.call(server.tool("surroundings"))
        tree = pids_in(tmp_path / "pids")
        tasks = [await runtime.submit("test", "go") for _ in range(3)]
        await until(lambda: len(pids_in(tmp_path / "calls")) == 4)
        if how == "exits":
            await runtime.call(server.tool("exit"))
        else:
            await tasks.pop().cancel()
        assert not existing(tree)
        for task in tasks:
            result = await task.result()
            assert (result.status, told(result)["code"]) == ("needs_review", "crashed")
            assert "any state that it held is lost" in told(result)["message"]
        assert (await runtime.call(server.tool("count"))).value == "1"
        assert (await runtime.call(other.tool("count"))).value == "2"
        assert (restarts(runtime), restarts(runtime, "other")) == (1, 0)


async def test_m10_calls_that_time_out_together_cost_one_restart(tmp_path):
    server = puppet(tmp_path, effects={"hang": "read"}, timeout=0.5, retries=0)
    shown = []

    def look(request):
        shown.extend(message.content for message in request.messages[-3:])
        assert not existing(pids_in(tmp_path / "starts")[:1])
        return Call("count")

    script = [[Call("hang", {"n": n}) for n in range(3)], look, "done"]
    async with having(server, script=script) as runtime:
        result = await runtime.run("test", "go")
        assert [call.status for call in result.calls] == [*["timed_out"] * 3, "completed"]
        assert any("state that it held is lost" in text for text in shown)  # they end in any order
        assert (restarts(runtime), result.residue) == (1, [])


async def test_m10_the_model_hears_once_of_a_loss_that_a_retry_got_past(tmp_path):
    server = puppet(tmp_path, effects={"hang_once": "read"}, timeout=0.5)
    shown = []

    def look(request):
        shown.append(request.messages[-1].content)
        return Call("count")

    result = await play([Call("hang_once"), look, echo], [server])
    assert shown[0].startswith("[The MCP server has had to restart, so any state")
    assert result.calls[0].value["name"] == "hang_once"
    assert result.output == "1"


@pytest.mark.usefixtures("time_to_confirm")
@pytest.mark.parametrize(("habits", "options"), [(["confirms"], {}), ([], {"trust_cancel": True})])
async def test_a_server_that_confirms_or_is_trusted_keeps_its_state(tmp_path, habits, options):
    server = puppet(tmp_path, *habits, **options)
    async with having(server) as runtime:
        await runtime.call(server.tool("count"))
        await cancel(*await pending(runtime, server.tool("hang"), tmp_path, 1))
        await until(lambda: pids_in(tmp_path / "cancels"))
        assert (await runtime.call(server.tool("count"))).value == "2"
        assert (len(pids_in(tmp_path / "cancels")), restarts(runtime)) == (1, 0)


@pytest.mark.usefixtures("time_to_confirm")
async def test_no_call_is_fed_to_a_server_that_a_cancellation_has_broken(tmp_path):
    server = puppet(tmp_path, "confirms", "fragile")
    async with having(server) as runtime:
        await cancel(*await pending(runtime, server.tool("hang"), tmp_path, 1))
        call = await runtime.call(server.tool("add"), {"a": 1})
        assert (call.value, call.attempts, restarts(runtime)) == ("2", 1, 1)


async def test_a_write_that_the_server_never_read_is_tried_again(tmp_path):
    server = puppet(tmp_path)
    async with having(server, script=[Call("add", {"a": 1}), "done"]) as runtime:
        [blocking] = await pending(runtime, server.tool("block"), tmp_path, 1)
        task = await runtime.submit("test", "go")
        await until(lambda: server.tool("add").runner._link.busy == 2)
        await asyncio.sleep(0)
        os.kill(pids_in(tmp_path / "starts")[0], signal.SIGKILL)
        [call] = (await task.result()).calls
        assert ((await blocking).outcome, call.value, call.attempts) == ("unknown", "2", 2)


@pytest.mark.parametrize("part", ["keeper", "mcp:puppet"])
async def test_a_crash_in_the_tree_replaces_the_server(tmp_path, part):
    server = puppet(tmp_path)
    async with having(server) as runtime:
        [call] = await pending(runtime, server.tool("hang"), tmp_path, 1)
        runtime.tree.kill_child(part)
        assert (await call).error.code == "crashed"
        assert not existing(pids_in(tmp_path / "starts")[:1])
        assert (await runtime.call(server.tool("count"))).value == "1"


async def test_a_server_that_is_down_is_withdrawn_and_later_restored(tmp_path, caplog):
    server = puppet(tmp_path, tools=["exit", "count"], health_every=0.02, retries=0)
    script = [lambda request: " ".join(spec.name for spec in request.tools) or "none"]
    async with having(server, script=script) as runtime:
        (tmp_path / "broken").touch()
        await runtime.call(server.tool("exit"))
        await until(lambda: caplog.text.count("is withdrawn") == 2 and restarts(runtime) > 4)
        assert (await runtime.run("test", "go")).output == "none"
        refused = await runtime.call(server.tool("count"))
        assert (refused.error.code, refused.outcome) == ("withdrawn", "none")
        assert not any(child.restarts for child in runtime.tree.children())
        (tmp_path / "broken").unlink()
        await until(lambda: caplog.text.count("is restored") == 2)
        assert (await runtime.run("test", "go")).output == "exit count"


async def test_an_idle_server_that_freezes_is_replaced(tmp_path, monkeypatch):
    monkeypatch.setattr(connection, "PROBE_LIMIT", 0.5)
    async with started(["done"], [puppet(tmp_path, tools=["add"], health_every=0.05)]):
        [frozen] = pids_in(tmp_path / "starts")
        os.kill(frozen, signal.SIGSTOP)
        await until(lambda: len(pids_in(tmp_path / "starts")) > 1)
        assert not existing([frozen])


async def test_a_server_on_the_newest_protocol_is_told_of_a_cancel(tmp_path):
    server, mark = MCPServer(command=SDK_SERVER, trust_cancel=True, name="sdk"), tmp_path / "mark"
    async with having(server) as runtime:
        call = asyncio.create_task(runtime.call(server.tool("hang"), {"path": str(mark)}))
        await until(mark.exists)
        await cancel(call)
        await until(lambda: mark.read_text() == "stopped")
        assert (await runtime.call(server.tool("text"), {"size": 2})).value == "xx"
        assert restarts(runtime, "sdk") == 0
