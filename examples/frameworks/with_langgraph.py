"""A LangGraph agent whose tool hangs, and is killed with its child. Needs `langgraph`."""

import asyncio

from hung_tool import convert, report
from langchain_core.language_models import FakeMessagesListChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langsmith import tracing_context

from heeler import Runtime

model = FakeMessagesListChatModel(
    responses=[
        AIMessage("", tool_calls=[{"name": "convert", "args": {"path": "a.pdf"}, "id": "1"}]),
        AIMessage("I could not read it."),
    ]
)


async def think(state: MessagesState):
    if isinstance(last := state["messages"][-1], ToolMessage):
        report(last.content)
    return {"messages": [await model.ainvoke(state["messages"])]}


async def main():
    async with Runtime(store=":memory:") as runtime:
        graph = StateGraph(MessagesState)
        graph.add_node("think", think)
        graph.add_node("tools", ToolNode([runtime.wrap(convert)]))
        graph.add_edge(START, "think")
        graph.add_conditional_edges("think", tools_condition)
        graph.add_edge("tools", "think")
        state = await graph.compile().ainvoke({"messages": ["What does a.pdf say?"]})
    print(state["messages"][-1].content)


with tracing_context(enabled=False):
    asyncio.run(main())
