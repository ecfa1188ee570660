"""A tool keeps timing out, and the model keeps changing the arguments."""

import asyncio

from heeler import Agent, Runtime, tool
from heeler.testing import Call, ScriptedModel

executions = []


@tool(effect="read", timeout=0.1)
async def search(words: str) -> str:
    """Search the archive."""
    executions.append(words)
    await asyncio.sleep(60)
    return "found"


def model(request):
    if not request.may_call_tools:
        return "The archive is down, so I cannot say."
    return Call("search", {"words": "report" + " please" * len(request.messages)})


async def main():
    agent = Agent("clerk", model=ScriptedModel(model), tools=[search])
    async with Runtime([agent], store=":memory:") as runtime:
        result = await runtime.run(agent, "Find the report.")
    print(f"{len(result.calls)} calls, {len(executions)} executions. {result.output}")


asyncio.run(main())
