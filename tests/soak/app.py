"""What the daemon serves. Each prompt is a script, which `scripts` reads."""

import asyncio
import gc
import os
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Literal

from heeler import Agent, Context, Limits, Restart, command, tool
from heeler.actors.errors import ModelError
from heeler.models import OpenAIChat
from heeler.testing import Call, ScriptedModel
from tests.soak import book, in_workers, scripts
from tests.soak.in_workers import FAULTY
from tests.support.faulty import LINGER
from tests.support.mcp_servers import puppet
from tests.support.waiting import forever

OUTSIDE = os.environ["SOAK_OUTSIDE"]
_HANGS = {"effect": "read", "timeout": 0.3, **FAULTY}
_SETTLED = {"check": book.find, "undo": book.take_back, "settle": 0, "timeout": 0.5}

Reply = Literal["arrives", "breaks", "hangs"]


@tool(effect="read", cache_for=1)
async def look_up(number: int = 0) -> int:
    return number


@tool(effect="read", timeout=60)
async def dawdle(seconds: float) -> None:
    await asyncio.sleep(seconds)


@tool(effect="workspace")
async def use_everything(ctx: Context) -> str:
    async with ctx.lock(f"lock of {ctx.task_id}"):
        ctx.state["uses"] = ctx.state.get("uses", 0) + 1
    ctx.progress("half way")
    ctx.defer((ctx.tmp / "notes").open("w").close)
    await ctx.service("idler", ["sleep", str(LINGER)])
    return (await ctx.exec(["echo", "done"])).stdout


@tool(**_HANGS)
async def fetch(ctx: Context, path: str) -> str:
    return await (await ctx.http.get(f"{OUTSIDE}/{path}")).text()


@tool(**_HANGS)
async def hang_on_loop() -> None:
    await forever()


@tool(**_HANGS)
async def leave_strays() -> None:
    asyncio.create_task(forever())
    await asyncio.create_subprocess_exec("sleep", str(LINGER), stdout=asyncio.subprocess.PIPE)


@tool(**_HANGS)
async def ignore_the_cancel() -> None:
    try:
        await forever()
    except asyncio.CancelledError:
        await asyncio.sleep(0.5)


@tool(**_HANGS, isolation="thread")
def hang_in_thread() -> None:
    time.sleep(1)


@tool(effect="read")
async def go_stale(ctx: Context) -> str:
    if ctx.version == 1:
        raise Restart("The stock has changed.")
    return "fresh"


@tool(effect="keyed", breaker=None, **_SETTLED)
async def order(ctx: Context, reply: Reply = "arrives") -> str:
    return await _take_effect(ctx.key, book.KEYED, reply)


@tool(effect="write", breaker=None, **_SETTLED)
async def pay(ctx: Context, reply: Reply = "arrives") -> str:
    return await _take_effect(ctx.key, "pay", reply)


@tool(effect="write", breaker=None)
async def pay_unchecked(ctx: Context) -> str:
    return await _take_effect(ctx.key, "pay", "breaks")


@tool(effect="write", approval=True, **_SETTLED)
async def refund(ctx: Context) -> str:
    return await _take_effect(ctx.key, "refund", "arrives")


async def _take_effect(key, what, reply):
    is_first = not book.has(key)
    book.enter(key, what)
    if is_first and reply == "breaks":
        raise ConnectionResetError
    return await forever() if is_first and reply == "hangs" else "done"


@tool(effect="read", timeout=60)
async def census() -> dict:
    """The daemon's objects, by type. The collector does not know of strings and most messages."""
    gc.collect()
    found = Counter(type(it).__qualname__ for it in gc.get_objects())
    return {**found, "untracked": sys.getallocatedblocks() - found.total()}


def _shell(name, script, **options):
    return command(name, ["sh", "-c", script], **{"effect": "read", **FAULTY, **options})


async def _play(request):
    turn = scripts.next_turn([(it.role, it.content) for it in request.messages])
    if turn == scripts.DOWN:
        raise ModelError("server_error", "The model is down.", retryable=True)
    if turn == scripts.SILENT:
        await forever()
    return turn if isinstance(turn, str) else Call(*turn)


_MODEL = ScriptedModel(_play, stream=True)
_LIMITS = Limits(deadline=20, model_retries=0, max_steps=6)
_MCP_EFFECTS = dict.fromkeys(("count", "hang", "exit"), "read")
_MCP = {"effects": _MCP_EFFECTS, "prefix": "mcp_", "timeout": 0.5, **FAULTY}
_COMMON = [look_up, dawdle, order, pay]

helper = Agent("helper", model=_MODEL, tools=[*_COMMON, hang_on_loop], limits=_LIMITS)
scripted = Agent(
    "scripted",
    model=_MODEL,
    limits=_LIMITS,
    tools=[
        *(*_COMMON, use_everything, fetch, go_stale, pay_unchecked, refund, census),
        *(hang_on_loop, leave_strays, ignore_the_cancel, hang_in_thread, *in_workers.TOOLS),
        _shell("echo", "echo done"),
        _shell("hang_in_command", f"trap '' TERM; setsid sleep {LINGER} & wait", timeout=0.3),
        _shell("flood_from_command", "yes | head -c 5000000"),
        puppet(Path("puppet").absolute(), tools=list(_MCP_EFFECTS), **_MCP),
        helper.as_tool(),
    ],
)
over_http = Agent(
    "over_http",
    model=OpenAIChat("tiny", base_url=f"{OUTSIDE}/v1", api_key="not-needed"),
    tools=_COMMON,
    limits=_LIMITS,
)
