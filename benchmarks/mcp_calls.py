"""Microseconds for one call of a stdio MCP server, one at a time.

Both sides start this file as the server. Heeler's call goes through `runtime.call` on the memory
store, as a "write", which is what an MCP tool is by default.
"""

import sys

from benchmarks import process_work
from benchmarks.harness import rate

_SERVER = [sys.executable, "-m", "benchmarks.mcp_calls"]
_ARGUMENTS = {"a": 1, "b": 2}


async def heeler():
    from heeler import Agent, MCPServer, Runtime
    from heeler.testing import ScriptedModel

    async def call():
        return (await runtime.call(add, _ARGUMENTS)).value

    server = MCPServer(command=_SERVER)
    agent = Agent("bench", model=ScriptedModel(["done"]), tools=[server])
    async with Runtime([agent], store=":memory:") as runtime:
        add = server.tool("add")
        per_second, _ = await rate(call, 3, at_once=1)
    return 1e6 / per_second


async def sdk():
    """Like Heeler, it does not check results against the tool's output schema."""
    from mcp import Client, StdioServerParameters

    async def call():
        return (await client.call_tool("add", _ARGUMENTS)).structured_content["result"]

    server = StdioServerParameters(command=_SERVER[0], args=_SERVER[1:])
    async with Client(server, validate_tool_results=False) as client:
        await client.list_tools()
        per_second, _ = await rate(call, 3, at_once=1)
    return 1e6 / per_second


def serve():
    from mcp.server import MCPServer

    server = MCPServer("bench", log_level="ERROR")

    @server.tool()
    async def add(a: int, b: int) -> int:
        return a + b

    @server.tool(structured_output=False)
    async def page(n: int, size: int) -> str:
        return process_work.page(n, size)

    server.run()


if __name__ == "__main__":
    serve()
