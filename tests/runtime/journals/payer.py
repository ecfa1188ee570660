"""The agent of the format-2 journals. Run with a store, it writes one, and dies in a payment."""

import asyncio
import os
import socket
import sys

from heeler import Agent, Context, Limits, Runtime, tool
from heeler.testing import Call, ScriptedModel

FOR_EVER = Limits(deadline=1e9, approval=1e9)


def payer(bank):
    @tool(effect="keyed", approval=lambda _, args: args["euros"] > 500)
    async def pay(ctx: Context, euros: int) -> str:
        return bank(ctx.key, euros)

    def model(request):
        if (last := request.messages[-1]).role == "user":
            return Call("pay", {"euros": int(last.content)})
        return " ".join(it.content for it in request.messages if it.role == "user")

    return Agent("payer", model=ScriptedModel(model), tools=[pay], limits=FOR_EVER)


async def write(path):
    socket.gethostname = lambda: "host"
    agent = payer(lambda _, euros: os._exit(0) if euros == 13 else "paid")
    async with Runtime([agent], store=path) as runtime:
        await runtime.run(agent, "5", session="chat", key="ended")
        waiting = await runtime.submit(agent, "900", key="waiting")
        await anext(it async for it in waiting.events() if it.kind == "approval_asked")
        await runtime.run(agent, "13", key="cut off")


if __name__ == "__main__":
    asyncio.run(write(sys.argv[1]))
