"""The providers' SDKs are the nearest thing to a spec, for our requests and the test server."""

import collections.abc
import json
import types
import typing

import anthropic
import openai
import pytest
import typing_extensions
from anthropic.types import RawMessageStreamEvent
from anthropic.types.message_create_params import MessageCreateParamsStreaming
from openai.types.chat import ChatCompletionChunk
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses import ResponseStreamEvent
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming
from pydantic import TypeAdapter

from heeler.models import Message, ToolCall
from tests.support import wire_anthropic, wire_chat, wire_responses
from tests.support.asking import GO, answered, every_wire, run
from tests.support.model_server import KEY
from tests.support.wire import Thought

ONE = ("double", {"n": 1})
PARAMS = {
    wire_chat: CompletionCreateParamsStreaming,
    wire_responses: ResponseCreateParamsStreaming,
    wire_anthropic: MessageCreateParamsStreaming,
}
EVENTS = {
    wire_chat: ChatCompletionChunk,
    wire_responses: ResponseStreamEvent,
    wire_anthropic: RawMessageStreamEvent,
}
OPTIONS = {
    wire_chat: {"temperature": 0.5, "top_p": 0.5, "seed": 1, "stop": ["END"]},
    wire_responses: {"temperature": 0.5, "top_p": 0.5, "reasoning": {"effort": "low"}},
    wire_anthropic: {"thinking": {"type": "adaptive"}, "stop": ["END"]},
}


def fits(value, hint):
    """Stricter than pydantic, which lets unknown fields pass and checks an Iterable lazily."""
    origin, inner = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return any(fits(value, choice) for choice in inner)
    if origin in (typing.Required, typing.Annotated):
        return fits(value, inner[0])
    if origin is typing.Literal:
        return value in inner
    if typing_extensions.is_typeddict(hint):
        fields = typing.get_type_hints(hint, include_extras=True)
        required = {name for name, it in fields.items() if typing.get_origin(it) is typing.Required}
        return (
            isinstance(value, dict)
            and required <= value.keys() <= fields.keys()
            and all(fits(it, fields[name]) for name, it in value.items())
        )
    if origin in (dict, collections.abc.Mapping):
        return isinstance(value, dict) and all(fits(it, inner[1]) for it in value.values())
    if origin is not None:
        return isinstance(value, list) and all(fits(it, inner[0]) for it in value)
    return isinstance(value, hint)


@every_wire
async def test_our_requests_have_the_types_that_the_sdk_declares(server, wire):
    # The Chat field for reasoning is not OpenAI's.
    thoughts = [] if wire is wire_chat else [Thought("Hm."), Thought("", redacted=True)]
    turns = wire.reply(*thoughts, "So.", ONE, ONE), wire.reply("And.", ONE), wire.reply("ok")
    history = [GO, *answered(Message("assistant", "", (ToolCall("a:0", "a.b", "{"),))), GO]
    model = server.model(*turns, wire=wire, max_tokens=99, **OPTIONS[wire])
    await run(model, history, max_steps=3)
    assert [fits(body, PARAMS[wire]) for body in server.requests] == [True] * 3
    server.requests[-1][wire.CONVERSATION][-1]["unknown"] = 1
    assert not fits(server.requests[-1], PARAMS[wire])


@every_wire
def test_the_test_servers_events_have_the_types_that_the_sdk_declares(wire):
    parts, body = (Thought("Hm."), Thought("", True), "So.", ONE), {"model": "m", "messages": []}
    pieces = [*wire.reply(*parts), *wire.reply(*parts, stop=wire.LENGTH)]
    stream = b"".join(piece(body) if callable(piece) else piece for piece in pieces)
    events = [json.loads(line[6:]) for line in stream.splitlines() if line.startswith(b"data: {")]
    validate = TypeAdapter(EVENTS[wire]).validate_python
    assert len([validate(it) for it in events if it.get("type") != "ping"]) > 20


@pytest.fixture
async def openai_sdk(server):
    async with openai.AsyncOpenAI(base_url=server.url, api_key=KEY, max_retries=0) as sdk:
        yield sdk


async def test_openais_sdk_reads_the_test_servers_chat(server, openai_sdk):
    server.replies.append(wire_chat.reply("So it is.", ONE))
    asked = [{"role": "user", "content": "go"}]
    async with openai_sdk.chat.completions.stream(model="tiny", messages=asked) as stream:
        said = (await stream.get_final_completion()).choices[0].message
    assert (said.content, said.tool_calls[0].function.arguments) == ("So it is.", '{"n": 1}')


async def test_openais_sdk_reads_the_test_servers_responses(server, openai_sdk):
    server.replies.append(wire_responses.reply(Thought("Hm."), "So it is.", ONE))
    asked = [{"role": "user", "content": "go"}]
    async with openai_sdk.responses.stream(model="tiny", input=asked) as stream:
        said = await stream.get_final_response()
    assert (said.output_text, said.output[2].arguments) == ("So it is.", '{"n": 1}')


async def test_anthropics_sdk_reads_the_test_server_and_its_thinking_is_taken_back(server):
    server.replies += [wire_anthropic.reply(Thought("Hm."), "So.", ONE), wire_anthropic.reply("ok")]
    url = server.url.removesuffix("/v1")
    async with anthropic.AsyncAnthropic(base_url=url, api_key=KEY, max_retries=0) as sdk:

        async def ask(*turns):
            async with sdk.messages.stream(model="tiny", max_tokens=9, messages=turns) as stream:
                return await stream.get_final_message()

        first = {"role": "user", "content": [{"type": "text", "text": "go"}]}
        said = await ask(first)
        result = {"type": "tool_result", "tool_use_id": said.content[2].id, "content": "2"}
        last = await ask(first, said.to_param(), {"role": "user", "content": [result]})
    assert (said.content[2].input, last.content[0].text) == ({"n": 1}, "ok")
