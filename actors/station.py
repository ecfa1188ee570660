"""How tasks reach one tool, and what they know of it together."""

import msgspec

from heeler.actors.breaker import Circuit
from heeler.actors.budget import Pace
from heeler.actors.shelf import Shelf
from heeler.actors.tool import BaseTool, Role
from heeler.actors.workplace import Workplace
from heeler.supervisors.address import Address


class Station(msgspec.Struct, eq=False):
    tool: BaseTool
    """With its present limits."""
    workplace: Workplace
    executor: Address
    pace: Pace
    circuit: Circuit
    shelf: Shelf | None
    fallback: Station | None
    companions: dict[Role, Station]
    kin: set[str]
    """Its name, and those of the tools with which it shares a chain of fallbacks."""
    withdrawn: str | None = None
    """What its health check last said, if that has withdrawn it."""

    @property
    def of_use(self) -> bool:
        """Whether a call could get anything but a refusal."""
        tool = self.tool
        return not self.withdrawn or bool(self.fallback or tool.stale_for or tool.default)

    def follow(self, tool: BaseTool) -> None:
        """Take on the limits of a copy of its tool."""
        self.tool = tool
        self.workplace.follow(tool)
        for role, companion in self.companions.items():
            companion.follow(tool.companions[role])

    def find(self, name: str) -> Station | None:
        """Among this and its fallbacks."""
        return self if self.tool.name == name else self.fallback and self.fallback.find(name)
