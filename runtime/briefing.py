"""Makes agents ready to run: their models connected, their tools found and started."""

import asyncio
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack

from heeler.actors import wording
from heeler.actors.agent import Agent, ToolSource
from heeler.actors.breaker import Breaker, Circuit
from heeler.actors.brief import Brief
from heeler.actors.budget import Pace
from heeler.actors.model_calls import Line
from heeler.actors.output import Output
from heeler.actors.secrets import SHORTEST, Secrets
from heeler.actors.text import clean
from heeler.actors.tool import BaseTool
from heeler.actors.toolbox import Toolbox
from heeler.logins import login_in, passwords_in

SHORTEST_KEY = 16
"""Local servers take placeholders such as "not-needed", which are no secret."""


def with_children(agents: Iterable[Agent]) -> dict[str, Agent]:
    found: dict[str, Agent] = {}
    for agent in agents:
        for each in (agent, *with_children(it.agent for it in agent.children).values()):
            if found.setdefault(each.name, each) is not each:
                raise ValueError(f"Two agents are named {each.name!r}.")
    return found


def check_secrets(given: Iterable[str]) -> tuple[str, ...]:
    secrets = () if isinstance(given, str) else tuple(given)
    if isinstance(given, str) or not all(isinstance(secret, str) for secret in secrets):
        raise TypeError("secrets must be a list of strings.")
    if any(len(secret.strip()) < SHORTEST for secret in secrets):
        raise ValueError(f"A secret of fewer than {SHORTEST} characters cannot be hidden.")
    return tuple(clean(secret.strip()) for secret in secrets)


def known_secrets(
    given: Sequence[str], agents: Iterable[Agent], store: str | os.PathLike[str]
) -> Secrets | None:
    holders = (holder for agent in agents for holder in (*agent.models, *agent.tools))
    keys = [key for holder in holders for key in getattr(holder, "secrets", ())]
    keys += passwords_in(os.fspath(store))
    if login := login_in(os.fspath(store)):
        given = [*given, f"{login}@"]  # however short it is, the URL must not give it away
    found = [*given, *(key for key in keys if len(key) >= SHORTEST_KEY)]
    return Secrets(found) if found else None


async def brief_all(
    agents: Collection[Agent], toolbox: Toolbox, stack: AsyncExitStack
) -> dict[str, Brief]:
    lines = {}
    for key, model in {id(it): it for agent in agents for it in agent.models}.items():
        respond = await stack.enter_async_context(model.connect())
        name, provider = clean(str(model.name)), clean(str(getattr(model, "provider", "")))
        lines[key] = Line(name, respond, Pace(), Circuit(Breaker()), provider)
    found: dict[BaseTool | ToolSource, Sequence[BaseTool]] = {}
    for item in dict.fromkeys(item for agent in agents for item in agent.tools):
        if isinstance(item, ToolSource):
            found[item] = await stack.enter_async_context(item.connect(toolbox.root))
        else:
            found[item] = [item]
    whole = [it.replace(tools=[tool for item in it.tools for tool in found[item]]) for it in agents]
    children = {child.agent.name for agent in whole for child in agent.children}
    for agent in whole:
        if agent.name in children:
            _refuse_approvals(agent)
    toolbox.add(tool for agent in whole for tool in agent.own_tools)
    return {
        agent.name: await _brief(agent, tuple(lines[id(it)] for it in agent.models), toolbox)
        for agent in whole
    }


def outline(agent: Agent) -> Brief:
    """All that it takes to submit its tasks and read their answers. It starts nothing."""
    names = tuple(tool.name for tool in agent.own_tools)
    return Brief("", names, (), {}, (), (), _output_of(agent), False)


def circuits_of(briefs: Mapping[str, Brief], toolbox: Toolbox) -> Iterator[tuple[str, Circuit]]:
    """A name alone would not do: two agents' tools or models of one name may be different."""
    of_agents = set()
    for agent, brief in briefs.items():
        for place, line in enumerate(brief.models):
            yield f"{agent} model {place} {line.name}"[-500:], line.circuit
        for own in brief.stations.values():
            for station in filter(None, (own.find(each.name) for each in own.tool.chain)):
                of_agents.add(station)
                yield f"{agent} tool {station.tool.name}"[-500:], station.circuit
    for station in toolbox.stations:
        if station not in of_agents:
            yield f"{station.tool.origin} call {station.tool.name}"[-500:], station.circuit


def _output_of(agent: Agent) -> Output | None:
    return None if agent.output in (None, str) else Output(agent.output)


def _refuse_approvals(child: Agent) -> None:
    for each in (it for tool in child.own_tools for it in tool.chain if it.approval):
        raise ValueError(
            f"Agent {child.name!r} is a tool of another, whose deadline would run on while a "
            f"person decides on {each.name!r}. Give that tool to the parent, or use "
            "as_tool(approval=True)."
        )


async def _brief(agent: Agent, models: tuple[Line, ...], toolbox: Toolbox) -> Brief:
    tools, secrets = agent.own_tools, toolbox.facilities.secrets
    stations = await asyncio.gather(*map(toolbox.station, tools))
    output = _output_of(agent)
    instructions = clean(secrets.hide(agent.instructions) if secrets else agent.instructions)
    return Brief(
        wording.system_prompt(
            instructions, has_tools=bool(tools), schema=output.schema if output else None
        ),
        tuple(tool.name for tool in tools),
        tuple(tool.spec() for tool in tools),
        {each.tool.name: each for each in stations},
        tuple(each for each in stations if "health" in each.companions),
        models,
        output,
        any(tool.allow for tool in tools),
    )
