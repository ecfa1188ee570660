"""A bare StateGraph over plain dicts: no message classes and no validation.

In memory it has no checkpointer at all. Durable, it has `AsyncSqliteSaver` and the default
durability, which stores each step while the next one runs.
"""

import itertools
import operator
from contextlib import asynccontextmanager
from typing import Annotated, TypedDict

from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import END, START, StateGraph

STORED = "SELECT count(DISTINCT thread_id) FROM checkpoints"


class _State(TypedDict):
    messages: Annotated[list, operator.add]


@asynccontextmanager
async def checkpointing(path):
    """Gives the checkpointer, and an iterator of each task's config."""
    if not path:
        yield None, itertools.repeat(None)
        return
    async with AsyncSqliteSaver.from_conn_string(str(path)) as saver:
        await saver.setup()
        await saver.conn.execute("PRAGMA synchronous = FULL")
        yield saver, ({"configurable": {"thread_id": str(n)}} for n in itertools.count())


@asynccontextmanager
async def runner(path, script):
    noop = script.noop

    async def model(state):
        n = await script.reply(len(_results(state)))
        reply = {"call": {"n": n}} if n else {"content": "done"}
        return {"messages": [{"role": "assistant", **reply}]}

    async def tools(state):
        value = await noop(**state["messages"][-1]["call"])
        return {"messages": [{"role": "tool", "content": value}]}

    async def route(state):
        return "tools" if "call" in state["messages"][-1] else END

    async def run_task(prompt="go"):
        messages = [{"role": "user", "content": prompt}]
        state = await graph.ainvoke({"messages": messages}, next(configs))
        return state["messages"][-1]["content"], _results(state)

    builder = StateGraph(_State).add_node(model).add_node(tools)
    builder.add_edge(START, "model").add_conditional_edges("model", route)
    async with checkpointing(path) as (saver, configs):
        graph = builder.add_edge("tools", "model").compile(checkpointer=saver)
        yield run_task


def _results(state):
    return [message["content"] for message in state["messages"] if message["role"] == "tool"]
