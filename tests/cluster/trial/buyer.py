"""What the trial's workers run. A task places one keyed and one plain write at the shop."""

import json
import os
import urllib.request

from heeler import Agent, Context, Runtime, tool
from heeler.testing import Call, ScriptedModel
from tests.crashes.host import find, pack, post, refund

TIMEOUT = 5
"""Less than the default lease, so a worker that wakes up finds its calls overdue."""
SETTLE = 2


def post_blocking(ctx, place, headers):
    body = json.dumps({"task": ctx.task_id, "reference": ctx.key}).encode()
    request = urllib.request.Request(f"{os.environ['SHOP']}/{place}", body, headers)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        return json.load(response)


@tool(effect="keyed", timeout=TIMEOUT, undo=refund)
async def order(ctx: Context) -> str:
    return await post(ctx, "orders")


@tool(effect="keyed", timeout=TIMEOUT, undo=refund)
def parcel(ctx: Context) -> str:
    return post_blocking(ctx, "parcels", {"Idempotency-Key": ctx.key})


@tool(effect="write", timeout=TIMEOUT, check=find, settle=SETTLE)
async def invoice(ctx: Context) -> str:
    return await post(ctx, "invoices")


@tool(effect="write", timeout=TIMEOUT, check=find, settle=SETTLE, undo=refund)
def letter(ctx: Context) -> str:
    return post_blocking(ctx, "letters", {})


def prompt_for(number):
    """One task in five is to fail, and one in seven leaves a process behind."""
    keyed, write = ("order", "parcel")[number % 2], ("invoice", "letter")[number // 2 % 2]
    return f"{'' if number % 7 else 'pack '}{keyed} {write} {'complete' if number % 5 else 'fail'}"


def model(request):
    """Asks again for whatever it has not seen succeed."""
    prompt, *rest = request.messages
    *names, fate = prompt.content.split()
    results = [message.content for message in rest if message.role == "tool"]
    for name in names:
        if name == "pack" and not results:
            return Call("pack", {"pids": os.path.abspath("../pids")})
        if name != "pack" and not any(result.endswith(f"{name}s ok") for result in results):
            return Call(name)
    return "done" if fate == "complete" else Call("nothing")


agent = Agent("buyer", model=ScriptedModel(model), tools=[pack, order, parcel, invoice, letter])
runtime = Runtime([agent], deps=os.getenv("SHOP"), lease=float(os.getenv("LEASE", "0")) or None)
