"""Gives each tool its executor, and a place to run."""

import asyncio
from collections.abc import Iterable
from functools import partial
from typing import Any

import msgspec

from heeler.actors.budget import Pace
from heeler.actors.command import Command
from heeler.actors.executor import Executor
from heeler.actors.in_host import run_in_thread, run_on_loop
from heeler.actors.in_program import run_command
from heeler.actors.in_worker import run_in_worker
from heeler.actors.tool import BaseTool, Pool, Tool
from heeler.actors.tool_pool import ToolPool
from heeler.actors.tries import Runner, Try
from heeler.supervisors.address import Address
from heeler.supervisors.child import Child
from heeler.supervisors.processes.keeper import connect
from heeler.supervisors.static import Supervisor

_DEFAULT_POOL = Pool()
_MAILBOX = 10_000_000
"""Never the limit that binds: planners are bounded, and so are their calls."""


class Station(msgspec.Struct, frozen=True):
    """How a planner reaches one tool."""

    tool: BaseTool
    executor: Address
    pace: Pace


class Toolbox:
    def __init__(self) -> None:
        self.stations: dict[BaseTool, Station] = {}
        self._children: list[Child] = []
        self._pools: dict[Pool, ToolPool] = {}
        self._running: list[dict[str, Try]] = []

    def supervisor(self, **options: Any) -> Supervisor:
        """A supervisor of the executors, with all that have been added so far."""
        return Supervisor(self._children, **options)

    async def add(self, tools: Iterable[BaseTool], executors: Supervisor, keeper: Address) -> None:
        """Return once the tools can run. Raises `WorkerError` if a worker cannot load them."""
        tools = [tool for tool in dict.fromkeys(tools) if tool not in self.stations]
        by_pool: dict[Pool, list[Tool[..., Any]]] = {}
        for tool in tools:
            if isinstance(tool, Tool) and tool.isolation == "process":
                by_pool.setdefault(tool.pool or _DEFAULT_POOL, []).append(tool)
        if any(isinstance(tool, Command) for tool in tools):
            await (await connect(keeper)).answers_within(_DEFAULT_POOL.startup)
        loading = (self._load(pool, members, keeper) for pool, members in by_pool.items())
        for error in await asyncio.gather(*loading, return_exceptions=True):
            if error is not None:
                raise error

        for tool in tools:
            running: dict[str, Try] = {}
            factory = partial(Executor, tool, self._runner(tool), keeper, running)
            # Two agents may each have a tool of one name.
            name = f"{tool.name}#{len(self._children)}" if tool.name in executors else tool.name
            child = Child(name, factory, shutdown=10.0, mailbox=_MAILBOX)
            self.stations[tool] = Station(tool, await executors.add_child(child), Pace())
            self._children.append(child)
            self._running.append(running)

    def find(self, task: asyncio.Task[Any] | None) -> Try | None:
        """The try that a task belongs to. Only reads, so the watchdog's thread may call it."""
        tries = (found for running in self._running.copy() for found in running.copy().values())
        return next((found for found in tries if found.scope.owns(task)), None)

    async def close(self) -> None:
        await asyncio.gather(*(pool.workers.close() for pool in self._pools.values()))

    async def _load(self, pool: Pool, tools: list[Tool[..., Any]], keeper: Address) -> None:
        if pool in self._pools:
            await self._pools[pool].add(tools)
            return
        self._pools[pool] = ToolPool(pool, keeper)
        try:
            await self._pools[pool].add(tools)
        except BaseException:
            await self._pools.pop(pool).workers.close()
            raise

    def _runner(self, tool: BaseTool) -> Runner:
        if isinstance(tool, Command):
            return partial(run_command, tool)
        assert isinstance(tool, Tool)
        if tool.isolation == "process":
            return partial(run_in_worker, self._pools[tool.pool or _DEFAULT_POOL], tool)
        return partial(run_on_loop if tool.isolation == "loop" else run_in_thread, tool)
