"""An agent edits a site with a shell, and looks at it through a dev server.

The server lives across calls. It and the folder are gone when the task ends, however it ends.
The folder is no sandbox: a real model's commands could do all that you can.
"""

import asyncio
import re
import sys
from contextlib import closing
from http.client import HTTPConnection

from heeler import Agent, Context, Limits, Runtime, tool
from heeler.testing import Call, ScriptedModel

SERVER = (sys.executable, "-um", "http.server", "--bind", "127.0.0.1", "0")  # on any free port


@tool(effect="workspace")
async def shell(ctx: Context, command: str) -> dict:
    """Run a shell command in the project's folder."""
    ran = await ctx.exec(["sh", "-c", command], cwd=ctx.tmp)
    return {"exit_code": ran.exit_code, "output": ran.stdout + ran.stderr}


@tool(effect="workspace")
def preview(ctx: Context, path: str = "/") -> dict:
    """Get a page from the dev server, which is started if it is not running."""
    server = ctx.service("site", SERVER, cwd=ctx.tmp, ready="Serving HTTP")
    port = int(re.search(r"port (\d+)", server.logs())[1])
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", path)
        return {"page": connection.getresponse().read().decode(), "server": server.pid}


script = [
    Call("shell", {"command": "printf '<h1>Helo</h1>' > index.html; pwd"}),
    Call("preview"),
    Call("shell", {"command": "sed -i.old s/Helo/Hello/ index.html"}),
    Call("preview"),
    "The page says Hello.",
]
agent = Agent(
    "coder", model=ScriptedModel(script), tools=[shell, preview], limits=Limits(deadline=60)
)


async def main():
    async with Runtime([agent], store=":memory:") as runtime:
        result = await runtime.run(agent, "Make a page that says Hello.")
        for call in result.calls:
            print(call.tool, call.value)
        print(result.status, result.output)


if __name__ == "__main__":
    asyncio.run(main())
