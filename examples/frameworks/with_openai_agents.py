"""An OpenAI Agents agent whose tool hangs, and is killed with its child. Needs `openai-agents`."""

import asyncio

from agents import Agent, Runner, function_tool, set_tracing_disabled
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from hung_tool import convert, report

from heeler import Runtime

set_tracing_disabled(True)


def answer(call):
    report(call.input[-1]["output"])
    return [assistant_message("I could not read it.")]


model = ScriptedModel(
    [[function_call("convert", {"path": "a.pdf"}, call_id="1")], ModelStep.respond(answer)]
)


async def main():
    async with Runtime(store=":memory:") as runtime:
        agent = Agent("reader", model=model, tools=[function_tool(runtime.wrap(convert))])
        result = await Runner.run(agent, "What does a.pdf say?")
    print(result.final_output)


asyncio.run(main())
