"""Two children of a first try would write after the second has succeeded. Neither can."""

import asyncio

from heeler import Agent, Context, Runtime, ScopeClosed, detached, tool
from heeler.testing import Call, ScriptedModel


async def write_late(name: str, ctx: Context) -> None:
    try:
        await asyncio.sleep(2)
        ctx.state["price"] = "old"
    except asyncio.CancelledError:
        print(f"The {name} child is cancelled with its try.")
    except ScopeClosed:
        print(f"The {name} child is refused.")


@tool(effect="read", timeout=0.2)
async def quote(ctx: Context) -> str:
    """Get today's price."""
    if "tried" not in ctx.state:
        ctx.state["tried"] = True
        plain = asyncio.create_task(write_late("plain", ctx))
        with detached():
            escaped = asyncio.create_task(write_late("detached", ctx))
        await asyncio.wait([plain, escaped])
    return ctx.state.setdefault("price", "new")


async def main():
    model = ScriptedModel([Call("quote"), lambda _: asyncio.sleep(2, Call("quote")), "Done."])
    agent = Agent("shop", model=model, tools=[quote])
    async with Runtime([agent], store=":memory:") as runtime:
        result = await runtime.run(agent, "What does it cost?")
    print("The price is still:", result.calls[-1].value)


asyncio.run(main())
