"""Tools and agents whose every piece of content is marked."""

from contextlib import asynccontextmanager

from heeler import Reject, Runtime, tool
from heeler.testing import Call
from tests.support.agents import scripted
from tests.support.waiting import forever

PRIVATE = "PRIVATE"
SECRET = "hunter2-hunter2"


@tool(effect="read")
async def look(text: str = "") -> str:
    return f"{PRIVATE} result"


@tool(effect="read")
async def refuse() -> str:
    raise Reject(f"{PRIVATE} error\n\x1b[2J")


@tool(effect="read", timeout=2, retries=1)
async def hang() -> str:
    await forever()


@tool(effect="write", approval=True)
async def pay(note: str = "") -> str:
    return "paid"


@tool(effect="write")
async def lose() -> str:
    raise ConnectionResetError(PRIVATE)


def talkative():
    calls = [Call("look", {"text": f"{PRIVATE} {SECRET}"}), Call("refuse"), Call(f"{PRIVATE}_tool")]
    return scripted([calls, f"{PRIVATE} answer {SECRET}"], [look, refuse])


@asynccontextmanager
async def observed(observer, *agents, store=":memory:", **options):
    async with Runtime(agents, store=store, observers=[observer], drain=0, **options) as runtime:
        yield runtime


async def run_observed(observer, agent, **options):
    async with observed(observer, agent, secrets=[SECRET]) as runtime:
        return await runtime.run(agent, f"{PRIVATE} prompt", user=f"{PRIVATE} user", **options)
