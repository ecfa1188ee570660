"""The second part of `heeler demo`: an order whose reply is lost, and a model that insists."""

import asyncio

from aiohttp import web
from rich.console import Console
from rich.text import Text

from heeler.actors.agent import Agent
from heeler.actors.context import Context
from heeler.actors.function_tool import tool
from heeler.cli.render import Timeline, residue_lines
from heeler.runtime import Runtime
from heeler.testing import Call, ScriptedModel, Turn

_INTRODUCTION = """
Next, a shop on this machine takes an order and never replies. The model then asks for the
same thing in other words.
"""
_SCRIPT: list[Turn] = [
    Call("order", {"item": "a kettle"}),
    Call("order", {"item": "1 x kettle, please"}),
    "I cannot tell whether the order went through.",
]


@tool(effect="write", timeout=1)
async def order(ctx: Context, item: str) -> str:
    """Place an order."""
    response = await ctx.http.post(ctx.deps, data=item, proxy=None)
    return str(await response.text())


async def show_order(console: Console) -> bool:
    """Returns whether all went as it should."""
    console.print(_INTRODUCTION)
    taken: list[str] = []

    async def take_order(request: web.BaseRequest) -> web.StreamResponse:
        taken.append(await request.text())
        return await asyncio.Future()

    shop = web.ServerRunner(web.Server(take_order, handler_cancellation=True))
    await shop.setup()
    try:
        await web.TCPSite(shop, "127.0.0.1", 0).start()
        url = f"http://127.0.0.1:{shop.addresses[0][1]}"
        agent = Agent("buyer", model=ScriptedModel(_SCRIPT), tools=[order])
        timeline = Timeline(console)
        async with Runtime([agent], store=":memory:", deps=url) as runtime:
            task = await runtime.submit(agent, "Order a kettle.")
            async for event in task.events():
                timeline.show(event)
            result = await task.result()
    finally:
        await shop.cleanup()

    count = (f"{len(taken)} order", "green" if len(taken) == 1 else "red")
    console.print(Text.assemble((f"{'check':>16} ", "bold"), "the shop has ", count, "\n"))
    console.print(*residue_lines(result.residue), sep="\n")
    return len(taken) == 1 and result.status == "needs_review"
