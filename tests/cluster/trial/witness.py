"""Tools whose first try hangs, and whose second says what is left of the first.

A prompt is the name of a tool, and the file in which its first try notes its processes.
"""

import asyncio
import os
import sys
from pathlib import Path

from heeler import Retry, Runtime, command, tool
from heeler.stores import postgres
from heeler.testing import Call
from tests.support import faulty
from tests.support.agents import echo, scripted
from tests.support.hosts import ROOT
from tests.support.waiting import pids_in, running

NOTHING_LEFT = "nothing is left"
_IN_A_COMMAND = """
import sys
from tests.support.faulty import hang_with_daemon
from tests.support.waiting import pids_in, running
first = pids_in(sys.argv[1])
print(running(first) or sys.argv[2]) if first else hang_with_daemon(sys.argv[1])
"""
_STUBBORN = 'trap "" TERM; echo $$ >> "$0"; sleep 15 & echo $! >> "$0"; wait'


def what_is_left(pids):
    return str(running(pids_in(pids)) or NOTHING_LEFT)


@tool(effect="keyed")
def in_process(pids: str) -> str:
    return what_is_left(pids) if pids_in(pids) else faulty.hang_with_daemon(pids)


@tool(effect="keyed")
async def in_subprocess(pids: str) -> str:
    if pids_in(pids):
        return what_is_left(pids)
    await (await asyncio.create_subprocess_exec("sh", "-c", _STUBBORN, pids)).wait()
    await asyncio.sleep(faulty.LINGER)
    return "the first try went on"


@tool(effect="keyed")
async def on_loop(pids: str) -> str:
    """It notes its host twice, to look like the others, and clears that when it stops."""
    if os.path.exists(pids):
        return what_is_left(pids)
    faulty.note_pid(pids), faulty.note_pid(pids)
    try:
        await asyncio.sleep(faulty.LINGER)
    finally:
        Path(pids).write_text("")
    return "the first try went on"


@tool(effect="keyed")
async def gate(pids: str) -> int:
    """Returns once there is a file beside that one, whose name ends in ".open"."""
    faulty.note_pid(pids)
    while not os.path.exists(f"{pids}.open"):
        await asyncio.sleep(0.02)
    return os.getpid()


@tool(effect="keyed", timeout=5)
async def hasty(pids: str) -> int:
    return await gate(pids)


@tool(effect="write", approval=True)
async def guarded(pids: str) -> int:
    return os.getpid()


async def look_for_payment(ctx, call):
    if not os.path.exists(f"{call.args['pids']}.paid"):
        raise Retry
    return "paid"


@tool(effect="write", check=look_for_payment, settle=0)
async def pay_late(pids: str) -> str:
    """It takes its next step as soon as its host runs after the gate has opened."""
    await gate(pids)
    faulty.note_pid(f"{pids}.paid")
    return "paid"


in_command = command(
    "in_command",
    [sys.executable, "-c", _IN_A_COMMAND, "{pids}", NOTHING_LEFT],
    effect="keyed",
    env={"PYTHONPATH": str(ROOT)},
)


def call_as_told(request):
    name, _, pids = request.messages[0].content.partition(" ")
    return Call(name, {"pids": pids} if pids else {})


def agent_in(folder):
    """With a folder, it has an MCP server, which keeps its notes there."""
    tools = [in_process, in_command, in_subprocess, on_loop, gate, hasty, guarded, pay_late]
    if folder:
        from tests.support.mcp_servers import puppet  # which is slow to import

        tools.append(puppet(Path(folder)))
    return scripted([call_as_told, echo], [*tools, tool(effect="read")(faulty.whoami)])


if "LEASE" in os.environ:  # in a daemon
    postgres.PATIENCE = float(os.getenv("PATIENCE", postgres.PATIENCE))
    runtime = Runtime([agent_in(os.getenv("MCP"))], lease=float(os.environ["LEASE"]), drain=0.5)
