"""The agents that the daemon serves, and that workers run."""

import asyncio

from benchmarks.tasks import heeler_agent
from heeler import Agent, tool
from heeler.testing import Call, ScriptedModel


@tool(effect="read", concurrency=30)
async def look_up() -> int:
    await asyncio.sleep(0.1)
    return 1


@tool(effect="write", approval=True)
async def pay() -> int:
    return 1


usual = heeler_agent("read")
slow = usual.replace(model=ScriptedModel([Call("look_up", {}), "done"]), tools=[look_up])
asking = Agent("asking", model=ScriptedModel([Call("pay", {}), "done"]), tools=[pay])
keyed = heeler_agent("keyed")
thinking = heeler_agent("keyed", model_takes=0.2)
pondering = heeler_agent("keyed", model_takes=1.0)
