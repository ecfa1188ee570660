"""A Pydantic AI agent whose tool hangs, and is killed with its child. Needs `pydantic-ai-slim`."""

import asyncio
import os

from hung_tool import convert, report
from pydantic_ai import Agent, ModelResponse, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import FunctionModel

from heeler import Runtime

os.environ.update(PYDANTIC_AI_NO_VERSION_CHECK="1", PYDANTIC_AI_NO_BANNER="1")


def script(messages, info):
    if isinstance(last := messages[-1].parts[-1], ToolReturnPart):
        report(last.content)
        return ModelResponse([TextPart("I could not read it.")])
    return ModelResponse([ToolCallPart("convert", {"path": "a.pdf"})])


async def main():
    async with Runtime(store=":memory:") as runtime:
        agent = Agent(FunctionModel(script), tools=[runtime.wrap(convert)])
        result = await agent.run("What does a.pdf say?")
    print(result.output)


asyncio.run(main())
