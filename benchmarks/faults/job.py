"""What a side is asked to run: one tool, its limits, and a scripted model."""

import asyncio
import inspect
from collections.abc import Callable
from dataclasses import dataclass

from benchmarks.faults.world import World

TOOL = "work"
DONE = "It is DONE."
ANSWER = "That is all."
TASK = "the-task"
"""The prompt, and the id by which a second host finds the task."""


@dataclass(frozen=True)
class Call:
    """What a tool's body gets, on every side."""

    world: World
    item: str
    seconds: float
    """How long the body takes if nothing stops it."""
    limit: float
    key: str | None
    """The side's idempotency key, for a tool whose service takes one."""
    run_command: Callable | None
    """The side's own way to run a program under a time limit."""


@dataclass(frozen=True)
class Job:
    world: World
    body: Callable[[Call], object]
    effect: str
    """What a user knows about the tool, in Heeler's words. Each side picks its options by it."""
    limit: float
    tries: int
    seconds: float
    deadline: float | None
    items: tuple[str, ...]
    insists: int
    """How many failures the model takes before it gives up."""
    durable: bool
    resuming: bool
    isolation: str | None

    @property
    def is_async(self):
        return inspect.iscoroutinefunction(self.body)

    def call(self, item, key=None, run_command=None):
        """Runs the body as it is: gives a coroutine if it is an `async def`."""
        self.world.note("started", item)
        key = key if self.effect == "keyed" else None
        return self.body(Call(self.world, item, self.seconds, self.limit, key, run_command))

    async def call_async(self, *arguments):
        """For the sides that put a time limit only on an `async def`."""
        if self.is_async:
            return await self.call(*arguments)
        return await asyncio.to_thread(self.call, *arguments)

    def next_item(self, results):
        """The model. It asks for each item, and after a failure asks again in other words.

        Takes the tool results so far. Gives the tool's argument, or None for the final answer.
        """
        done = sum(DONE in str(result) for result in results)
        failures = len(results) - done
        if done == len(self.items) or failures >= self.insists:
            self.world.note("answered")
            return None
        self.world.note("asked")
        return self.items[done] + " please" * failures
