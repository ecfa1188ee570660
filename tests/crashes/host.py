"""The program that is killed: it orders from the shop for as long as it lives."""

import asyncio
import itertools
import os
import sys

from heeler import Agent, Context, Retry, Runtime, tool
from heeler.testing import Call, ScriptedModel
from tests.support import faulty

AT_ONCE = 8


@tool(effect="read")
def pack(pids: str) -> None:
    faulty.note_pid(pids)
    faulty.start_daemon(pids)


async def post(ctx, place):
    body = {"task": ctx.task_id, "reference": ctx.key}
    return await (await ctx.http.post(f"{ctx.deps}/{place}", json=body, proxy=None)).json()


async def refund(ctx, call):
    await post(ctx, f"refunds/{call.key}")


async def find(ctx, call):
    response = await ctx.http.get(f"{ctx.deps}/find/{call.key}", proxy=None)
    if response.status == 404:
        raise Retry
    return await response.json()


@tool(effect="keyed", timeout=1, undo=refund)
async def order(ctx: Context) -> str:
    return await post(ctx, "orders")


@tool(effect="write", timeout=1, check=find, settle=0.5)
async def invoice(ctx: Context) -> str:
    return await post(ctx, "invoices")


def model(request):
    """Asks again for whatever it has not seen succeed. One task in four then fails."""
    prompt, *rest = request.messages
    results = [message.content for message in rest if message.role == "tool"]
    if not results and prompt.content.endswith("0"):
        return Call("pack", {"pids": os.path.abspath("pids")})
    for name in ("order", "invoice"):
        if not any(result.endswith(f"{name}s ok") for result in results):
            return Call(name)
    return "done" if int(prompt.content.split()[-1]) % 4 else [Call("nothing")]


async def main(shop, life):
    agent = Agent("buyer", model=ScriptedModel(model), tools=[pack, order, invoice])
    numbers = itertools.count()

    async def keep_ordering():
        for number in numbers:
            task = await runtime.submit(agent, f"{life} {number}")
            os.write(1, f"{task.id}\n".encode())
            await task.result()

    async with Runtime([agent], store="journal.db", deps=shop) as runtime:
        os.write(1, b"ready\n")
        await asyncio.gather(*(keep_ordering() for _ in range(0 if life == "last" else AT_ONCE)))
        await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
