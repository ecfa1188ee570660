"""200 tasks call a database that is down. Its breaker opens, then lets them back by degrees."""

import asyncio
from types import SimpleNamespace

from heeler import Agent, Breaker, Runtime, tool
from heeler.testing import Call, ScriptedModel

database = SimpleNamespace(up=False, busy=0, loads=[])


@tool(effect="read", kind="internal", concurrency=20, breaker=Breaker(open_for=2))
async def query() -> str:
    """Look up the customer."""
    database.busy += 1
    database.loads.append(database.busy)
    await asyncio.sleep(0.02)
    database.busy -= 1
    if not database.up:
        raise ConnectionRefusedError
    return "a customer"


async def main():
    agent = Agent("clerk", model=ScriptedModel([Call("query"), "Done."]), tools=[query])
    async with Runtime([agent], store=":memory:") as runtime:
        for database.up in (False, True):
            await asyncio.sleep(2 if database.up else 0)
            database.loads.clear()
            results = await asyncio.gather(*(runtime.run(agent, "Who?") for _ in range(200)))
            answered = sum(result.calls[0].status == "completed" for result in results)
            print(
                "Up:" if database.up else "Down:",
                answered,
                "answered,",
                len(database.loads),
                "requests",
            )
    print("Requests at once, as traffic returned:", *database.loads[:14], "...")


asyncio.run(main())
