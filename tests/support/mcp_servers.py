"""Starts MCP servers, and runtimes that have them."""

import os
import shutil
import socket
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from heeler import MCPServer, Runtime
from tests.support.agents import scripted
from tests.support.waiting import until

HERE = Path(__file__).parent
SDK_SERVER = [sys.executable, str(HERE / "mcp_sdk_server.py")]


def puppet(folder, *habits, **options):
    folder.mkdir(exist_ok=True)
    command = [sys.executable, "-S", HERE / "mcp_puppet.py", folder, *habits]
    return MCPServer(command=command, **{"name": "puppet", **options})


def everything():
    """The command for the protocol's own test server."""
    script = HERE.parents[1] / ".venv-node/node_modules/.bin/mcp-server-everything"
    if not (shutil.which("node") and script.exists()):
        why = "server-everything is not installed: it needs Node.js and npm, then `make dev`."
        (pytest.fail if os.environ.get("CI") else pytest.skip)(why)
    return ["node", "--require", str(HERE / "loopback_only.cjs"), str(script)]


def having(*servers, script=("done",)):
    return Runtime([scripted(script, servers)], store=":memory:", drain=0)


def restarts(runtime, name="puppet"):
    [connection] = runtime.tree.subtree(f"mcp:{name}").children()
    return connection.restarts


@asynccontextmanager
async def listening(command, port):
    def accepts():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    env = {"PATH": os.environ["PATH"], "PORT": str(port)}
    with subprocess.Popen(command, env=env, **quiet) as process:
        try:
            await until(accepts)
            yield process
        finally:
            process.kill()
