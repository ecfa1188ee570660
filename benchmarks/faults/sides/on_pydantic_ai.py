"""Pydantic AI. It runs on its DBOS integration where a task has to resume or to reuse a key."""

from contextlib import asynccontextmanager
from functools import partial

from pydantic_ai import Agent, ModelResponse, RunContext, TextPart, Tool, ToolCallPart
from pydantic_ai.capabilities import LocalWorkspace
from pydantic_ai.exceptions import RunTimedOut, UnexpectedModelBehavior
from pydantic_ai.models.function import FunctionModel

from benchmarks.faults.job import ANSWER, TASK, TOOL

GIVES_UP = (UnexpectedModelBehavior, RunTimedOut)


def runner(job):
    return _on_dbos(job) if job.durable or job.effect == "keyed" else _by_itself(job)


@asynccontextmanager
async def _by_itself(job):
    async def in_async_def(ctx: RunContext, item: str) -> str:
        return await job.call(item, None, partial(ctx.workspace.run, timeout=job.limit))

    def in_def(item: str) -> str:
        return job.call(item)

    work = Tool(
        in_async_def if job.is_async else in_def,
        name=TOOL,
        timeout=job.limit,
        max_retries=0 if job.effect == "write" else job.tries - 1,
    )
    agent = Agent(_model(job), tools=[work], capabilities=[LocalWorkspace(job.world.folder)])

    async def run():
        await agent.run(TASK, timeout=job.deadline)
        return "answered"

    yield run


def _on_dbos(job):
    from pydantic_ai.durable_exec.dbos import DBOSDurability

    from benchmarks.faults.sides.on_dbos import launched, tool_step

    work = Tool(tool_step(job), name=TOOL)
    agent = Agent(_model(job), name="faults", tools=[work], capabilities=[DBOSDurability()])
    return launched(job, partial(agent.run, TASK))


def _model(job):
    async def model(messages, _info):
        parts = (part for message in messages for part in message.parts)
        results = [it.content for it in parts if it.part_kind in ("tool-return", "retry-prompt")]
        item = job.next_item(results)
        return ModelResponse([ToolCallPart(TOOL, {"item": item}) if item else TextPart(ANSWER)])

    return FunctionModel(model)
