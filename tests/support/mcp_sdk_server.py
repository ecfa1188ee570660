"""An MCP server on the official SDK: over HTTP at the port given, or else over stdio."""

import asyncio
import signal
import sys
from pathlib import Path

from mcp.server import MCPServer

server = MCPServer("sdk", log_level="CRITICAL")


@server.tool()
async def text(size: int) -> str:
    return "x" * size


@server.tool()
async def hang(path: str) -> str:
    Path(path).write_text("started")
    try:
        await asyncio.sleep(30)
    finally:
        Path(path).write_text("stopped")
    return "late"


signal.alarm(60)  # should a test leave it behind
if sys.argv[1:]:
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
else:
    server.run()
