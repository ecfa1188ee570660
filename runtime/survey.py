"""Describes a running runtime's parts for an operator."""

from collections.abc import Container

from heeler.actors.lease import is_gone
from heeler.actors.station import Station
from heeler.actors.store import SharedStore, Store, clock_of_store
from heeler.actors.text import clean, clip
from heeler.actors.toolbox import Toolbox
from heeler.roster import Roster
from heeler.supervisors.child import ChildInfo
from heeler.supervisors.static import Supervisor
from heeler.views import AgentView, ModelView, Node, Peer, ToolView, Workforce

_CHILDREN_SHOWN = 500


def workforce(roster: Roster, toolbox: Toolbox, offered: Container[str]) -> Workforce:
    now, tuning = roster.facilities.timers.clock(), roster.tuning
    lines = {id(line): line for brief in roster.briefs.values() for line in brief.models}.values()
    return Workforce(
        [_tool(station, now, roster) for station in toolbox.stations],
        [ModelView(it.name, it.circuit.state(now), it.circuit.open_for(now)) for it in lines],
        [
            AgentView(
                name,
                name in offered,
                [line.name for line in brief.models],
                list(brief.names),
                tuning.limits_of(tuning.agents[name]).as_dict,
            )
            for name, brief in roster.briefs.items()
        ],
    )


def tree(roster: Roster, root: Supervisor) -> Node:
    children = [_node(child, roster) for child in root.children(most=_CHILDREN_SHOWN)]
    return Node(
        "runtime", "stopping" if roster.leaving else "running", 0, 0, 0, None, (), children, 0
    )


async def peers(store: Store) -> list[Peer]:
    if not isinstance(store, SharedStore):
        return []
    holdings, now = await store.holdings(), clock_of_store(store)()
    return [
        Peer(
            *(owner.id, owner.host, owner.pid, owner.agents, owner.slots),
            *(max(owner.expires_at - now, 0), is_gone(owner, now), holdings.get(owner.id, 0)),
        )
        for owner in await store.owners()
    ]


def _tool(station: Station, now: float, roster: Roster) -> ToolView:
    tool, tries = station.tool, station.workplace.running.values()
    running = sum(each.started for each in tries)
    return ToolView(
        tool.name,
        tool.effect,
        tool.isolation or ("mcp" if tool.runner else "command"),
        tool.timeout,
        tool.retries,
        tool.concurrency,
        running,
        len(tries) - running,
        station.circuit.state(now),
        station.circuit.open_for(now),
        station.withdrawn and _fit_to_show(station.withdrawn, roster),
    )


def _node(child: ChildInfo, roster: Roster) -> Node:
    error = child.last_error
    return Node(
        child.id,
        child.state,
        child.restarts,
        child.mailbox,
        child.busy_for,
        None if error is None else _fit_to_show(f"{type(error).__name__}: {error}", roster),
        child.abandoned,
        [_node(below, roster) for below in child.children],
        child.more,
    )


def _fit_to_show(text: str, roster: Roster) -> str:
    secrets = roster.journal.secrets
    return clip(clean(secrets.hide(text) if secrets else text), 1_000)
