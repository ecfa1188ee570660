"""Heeler, with its journal in SQLite."""

from contextlib import asynccontextmanager

from benchmarks.faults.job import ANSWER, TASK, TOOL
from heeler import Agent, Context, Limits, Runtime, tool
from heeler.testing import Call, ScriptedModel

GIVES_UP = ()


@asynccontextmanager
async def runner(job):
    async def in_async_def(ctx: Context, item: str) -> str:
        return await job.call(item, ctx.key, ctx.exec)

    def in_def(ctx: Context, item: str) -> str:
        return job.call(item, ctx.key)

    def model(request):
        item = job.next_item([it.content for it in request.messages if it.role == "tool"])
        return Call(TOOL, {"item": item}) if item else ANSWER

    work = tool(
        name=TOOL,
        effect=job.effect,
        timeout=job.limit,
        retries=job.tries - 1,
        # These are the defaults, but a closure has to state its isolation.
        isolation=job.isolation or ("loop" if job.is_async else "process"),
    )(in_async_def if job.is_async else in_def)
    limits = Limits(deadline=job.deadline) if job.deadline else Limits()
    agent = Agent("faults", model=ScriptedModel(model), tools=[work], limits=limits)

    async def run():
        result = await runtime.run(agent, TASK, key=TASK)
        return "answered" if result.status == "completed" else f"`{result.status}`"

    async with Runtime([agent], store=job.world.folder / "journal.db") as runtime:
        yield run
