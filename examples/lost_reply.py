"""An order is placed, but its reply times out. The model asks again in other words."""

import asyncio

from heeler import Agent, CallRecord, Context, Retry, Runtime, tool
from heeler.testing import Call, ScriptedModel

orders: dict[str, str] = {}


async def order(ctx: Context, item: str) -> str:
    """Place an order."""
    orders[ctx.key] = item
    await asyncio.sleep(60)  # the reply never comes
    return f"ordered {item}"


async def look_up(ctx: Context, call: CallRecord) -> str:
    if call.key not in orders:
        raise Retry  # it has not happened
    return f"ordered {orders[call.key]}"


def stubborn(request):
    last = request.messages[-1]
    if last.role == "tool" and '"success":false' not in last.content:
        return "It is ordered."
    wordings = ["a kettle", "one kettle", "1 x kettle"][len(request.messages) // 2 :]
    return Call("order", {"item": wordings[0]}) if wordings else "I cannot tell."


async def main():
    for options in ({}, {"check": look_up}):
        orders.clear()
        tools = [tool(effect="write", timeout=0.2, **options)(order)]
        agent = Agent("shop", model=ScriptedModel(stubborn), tools=tools)
        async with Runtime([agent], store=":memory:") as runtime:
            result = await runtime.run(agent, "Order a kettle.")
        print("With a check:" if options else "Without a check:", result.status)
        print("  calls:", *(call.status for call in result.calls))
        print("  orders placed:", len(orders))


asyncio.run(main())
