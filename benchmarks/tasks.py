"""Tasks a second. A task is four scripted model calls and three calls of a tool that does nothing.

Every side runs on asyncio's own loop. Durable means SQLite in WAL mode with synchronous=FULL.
A run warms up for 0.5 s and counts for 3 s. It checks the answer and results of every task, and
then that every durable one is in the file. Each module of `peers` says how that peer is set up.
"""

import asyncio
import tempfile
from functools import partial
from pathlib import Path

from benchmarks import peers
from benchmarks.harness import rate
from benchmarks.usual import COMPLETED, EXPECTED, Script, check_stored


def heeler_agent(effect, model_takes=0):
    from heeler import Agent, Context, tool
    from heeler.testing import Call, ScriptedModel

    async def read(n: int) -> int:
        return n

    async def keyed(ctx: Context, n: int) -> int:
        return ctx.key and n

    async def slowly(answer, _request):
        return await asyncio.sleep(model_takes, answer)

    noop = tool(effect=effect, name="noop")(read if effect == "read" else keyed)
    script = [*(Call("noop", {"n": n}) for n in (1, 2, 3)), "done"]
    if model_takes:
        script = [partial(slowly, answer) for answer in script]
    return Agent("bench", model=ScriptedModel(script), tools=[noop])


async def heeler(durable, at_once, effect):
    from heeler import Runtime

    agent = heeler_agent(effect)

    async def run_task():
        result = await runtime.run(agent, "go")
        return result.output, [call.value for call in result.calls]

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "journal.db")
        async with Runtime([agent], store=path if durable else ":memory:") as runtime:
            per_second, count = await rate(run_task, EXPECTED, at_once)
        if durable:
            check_stored(path, COMPLETED, count)
    return per_second


async def peer(name, durable, at_once):
    side = peers.load(name)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "store.db")
        async with side.runner(path if durable else None, Script()) as run_task:
            per_second, count = await rate(run_task, EXPECTED, at_once)
        if durable:
            check_stored(path, side.STORED, count)
    return per_second
