"""An agent as a tool of another. Each call is a task of its own, found by the call's key.

So a retry or a resumed parent joins the same child, and the ledger needs nothing new: the check
asks what became of the child, and the undo takes the child's effects back.
"""

from typing import Any, Protocol, cast

from heeler.actors.context import Context
from heeler.actors.function_tool import Tool
from heeler.actors.limits import Limits
from heeler.actors.records import CallRecord
from heeler.actors.tool import CallOptions, Effect, ToolLimits
lazy from heeler.actors.agent import Agent
lazy from heeler.actors.in_host import InHost
lazy from heeler.actors.tries import Try

MAX_DEPTH = 5
"""Of agents within agents."""


class Family(Protocol):
    """The runtime's side."""

    async def run(self, agent: Agent, this: Try, prompt: str) -> object: ...

    async def check(self, agent: Agent, this: Try, key: str) -> object: ...

    async def undo(self, agent: Agent, this: Try, key: str) -> None: ...


class AgentTool(Tool[..., Any]):
    checks_are_final = True

    def __init__(self, agent: Agent, name: str, options: CallOptions) -> None:
        self.agent = agent
        self._has_own_timeout = "timeout" in options
        self.depth: int = 1 + max((child.depth for child in agent.children), default=0)
        if self.depth > MAX_DEPTH:
            raise ValueError(f"Agent {agent.name!r} would be nested more than {MAX_DEPTH} deep.")
        only_reads = len(agent.own_tools) == len(agent.tools) and all(
            tool.effect == "read" for tool in agent.own_tools
        )
        effect: Effect = "read" if only_reads else "keyed"
        usual: CallOptions = {
            "description": f"Hand a task to the agent {agent.name}, and get its answer.",
            **cast(CallOptions, self.limits_under(agent.limits)),
            "retries": 3,  # only the runtime's own troubles are faults
            "breaker": None,
        }
        if not only_reads:
            usual |= {"check": self._check, "undo": self._undo}
        super().__init__(self._run, name, effect, None, None, usual | options)

    def limits_under(self, agents: Limits) -> ToolLimits:
        """The agent's own deadline is the one that binds."""
        return {} if self._has_own_timeout else {"timeout": 2 * agents.deadline}

    async def _run(self, ctx: Context, task: str) -> object:
        """
        Args:
            task: All that it needs to know. It sees nothing of this conversation.
        """
        this = _try_of(ctx)
        return await this.invoke.facilities.family.run(self.agent, this, task)

    async def _check(self, ctx: Context, call: CallRecord) -> object:
        this = _try_of(ctx)
        return await this.invoke.facilities.family.check(self.agent, this, call.key)

    async def _undo(self, ctx: Context, call: CallRecord) -> None:
        this = _try_of(ctx)
        await this.invoke.facilities.family.undo(self.agent, this, call.key)


def _try_of(ctx: Context) -> Try:
    return cast("InHost", ctx._host).this
