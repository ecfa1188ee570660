"""What the samples take for granted: a shop, two of its tools, and an agent."""

from heeler import Agent, Context, tool
from heeler.testing import Call, ScriptedModel


class Shop:
    """The `deps` of every sample. It notes what is done to it."""

    def __init__(self):
        self.orders, self.done = {}, []

    async def order(self, sku, units=1, *, key):
        self.orders[key] = sku
        return "ordered"

    async def find_order(self, reference):
        return _Order if reference in self.orders else None

    async def refund(self, *what, key):
        self.done.append(("refund", *what))
        return "refunded"

    async def debit(self, *what, fence):
        self.done.append(("debit", *what))

    async def for_tenant(self, tenant):
        return self

    def is_staff(self, user):
        return user == "ann"

    def predict(self, text):
        return "shopping"


class _Order:
    id = "ordered"


@tool(effect="read")
async def stock(sku: str) -> int:
    """Units in stock."""
    return 10


@tool(effect="keyed")
async def order(ctx: Context, sku: str) -> str:
    """Place an order."""
    return await ctx.deps.order(sku, key=ctx.key)


def asking_for(name, **args):
    """A model that makes one call, and answers with its result."""
    return ScriptedModel([Call(name, args), lambda request: request.messages[-1].content])


def stand_ins():
    model = ScriptedModel(lambda _: "Done.")
    agent = Agent("shop", model=model, tools=[stock, order])
    return {"shop": Shop(), "stock": stock, "order": order, "model": model, "agent": agent}


CONFIG = """
[models.script]
provider = "scripted"
turns = ["Done."]

[agents.shop]
model = "script"

[agents.support]
model = "script"
tools = ["search"]

[tools.search]
command = ["true"]
effect = "read"
description = "Search."

[env.production]
retain = "30d"
"""
"""A config file, with the agents and tools that samples name."""
