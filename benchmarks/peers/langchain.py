"""LangChain's `create_agent` with no middleware. It stores as LangGraph does."""

from contextlib import asynccontextmanager

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from benchmarks.peers import langgraph

STORED = langgraph.STORED


@asynccontextmanager
async def runner(path, script):
    class Scripted(BaseChatModel):
        _llm_type = property(lambda _: "scripted")
        _generate = None  # only the async form is used

        def bind_tools(self, tools, **_options):
            return self

        async def _agenerate(self, messages, *_more, **_options):
            message = AIMessage("done")
            if n := await script.reply(len(_results(messages))):
                call = {"name": "noop", "args": {"n": n}, "id": f"call_{n}"}
                message = AIMessage("", tool_calls=[call])
            return ChatResult(generations=[ChatGeneration(message=message)])

    async def run_task():
        state = await agent.ainvoke({"messages": [HumanMessage("go")]}, next(configs))
        return state["messages"][-1].content, _results(state["messages"])

    async with langgraph.checkpointing(path) as (saver, configs):
        agent = create_agent(Scripted(), [script.noop], checkpointer=saver)
        yield run_task


def _results(messages):
    return [int(message.content) for message in messages if message.type == "tool"]
