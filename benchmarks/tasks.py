"""Tasks a second. A task is four scripted model calls and three calls of a tool that does nothing.

Both sides run on asyncio's own loop. Durable means SQLite in WAL mode with synchronous=FULL.
"""

import asyncio
import itertools
import operator
import sqlite3
import tempfile
from contextlib import AsyncExitStack, asynccontextmanager, closing
from functools import partial
from pathlib import Path
from typing import Annotated, TypedDict

from benchmarks.harness import rate

EXPECTED = ("done", [1, 2, 3])
COMPLETED = "SELECT count(*) FROM tasks WHERE status = 'completed'"
THREADS = "SELECT count(DISTINCT thread_id) FROM checkpoints"


def check_stored(path, query, expected):
    with closing(sqlite3.connect(path)) as database:
        [(stored,)] = database.execute(query)
        [(mode,)] = database.execute("PRAGMA journal_mode")
    if (stored, mode) != (expected, "wal"):
        raise AssertionError(f"{stored} of {expected} tasks are stored, in mode {mode}")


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


class _State(TypedDict):
    messages: Annotated[list, operator.add]


@asynccontextmanager
async def langgraph_runner(path):
    """A bare StateGraph over plain dicts: no message classes, no validation, and without a path no
    checkpointer at all. Gives a function that runs one task."""
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
    from langgraph.graph import END, START, StateGraph

    async def noop(n):
        return n

    async def model(state):
        turn = 1 + sum(message["role"] == "assistant" for message in state["messages"])
        reply = {"call": {"n": turn}} if turn <= 3 else {"content": "done"}
        return {"messages": [{"role": "assistant", **reply}]}

    async def tools(state):
        return {
            "messages": [{"role": "tool", "content": await noop(**state["messages"][-1]["call"])}]
        }

    async def route(state):
        return "tools" if "call" in state["messages"][-1] else END

    builder = StateGraph(_State).add_node(model).add_node(tools)
    builder.add_edge(START, "model").add_conditional_edges("model", route).add_edge(
        "tools", "model"
    )
    threads = itertools.count()

    async def run_task(prompt="go"):
        config = {"configurable": {"thread_id": str(next(threads))}} if path else None
        state = await graph.ainvoke({"messages": [{"role": "user", "content": prompt}]}, config)
        values = [message["content"] for message in state["messages"] if message["role"] == "tool"]
        return state["messages"][-1]["content"], values

    async with AsyncExitStack() as stack:
        saver = None
        if path:
            saver = await stack.enter_async_context(AsyncSqliteSaver.from_conn_string(str(path)))
            await saver.setup()
            await saver.conn.execute("PRAGMA synchronous = FULL")
        graph = builder.compile(checkpointer=saver)
        yield run_task


async def langgraph(durable, at_once):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "checkpoints.db")
        async with langgraph_runner(path if durable else None) as run_task:
            per_second, count = await rate(run_task, EXPECTED, at_once)
        if durable:
            check_stored(path, THREADS, count)
    return per_second
