"""The client's CPU time for a task that talks to a Chat Completions server, 100 tasks at once.

A task is four model calls and three calls of a tool that does nothing. Heeler always streams. The
peers do not, and use the OpenAI SDK's aiohttp transport, since both are cheaper for them.
"""

import operator
import time
from contextlib import asynccontextmanager
from typing import Annotated, TypedDict

from benchmarks.chat_server import ANSWER, chat_server
from benchmarks.harness import rate

_AT_ONCE = 100
_KEY = "no-key-is-needed"


async def milliseconds(side):
    with chat_server() as url:
        async with SIDES[side](url) as run_task:
            await rate(run_task, ANSWER, _AT_ONCE, seconds=0)  # warm up
            began = time.process_time()  # all threads of this process, user and system
            _, count = await rate(run_task, ANSWER, _AT_ONCE)
            return (time.process_time() - began) * 1000 / count


async def noop(n: int) -> int:
    """Give back a number."""
    return n


@asynccontextmanager
async def _heeler(url):
    from heeler import Agent, Runtime, tool
    from heeler.models import OpenAIChat

    async def run_task():
        return (await runtime.run(agent, "go")).output

    model = OpenAIChat("bench", base_url=url, api_key=_KEY)
    agent = Agent("bench", model=model, tools=[tool(effect="read")(noop)])
    async with Runtime([agent], store=":memory:") as runtime:
        yield run_task


def _transport():
    from openai import DefaultAioHttpClient

    return DefaultAioHttpClient()


def _sdk(url):
    from openai import AsyncOpenAI

    return AsyncOpenAI(base_url=url, api_key=_KEY, http_client=_transport())


class _State(TypedDict):
    messages: Annotated[list, operator.add]


@asynccontextmanager
async def _langgraph(url):
    """A bare StateGraph with no checkpointer. It calls the tool itself, without a `ToolNode`."""
    from langchain_core.messages import HumanMessage, ToolMessage
    from langchain_openai import ChatOpenAI
    from langgraph.graph import END, START, StateGraph

    async def model(state):
        return {"messages": [await chat.ainvoke(state["messages"])]}

    async def tools(state):
        [call] = state["messages"][-1].tool_calls
        return {"messages": [ToolMessage(str(await noop(**call["args"])), tool_call_id=call["id"])]}

    async def route(state):
        return "tools" if state["messages"][-1].tool_calls else END

    async def run_task():
        return (await graph.ainvoke({"messages": [HumanMessage("go")]}))["messages"][-1].content

    builder = StateGraph(_State).add_node(model).add_node(tools)
    builder.add_edge(START, "model").add_conditional_edges("model", route)
    graph = builder.add_edge("tools", "model").compile()
    async with _transport() as http:
        chat = ChatOpenAI(model="bench", base_url=url, api_key=_KEY, http_async_client=http)
        chat = chat.bind_tools([noop])
        yield run_task


@asynccontextmanager
async def _pydantic_ai(url):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    async def run_task():
        return (await agent.run("go")).output

    async with _sdk(url) as client:
        model = OpenAIChatModel("bench", provider=OpenAIProvider(openai_client=client))
        agent = Agent(model, name="bench", tools=[noop])
        yield run_task


@asynccontextmanager
async def _openai_agents(url):
    from agents import Agent, OpenAIChatCompletionsModel, RunConfig, Runner, function_tool

    async def run_task():
        return (await Runner.run(agent, "go", run_config=config)).final_output

    config = RunConfig(tracing_disabled=True)
    async with _sdk(url) as client:
        model = OpenAIChatCompletionsModel("bench", client)
        agent = Agent("bench", model=model, tools=[function_tool(noop)])
        yield run_task


SIDES = {
    "Heeler": _heeler,
    "LangGraph": _langgraph,
    "Pydantic AI": _pydantic_ai,
    "OpenAI Agents": _openai_agents,
}
