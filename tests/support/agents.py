"""Short ways to run one scripted task."""

import json
from contextlib import asynccontextmanager

from heeler import Agent, Limits, Runtime
from heeler.testing import Call, ScriptedModel


def echo(request):
    """A turn that answers with what the model was last told."""
    return request.messages[-1].content


def told(result):
    """The error that a model which ends with `echo` was shown."""
    shown = json.loads(result.output)
    assert shown["success"] is False
    return shown["error"]


def everything(request):
    """A turn that answers with the whole conversation."""
    return "\n".join(message.content for message in request.messages)


def in_turn(*turns):
    """A model that gives these replies in order, whatever the conversation holds."""
    left = list(turns)
    return lambda request: turn(request) if callable(turn := left.pop(0)) else turn


def codes(result):
    return [call.error and call.error.code for call in result.calls]


def scripted(script, tools=(), **limits):
    return Agent("test", model=ScriptedModel(script), tools=tools, limits=Limits(**limits))


async def run_agent(agent, prompt="go", *, store=":memory:", **options):
    async with Runtime([agent], store=store) as runtime:
        return await runtime.run(agent, prompt, **options)


@asynccontextmanager
async def started(script, tools=(), *, deps=None, **limits):
    agent = scripted(script, tools, **limits)
    async with Runtime([agent], store=":memory:", deps=deps, drain=0) as runtime:
        yield runtime, await runtime.submit(agent, "go")


async def play(script, tools=(), **options):
    async with started(script, tools, **options) as (_, task):
        return await task.result()


async def call_once(tool, args=None, **options):
    """The result of a task that makes one call, and answers with what it was told."""
    return await play([Call(tool.name, args), echo], [tool], **options)


async def events_of(task):
    events = [event async for event in task.events()]
    assert [event.seq for event in events] == list(range(1, len(events) + 1))
    return events


def kinds(events):
    return [event.kind for event in events]
