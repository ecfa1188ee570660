"""LangGraph: a model node and a `ToolNode`, with a checkpointer in SQLite."""

import asyncio
import shlex
from contextlib import asynccontextmanager
from functools import partial

from langchain.agents.middleware.shell_tool import HostExecutionPolicy, ShellSession
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.errors import NodeTimeoutError
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, ToolRuntime, tools_condition
from langgraph.types import RetryPolicy

from benchmarks.faults.job import ANSWER, TASK, TOOL

GIVES_UP = (NodeTimeoutError, TimeoutError)


@asynccontextmanager
async def runner(job):
    @tool(TOOL, description=TOOL)
    async def work(item: str, runtime: ToolRuntime) -> str:
        key = f"{TASK}/{runtime.tool_call_id}"
        return await job.call_async(item, key, partial(asyncio.to_thread, _run_in_shell, job))

    async def model(state):
        results = [it.content for it in state["messages"] if it.type == "tool"]
        if item := job.next_item(results):
            call = {"name": TOOL, "args": {"item": item}, "id": f"call_{len(results)}"}
            return {"messages": [AIMessage("", tool_calls=[call])]}
        return {"messages": [AIMessage(ANSWER)]}

    retries = None if job.effect == "write" else RetryPolicy(max_attempts=job.tries)
    builder = StateGraph(MessagesState).add_node(model)
    builder.add_node("tools", ToolNode([work]), timeout=job.limit, retry_policy=retries)
    builder.add_edge(START, "model").add_conditional_edges("model", tools_condition)
    builder.add_edge("tools", "model")

    async def run():
        prompt = None if job.resuming else {"messages": [("user", TASK)]}
        async with asyncio.timeout(job.deadline):
            await graph.ainvoke(prompt, {"configurable": {"thread_id": TASK}}, durability="sync")
        return "answered"

    async with AsyncSqliteSaver.from_conn_string(str(job.world.folder / "graph.db")) as saver:
        await saver.setup()
        graph = builder.compile(checkpointer=saver)
        yield run


def _run_in_shell(job, argv):
    """As LangChain's `ShellToolMiddleware` runs a command."""
    # By default it waits 10 s for the shell to leave, which is longer than the children live.
    policy = HostExecutionPolicy(command_timeout=job.limit, termination_timeout=job.limit / 4)
    session = ShellSession(job.world.folder, policy, ("/bin/bash",), {"PATH": "/usr/bin:/bin"})
    session.start()
    try:
        if session.execute(shlex.join(argv), timeout=policy.command_timeout).timed_out:
            raise TimeoutError
    finally:
        session.stop(policy.termination_timeout)
