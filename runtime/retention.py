"""The shortest time for which settled tasks may be kept."""

from collections.abc import Iterable

from heeler.actors.agent import Agent
from heeler.actors.budget import longest_pause_after
from heeler.actors.tool import BaseTool
from heeler.supervisors.options import check_seconds


def check_retain(retain: float | None, agents: Iterable[Agent]) -> None:
    """A key is forgotten with its task, so a client that is still retrying would run it again."""
    check_seconds("retain", retain, optional=True)
    for agent in agents if retain is not None else ():
        deadline, window = (
            agent.limits.deadline,
            max(map(_retry_window, agent.own_tools), default=0),
        )
        if retain is not None and retain < deadline + window:
            raise ValueError(
                f"retain={retain:g} is too short for agent {agent.name!r}: a retry could outlast "
                f"the record that keeps it from repeating an effect. It must be at least the "
                f"deadline ({deadline:g} s) plus the retry window of its tools ({window:.0f} s)."
            )


def _retry_window(tool: BaseTool) -> float:
    """The longest that one call can take, over all its tries and fallbacks."""
    return sum(
        (each.timeout + (each.settle if "check" in each.companions else 0)) * (each.retries + 1)
        + sum(map(longest_pause_after, range(1, each.retries + 1)))
        for each in tool.chain
    )
