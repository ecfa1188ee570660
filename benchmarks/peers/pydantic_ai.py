"""A Pydantic AI agent with a `FunctionModel`.

It has no store of its own. Durable, it runs in a DBOS workflow with `DBOSDurability`. That stores
less than DBOS alone does here: each model call is a step, and the tool's calls are not.
"""

from contextlib import asynccontextmanager

from pydantic_ai import Agent, ModelResponse, RequestUsage, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import FunctionModel

from benchmarks.peers import dbos

STORED = dbos.STORED


@asynccontextmanager
async def runner(path, script):
    async def model(messages, _info):
        n = await script.reply(len(_results(messages)))
        part = ToolCallPart("noop", {"n": n}, f"call_{n}") if n else TextPart("done")
        # Without a usage, it would spend time on estimating one.
        return ModelResponse([part], usage=RequestUsage(input_tokens=1, output_tokens=1))

    async def run_task():
        result = await agent.run("go")
        return result.output, _results(result.all_messages())

    options = {"name": "bench", "tools": [script.noop]}
    if not path:
        agent = Agent(FunctionModel(model), **options)
        yield run_task
        return

    from pydantic_ai.durable_exec.dbos import DBOSDurability

    agent = Agent(FunctionModel(model), capabilities=[DBOSDurability()], **options)
    workflow = dbos.DBOS.workflow()(run_task)
    with dbos.on_sqlite(path):
        yield workflow


def _results(messages):
    return [it.content for each in messages for it in each.parts if isinstance(it, ToolReturnPart)]
