"""The limits that a runtime goes by: those declared in code, and what has been changed since."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self, TypedDict

from heeler.actors.agent import Agent
from heeler.actors.agent_tool import AgentTool
from heeler.actors.budget import longest_pause_after
from heeler.actors.limits import Limits
from heeler.actors.tool import BaseTool, ToolLimits, check_limits
from heeler.supervisors.options import check_count, check_names, check_seconds, nearest


class LimitChanges(TypedDict, total=False):
    agents: Mapping[str, Limits]
    tools: Mapping[str, ToolLimits] | Mapping[BaseTool, ToolLimits]
    """By name. A tool that is only ever given to `call` is named by the tool itself."""
    max_tasks: int
    drain: float


@dataclass(frozen=True)
class Tuning:
    agents: Mapping[str, Agent]
    """With their children."""
    max_tasks: int
    drain: float
    retain: float | None
    agent_changes: Mapping[str, Limits] = field(default_factory=dict)
    """Each holds all of an agent's limits."""
    tool_changes: Mapping[str, ToolLimits] = field(default_factory=dict)
    unconfirmed: frozenset[str] = frozenset()
    """Names of tools that only an MCP server could turn out to have."""
    source: str = ""
    """Where in a file those names stand."""

    def checked(self) -> Self:
        check_count("max_tasks", self.max_tasks)
        check_seconds("drain", self.drain, zero=True)
        check_seconds("retain", self.retain, optional=True)
        for agent in self.agents.values() if self.retain is not None else ():
            self._check_retain(agent)
        return self

    def limits_of(self, agent: Agent) -> Limits:
        return self.agent_changes.get(agent.name) or agent.limits

    def tuned(self, tool: BaseTool) -> BaseTool:
        changes = self.tool_changes.get(tool.name, {})
        if isinstance(tool, AgentTool) and tool.agent.name in self.agent_changes:
            changes = tool.limits_under(self.limits_of(tool.agent)) | changes
        return tool.with_limits(changes) if changes else tool

    def changed_by(self, changes: LimitChanges, tool_names: Collection[str] | None) -> Self:
        """`tool_names` is None until the runtime has started."""
        check_names(changes, LimitChanges.__annotations__, "There is no limit")
        agents, tools = dict(self.agent_changes), dict(self.tool_changes)
        for name, limits in changes.get("agents", {}).items():
            _check_known("agent", [name], self.agents)
            agents[name] = self.limits_of(self.agents[name]).changed_by(limits)
        for tool, given in changes.get("tools", {}).items():
            name = tool if isinstance(tool, str) else tool.name
            tools[name] = tools.get(name, {}) | given
            check_limits(name, tools[name])
        named = {tool for tool in changes.get("tools", {}) if isinstance(tool, str)}
        changed = replace(
            self,
            agent_changes=agents,
            tool_changes=tools,
            max_tasks=changes.get("max_tasks", self.max_tasks),
            drain=changes.get("drain", self.drain),
            unconfirmed=self.unconfirmed | named,
        ).checked()
        tool_names = all_tool_names(self.agents.values()) if tool_names is None else tool_names
        return changed if tool_names is None else changed.confirmed(tool_names)

    def confirmed(self, tool_names: Collection[str]) -> Self:
        _check_known("tool", self.unconfirmed, tool_names, self.source)
        return replace(self, unconfirmed=frozenset())

    def unconfirmed_among(self, kept: Collection[str]) -> frozenset[str]:
        """The names that must still turn up if only some of the agents are kept."""
        dropped = all_tool_names([agent for name, agent in self.agents.items() if name not in kept])
        return frozenset() if dropped is None else self.unconfirmed - dropped

    def _check_retain(self, agent: Agent) -> None:
        """A key is forgotten with its task, so a client that still retries would run it again."""
        deadline = self.limits_of(agent).deadline
        window = max(
            (_retry_window(map(self.tuned, it.chain)) for it in agent.own_tools), default=0
        )
        if self.retain is not None and self.retain < deadline + window:
            raise ValueError(
                f"retain={self.retain:g} is too short for agent {agent.name!r}: a retry could "
                f"outlast the record that keeps it from repeating an effect. It must be at least "
                f"the deadline ({deadline:g} s) plus the retry window of its tools "
                f"({window:.0f} s)."
            )


def own_tool_names(agents: Iterable[Agent]) -> set[str]:
    """With their fallbacks, and without those that MCP servers will list."""
    return {each.name for agent in agents for tool in agent.own_tools for each in tool.chain}


def all_tool_names(agents: Collection[Agent]) -> set[str] | None:
    """None if an MCP server has yet to list some."""
    has_servers = any(len(agent.own_tools) < len(agent.tools) for agent in agents)
    return None if has_servers else own_tool_names(agents)


def _check_known(kind: str, names: Iterable[str], known: Collection[str], source: str = "") -> None:
    for name in sorted(name for name in names if name not in known):
        where = source and f"{source}.{name}: "
        raise LookupError(f"{where}This runtime has no {kind} {name!r}.{nearest(name, known)}")


def _retry_window(chain: Iterable[BaseTool]) -> float:
    """The longest that one call can take, over all its tries and fallbacks."""
    return sum(
        (each.timeout + (each.settle if "check" in each.companions else 0)) * (each.retries + 1)
        + sum(map(longest_pause_after, range(1, each.retries + 1)))
        for each in chain
    )
