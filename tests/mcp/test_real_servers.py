"""Published servers, as users would run them."""

import asyncio
import signal
import subprocess
import sys

from heeler import MCPServer
from heeler.testing import Call
from tests.support.agents import echo, play
from tests.support.mcp_servers import everything, having, listening, restarts
from tests.support.postgres import free_port

SLOW = "trigger-long-running-operation"


async def test_time_and_git_serve_one_agent(tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    (tmp_path / "notes.txt").write_text("hello")
    time = MCPServer(command=[sys.executable, "-m", "mcp_server_time"], trusted=True)
    git = MCPServer(command=[sys.executable, "-m", "mcp_server_git"], trusted=True)
    repo = {"repo_path": str(tmp_path)}
    script = [
        Call("get_current_time", {"timezone": "Asia/Tokyo"}),
        Call("get_current_time", {"timezone": "Nowhere/Land"}),
        Call("git_add", {**repo, "files": ["notes.txt"]}),
        Call("git_status", repo),
        echo,
    ]
    result = await play(script, [time, git])
    tokyo, nowhere, added, _ = result.calls
    assert "+09:00" in str(tokyo.value)
    assert (nowhere.status, nowhere.attempts, added.outcome) == ("failed", 1, "done")
    assert result.status == "completed"
    assert "new file:   notes.txt" in result.output


async def try_everything(runtime, server):
    async def value(name, **arguments):
        return (await runtime.call(server.tool(name), arguments)).value

    assert await value("echo", message="hi") == "Echo: hi"
    assert "[image, image/png" in await value("get-tiny-image")
    assert "temperature" in await value("get-structured-content", location="Chicago")
    slow = await runtime.call(server.tool(SLOW), {"duration": 5, "steps": 5})
    assert slow.status == "timed_out"
    assert "3" in await value("get-sum", a=1, b=2)


async def test_everything_over_stdio():
    options = {SLOW: {"timeout": 0.5, "retries": 0}}
    server = MCPServer(command=[*everything(), "stdio"], options=options)
    async with having(server) as runtime:
        await try_everything(runtime, server)
        assert restarts(runtime, "node") == 1


async def test_everything_over_http():
    port, command = free_port(), [*everything(), "streamableHttp"]
    options = {SLOW: {"timeout": 0.5, "retries": 0}}
    server = MCPServer(url=f"http://127.0.0.1:{port}/mcp", options=options, name="web")
    async with listening(command, port) as process, having(server) as runtime:
        await try_everything(runtime, server)
        assert restarts(runtime, "web") == 0
        process.kill()
        process.wait()
        async with listening(command, port) as process:  # which knows nothing of the session
            call = await runtime.call(server.tool("echo"), {"message": "again"})
            assert (call.value, call.attempts) == ("Echo: again", 2)

            process.send_signal(signal.SIGSTOP)
            tasks = [runtime.call(server.tool(SLOW), {"duration": 1}) for _ in range(3)]
            for call in await asyncio.gather(*tasks):
                assert call.status == "timed_out"
