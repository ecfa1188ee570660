"""Starts a runtime's parts in order, and arranges for them to stop in reverse."""

import asyncio
from collections.abc import Collection, Sequence
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING

from heeler.actors import wording
from heeler.actors.agent import Agent, ToolSource
from heeler.actors.breaker import Breaker, Circuit
from heeler.actors.budget import Pace
from heeler.actors.job import Facilities
from heeler.actors.journal import Journal
from heeler.actors.lease import Lease
from heeler.actors.locks import Locks
from heeler.actors.model_calls import Line
from heeler.actors.planner import Brief
from heeler.actors.steward import Household
from heeler.actors.store import SharedStore
from heeler.actors.text import clean
from heeler.actors.tool import BaseTool
from heeler.actors.toolbox import Toolbox
from heeler.recovery import Recovery
from heeler.roster import Roster
from heeler.stores import open_store
from heeler.supervisors.static import Supervisor
from heeler.tree import Tree

if TYPE_CHECKING:
    from heeler.runtime import Runtime


async def assemble(plan: "Runtime", stack: AsyncExitStack) -> tuple[Tree, Roster, dict[str, Brief]]:
    store = await open_store(plan.store)
    stack.push_async_callback(store.aclose)
    journal = Journal(store)
    lease = Lease(store, journal, plan.lease) if isinstance(store, SharedStore) else None
    if lease is not None:
        stack.push_async_callback(lease.give_up)
    stack.push_async_callback(journal.close)
    locks = Locks(store, journal.owner)
    stack.push_async_callback(locks.close)

    lines = {}
    for key, model in {id(agent.model): agent.model for agent in plan.agents.values()}.items():
        lines[key] = Line(
            await stack.enter_async_context(model.connect()), Pace(), Circuit(Breaker())
        )

    roster = Roster(journal, plan.max_tasks)
    tree = Tree(journal, roster.jobs, plan.max_tasks)
    stack.push_async_callback(tree.close_http)
    await stack.enter_async_context(tree.root)
    stack.push_async_callback(tree.prepare_to_stop)
    roster.tree, toolbox = tree.root.address, tree.toolbox
    roster.facilities = toolbox.facilities = Facilities(
        deps=plan.deps,
        timers=tree.root.timers,
        now=journal.now,
        locks=locks,
        http=tree.http,
        lease=lease,
        start_actor=tree.start_actor,
        tree_stands=tree.stands,
        blame=tree.blame,
        on_release=roster.forget,
        trial=asyncio.Lock(),
    )

    agents = await _with_all_tools(plan.agents.values(), tree.root, stack)
    toolbox.add(tool for agent in agents for tool in agent.own_tools)
    briefs = {agent.name: await _brief(agent, lines[id(agent.model)], toolbox) for agent in agents}
    stack.push_async_callback(roster.leave, plan.drain)
    recovery = roster.recovery = Recovery(roster, briefs, toolbox.by_name)
    if lease is not None:
        await lease.renew()
    if lease is not None or plan.retain is not None:
        household = Household(
            journal,
            roster.jobs,
            locks,
            lease,
            recovery.adopt_orphans,
            plan.retain,
            lambda: [*briefs, *toolbox.by_name],
        )
        await tree.add_steward(household)
    if lease is not None:  # now, so that on entry the runtime is running all that was left
        await lease.dismiss_the_gone()
        await recovery.adopt_orphans(lease.store)
    return tree, roster, briefs


async def _with_all_tools(
    agents: Collection[Agent], root: Supervisor, stack: AsyncExitStack
) -> list[Agent]:
    """Copies in which each source of tools has given way to its tools."""
    found: dict[BaseTool | ToolSource, Sequence[BaseTool]] = {}
    for item in dict.fromkeys(item for agent in agents for item in agent.tools):
        found[item] = (
            await stack.enter_async_context(item.connect(root))
            if isinstance(item, ToolSource)
            else [item]
        )
    return [it.replace(tools=[tool for item in it.tools for tool in found[item]]) for it in agents]


async def _brief(agent: Agent, model: Line, toolbox: Toolbox) -> Brief:
    tools = agent.own_tools
    stations = await asyncio.gather(*map(toolbox.station, tools))
    return Brief(
        wording.system_prompt(clean(agent.instructions), has_tools=bool(agent.tools)),
        tuple(tool.name for tool in tools),
        tuple(tool.spec() for tool in tools),
        {each.tool.name: each for each in stations},
        tuple(each for each in stations if "health" in each.companions),
        model,
    )
