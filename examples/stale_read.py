"""Stock reads 10, then sells out. The task starts again, and the model sees only the 0."""

import asyncio

from heeler import Agent, Restart, Runtime, tool
from heeler.testing import Call, ScriptedModel

shelf = {"kettles": 10}


@tool(effect="read")
async def stock() -> int:
    """Kettles in stock."""
    units, shelf["kettles"] = shelf["kettles"], 0  # somebody else buys them all
    return units


@tool(effect="write")
async def reserve(expected: int) -> str:
    """Reserve a kettle, if the stock is as expected."""
    if expected != shelf["kettles"]:
        raise Restart("The stock has changed.")
    return "reserved"


def model(request):
    seen = [message.content for message in request.messages if message.role == "tool"]
    print("The model sees:", seen)
    if not seen:
        return Call("stock")
    return "Sold out." if seen == ["0"] else Call("reserve", {"expected": seen[0]})


async def main():
    agent = Agent("shop", model=ScriptedModel(model), tools=[stock, reserve])
    async with Runtime([agent], store=":memory:") as runtime:
        print((await runtime.run(agent, "Reserve a kettle.")).output)


asyncio.run(main())
