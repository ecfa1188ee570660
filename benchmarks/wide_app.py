"""The agent of a `Shape`. A daemon or command finds the shape in its environment, as `agent`."""

import json
import os
import sys

from benchmarks import process_work
from benchmarks.shapes import Shape
from heeler import Agent, Limits, command, tool
from heeler.testing import Call, ScriptedModel

VARIABLE = "BENCHMARK_SHAPE"


async def page(n: int, size: int) -> str:
    """Give a page of text."""
    return process_work.page(n, size)


def _tool_of(kind):
    match kind:
        case "loop":
            return tool(effect="read")(page)
        case "process":
            return tool(effect="read")(process_work.page)
        case "command":
            return command("page", ["printf", "%0*d", "{size}", "{n}"], effect="read")
        case "MCP":
            from heeler import MCPServer

            server = [sys.executable, "-m", "benchmarks.mcp_calls"]
            return MCPServer(command=server, tools=["page"], effects={"page": "read"})


def agent_of(shape):
    as_given = str if shape.kind == "command" else int
    calls = [{"n": as_given(n), "size": as_given(shape.size)} for n in range(shape.steps)]
    model = ScriptedModel([*(Call("page", it) for it in calls), "done"])
    unused = [tool(effect="read", name=f"page_{n}")(page) for n in range(1, shape.tools)]
    limits = Limits(max_steps=max(Limits.max_steps, shape.steps + 2))
    return Agent("bench", model=model, tools=[_tool_of(shape.kind), *unused], limits=limits)


if VARIABLE in os.environ:
    agent = agent_of(Shape(*json.loads(os.environ[VARIABLE])))
