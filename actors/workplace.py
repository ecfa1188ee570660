"""What outlasts a tool's executor: its present limits, its slots, its breaker and its tries."""

import asyncio
from typing import Literal

from heeler.actors.breaker import Circuit
from heeler.actors.tool import BaseTool
lazy from heeler.actors.tries import Try


class Slots(asyncio.Semaphore):
    """Its size can change while it is held. A smaller one is reached as holders let go."""

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self.size = size
        self._surplus = 0

    async def acquire(self) -> Literal[True]:
        while await super().acquire() and self._surplus:
            self._surplus -= 1
        return True

    def resize(self, size: int) -> None:
        for _ in range(size - self.size):
            self.release()
        self._surplus += max(self.size - size, 0)
        self.size = size


class Workplace:
    __slots__ = ("circuit", "running", "slots", "tool")

    def __init__(self, tool: BaseTool) -> None:
        self.tool = tool
        self.slots = Slots(tool.concurrency) if tool.concurrency else None
        self.circuit = Circuit(tool.breaker)
        self.running: dict[str, Try] = {}
        """By call id. The watchdog reads this while the loop is blocked."""

    def follow(self, tool: BaseTool) -> None:
        """Take on other limits. The tries that are under way keep their own."""
        self.tool = tool
        self.circuit.follow(tool.breaker)
        if self.slots is not None:
            self.slots.resize(tool.concurrency or self.slots.size + len(self.running))
        self.slots = (self.slots or Slots(tool.concurrency)) if tool.concurrency else None
