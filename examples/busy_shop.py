"""A shop on a bad day, for the dashboard to show. The model is scripted; the faults are real.

export HEELER_TOKEN=$(openssl rand -hex 16)
heeler serve examples/busy_shop.py:app --port 8000 &
python examples/busy_shop_traffic.py http://127.0.0.1:8000
"""

import asyncio
import random
import time

from heeler import Agent, CallRecord, Context, Limits, Retry, Runtime, tool
from heeler.testing import Call, ScriptedModel

payments: dict[str, str] = {}


async def work(seconds: float) -> None:
    await asyncio.sleep(seconds * random.uniform(0.8, 1.2))


@tool(effect="read", timeout=1)
async def stock(sku: str) -> int:
    """Units in stock."""
    await work(0.4)
    return 12


@tool(effect="read", timeout=1)
async def shipping(ctx: Context, sku: str) -> int:
    """The price of delivery, in cents. The carrier turns away every first request."""
    await work(0.35)
    if "asked" not in ctx.state:
        ctx.state["asked"] = True
        raise Retry("The carrier is busy.", after=0.8)
    return 4900


@tool(effect="read", timeout=1, retries=0)
async def reviews(sku: str) -> list[str]:
    """What buyers say. The service is down, so its breaker opens."""
    await work(0.1)
    raise ConnectionRefusedError


@tool(effect="read", health=lambda: False, health_every=1)
async def points() -> int:
    """The customer's loyalty points. It fails its health check, and is withdrawn."""
    return 0


async def release(ctx: Context, call: CallRecord) -> None:
    await work(0.3)


@tool(effect="keyed", timeout=1, undo=release)
async def reserve(sku: str) -> str:
    """Put one aside."""
    await work(0.4)
    return f"{sku} is reserved."


async def find_payment(ctx: Context, call: CallRecord) -> str:
    await work(0.35)
    if call.key not in payments:
        raise Retry
    return payments[call.key]


async def pay_back(ctx: Context, call: CallRecord) -> None:
    await work(0.4)
    payments.pop(call.key, None)


@tool(effect="write", timeout=1.2, check=find_payment, undo=pay_back)
async def charge(ctx: Context, cents: int) -> str:
    """Charge the customer's card. The payment goes through, and its reply is lost."""
    payments[ctx.key] = f"payment {len(payments) + 1}"
    await asyncio.sleep(10)
    return payments[ctx.key]


@tool(effect="read")
def courier(day: str) -> str:
    """Find a courier. It hangs in a worker process, which is killed."""
    time.sleep(10)
    return "too late"


@tool(effect="write", timeout=1)
async def email(to: str) -> None:
    """Send a receipt. It times out and has no check, so a person has to find out."""
    await asyncio.sleep(10)


@tool(effect="keyed", approval=True)
async def refund(order: str, cents: int) -> str:
    """Refund an order."""
    await work(0.4)
    return f"Refunded {order}."


@tool(effect="workspace")
async def drill(executor: str) -> None:
    """Kill a tool's executor, for its supervisor to restart."""
    app.tree.subtree("executors").kill_child(executor)


DESK = {"sku": "DESK-7"}
SCRIPTS = {  # by the first word of the prompt
    "Order": [
        [Call("stock", DESK), Call("shipping", DESK), Call("reviews", DESK)],
        [Call("reserve", DESK), Call("charge", {"cents": 64900})],
        Call("courier", {"day": "Friday"}),
    ],
    "Is": [Call("stock", DESK), "Yes, there are twelve."],
    "What": [Call("reviews", DESK), "I cannot read the reviews just now."],
    "Email": [Call("email", {"to": "buyer@example.com"}), "It may not have been sent."],
    "Refund": [Call("refund", {"order": "A-1042", "cents": 18900}), "That is dealt with."],
    "Return": [Call("refund", {"order": "A-0977", "cents": 7450}), "That is dealt with."],
    "Restart": [Call("drill", {"executor": "stock"}), "It has been restarted."],
}


async def script(request):
    await work(0.5)
    turns = SCRIPTS.get(request.messages[0].content.partition(" ")[0], [])
    turn = sum(message.role == "assistant" for message in request.messages)
    return turns[turn] if turn < len(turns) else f"Begin with one of: {', '.join(SCRIPTS)}."


shop = Agent(
    "shop",
    model=ScriptedModel(script),
    tools=[stock, shipping, reviews, points, reserve, charge, courier, email, refund, drill],
    limits=Limits(deadline=8, reserve=1.4, model=1.5),
)
app = Runtime([shop])
