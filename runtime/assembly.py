"""Starts a runtime's parts in order, and arranges for them to stop in reverse."""

import asyncio
import logging
from contextlib import AsyncExitStack
from functools import partial

from heeler.actors import turns
from heeler.actors.cache import Cache
from heeler.actors.facilities import Facilities
from heeler.actors.journal import Journal
from heeler.actors.lease import Lease
from heeler.actors.locks import Locks
from heeler.actors.steward import Household
from heeler.actors.store import SharedStore
from heeler.briefing import brief_all, circuits_of, known_secrets, outline
from heeler.family import Family
from heeler.recovery import Recovery
from heeler.roster import Roster
from heeler.stores import open_store
from heeler.tree import Tree, load_http
lazy from heeler.runtime import Runtime

logger = logging.getLogger("heeler")


async def assemble(plan: Runtime, stack: AsyncExitStack) -> tuple[Tree, Roster]:
    agents = plan._tuning.agents
    if secrets := known_secrets(plan.secrets, agents.values(), plan.store):
        logger.addFilter(secrets)
        stack.callback(logger.removeFilter, secrets)
    store = await open_store(plan.store)
    stack.push_async_callback(store.aclose)
    journal = Journal(store, secrets, plan.observers)
    slots = plan.slots
    lease = (
        Lease(store, journal, plan.lease, agents, slots) if isinstance(store, SharedStore) else None
    )
    if lease is not None:
        stack.push_async_callback(lease.give_up)
    stack.push_async_callback(journal.close)
    locks = Locks(store, journal.owner)
    stack.push_async_callback(locks.close)

    roster = Roster(journal, plan._tuning, slots)
    tree = Tree(journal, roster.jobs, lease.permit if lease else None)
    stack.push_async_callback(tree.close_http)
    await stack.enter_async_context(tree.root)
    stack.push_async_callback(tree.prepare_to_stop)
    roster.tree, toolbox = tree.root.address, tree.toolbox
    roster.facilities = toolbox.facilities = Facilities(
        deps=plan.deps,
        task_deps=plan.task_deps,
        store=store,
        jobs=roster.jobs,
        slots=roster.slots,
        family=Family(roster, agents),
        recent_turns=Cache(turns.MAX_KEPT),
        secrets=secrets,
        timers=tree.root.timers,
        now=journal.now,
        locks=locks,
        http=tree.http,
        load_http=load_http,
        lease=lease,
        start_actor=tree.start_actor,
        tree_stands=tree.stands,
        blame=tree.blame,
        on_release=roster.forget,
        wait_for_end=roster.wait_for_news,
        trial=asyncio.Lock(),
    )

    if slots == 0:
        roster.briefs.update({name: outline(agent) for name, agent in agents.items()})
    else:
        roster.briefs.update(await brief_all(agents.values(), toolbox, stack))
        roster.tuning = plan._tuning = plan._tuning.confirmed(toolbox.by_name)
    toolbox.tune(roster.tuning.tuned)
    stack.push_async_callback(roster.leave)
    recovery = roster.recovery = Recovery(roster, toolbox.by_name)
    if lease is not None:
        await lease.renew()
    if lease is not None or plan.retain is not None:
        household = Household(
            roster.facilities,
            recovery.adopt_orphans,
            recovery.adopt_urgent,
            partial(circuits_of, roster.briefs, toolbox),
            toolbox.halt,
            plan.retain,
            lambda: [*agents, *toolbox.by_name],
        )
        await tree.add_steward(household)
    if lease is not None:  # now, so that on entry the runtime is running all that was left
        await lease.dismiss_the_gone()
        await recovery.adopt_orphans(lease.store)
    return tree, roster
