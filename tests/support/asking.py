"""Ways to put a question to a model's client: by itself, or through a runtime."""

import pytest

from heeler import Agent, Limits, Runtime, tool
from heeler.models import Message, ModelError, Request, ToolSpec
from tests.support.model_server import WIRES

every_wire = pytest.mark.parametrize("wire", WIRES.values(), ids=WIRES)
DOUBLE = ToolSpec("double", "Double a number.", {"type": "object", "properties": {}})
GO = Message("user", "go")


@tool(effect="read")
async def double(n: int) -> int:
    """Double a number."""
    return 2 * n


async def run(model, /, history=(), **limits):
    agent = Agent("a", model=model, instructions="Hi.", tools=[double], limits=Limits(**limits))
    async with Runtime([agent], store=":memory:") as runtime:
        return await runtime.run(agent, "go", history=history)


async def ask(model, said="go", *, instructions="", tools=(), on_text=len):
    """`said` is the user's text, or a list of messages."""
    messages = (Message("user", said),) if isinstance(said, str) else tuple(said)
    async with model.connect() as respond:
        return await respond(Request(instructions, messages, tools, True, on_text))


async def failure(model, **options):
    with pytest.raises(ModelError) as caught:
        await ask(model, **options)
    return caught.value


def answered(message):
    """The message, and a result for each of its calls."""
    return [message, *(Message("tool", "2", (), call.id) for call in message.tool_calls)]
