"""Gives each tool its executor, and a place to run."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, cast

from heeler.actors.agent import check_tool
from heeler.actors.budget import Pace
from heeler.actors.command import Command
from heeler.actors.executor import Executor
from heeler.actors.facilities import Facilities
from heeler.actors.function_tool import Tool
from heeler.actors.health import watch_health
from heeler.actors.in_host import run_in_thread, run_on_loop
from heeler.actors.in_program import run_command
from heeler.actors.in_worker import run_in_worker
from heeler.actors.shelf import Shelf
from heeler.actors.station import Station
from heeler.actors.tool import BaseTool, Pool
from heeler.actors.tool_pool import ToolPool
from heeler.actors.tries import Runner, Try
from heeler.actors.verdict import Failure
from heeler.actors.workplace import Workplace
from heeler.supervisors.address import Address
from heeler.supervisors.child import Child
from heeler.supervisors.errors import ActorDeadError, Overloaded, StartFailed
from heeler.supervisors.scope import Scope
from heeler.supervisors.static import Supervisor
from heeler.supervisors.timing import GRACE

MAX_TOOLS = 10_000

_DEFAULT_POOL = Pool()
_MAILBOX = 10_000_000
"""Never the limit that binds: planners are bounded, and so are their calls."""


class Toolbox:
    """Of use once it has been told `root` and `facilities`, which exist only later."""

    root: Supervisor
    facilities: Facilities

    def __init__(self, open_http: Callable[[], Any]) -> None:
        self._open_http = open_http
        self._stations: dict[BaseTool, asyncio.Future[Station]] = {}
        self._declared: dict[Station, BaseTool] = {}
        self._tuned: Callable[[BaseTool], BaseTool] = lambda tool: tool
        self._children: dict[str, Child] = {}
        self._pools: dict[Pool, ToolPool] = {}
        self._pool_turns: defaultdict[Pool, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._running: list[dict[str, Try]] = []
        self._scope = Scope(asyncio.get_running_loop(), lambda _: None)
        self.by_name: dict[str, list[Station]] = {}
        """The tools that are ready."""

    def supervisor(self, **options: Any) -> Supervisor:
        """A supervisor of the executors, with all that have been added so far."""
        return Supervisor(self._children.values(), **options)

    @property
    def stations(self) -> list[Station]:
        """Those that are ready, without their companions'."""
        return list(self._declared)

    def tune(self, tuned: Callable[[BaseTool], BaseTool]) -> None:
        """Give the tools other limits, and those that come later too."""
        self._tuned = tuned
        for station, tool in self._declared.items():
            station.follow(tuned(tool))

    def station(self, tool: BaseTool) -> asyncio.Future[Station]:
        """Done once the tool can run. Fails with `WorkerError` if a worker cannot load it."""
        if tool not in self._stations:
            self.add([tool])
        return self._stations[tool]

    def add(self, tools: Iterable[BaseTool]) -> None:
        """Start getting tools ready, in tasks that no caller's cancel can cut short."""
        wanted = dict.fromkeys(part for tool in tools for part in _with_parts(tool))
        new = [tool for tool in wanted if tool not in self._stations]
        if len(self._stations) + len(new) > MAX_TOOLS:
            raise Overloaded(
                f"A runtime may have {MAX_TOOLS:,} tools. Declare each once, not for every call."
            )
        # Tools that travel together share their script's globals in the worker.
        together: dict[Pool, list[Tool[..., Any]]] = {}
        for tool in new:
            if isinstance(tool, Tool) and tool.isolation == "process":
                together.setdefault(tool.pool or _DEFAULT_POOL, []).append(tool)
        loads: dict[BaseTool, asyncio.Task[None]] = {}
        for pool, members in together.items():
            load = self._scope.spawn(self._load(pool, members, self.root["keeper"]))
            loads.update(dict.fromkeys(members, load))
        for tool in new:
            self._stations[tool] = self._scope.spawn(self._open(tool, loads.get(tool)))

    async def _open(self, tool: BaseTool, load: asyncio.Task[None] | None) -> Station:
        parts = {role: self._stations[part] for role, part in tool.companions.items()}
        backup = self._stations[tool.fallback] if tool.fallback else None
        try:
            if load is not None:
                await load
            elif tool.isolation == "loop" and tool.signature.context:
                await self.facilities.load_http()
            fallback = await backup if backup else None
            companions = {role: await part for role, part in parts.items()}
        except Exception:
            del self._stations[tool]  # so that it can be tried again
            raise
        # Two agents may each have a tool of one name.
        name = f"{tool.name}#{len(self._children)}" if tool.name in self._children else tool.name
        workplace, runner = Workplace(tool), self._runner(tool)
        self._running.append(workplace.running)
        runner = tool.intercept(runner) if tool.intercept else runner
        executor = partial(Executor, workplace, runner, self.root["keeper"])
        self._children[name] = Child(name, executor, shutdown=10.0, mailbox=_MAILBOX)
        while True:
            try:
                executors = cast(Supervisor, self.root.subtree("executors"))
                if name not in executors:
                    await executors.add_child(self._children[name])
                address = self.root["executors"][name]
                break
            except LookupError, ValueError, ActorDeadError, StartFailed:
                await asyncio.sleep(0.005)  # the supervisor is restarting, and will have this child
        keep_for = max(tool.stale_for or 0, tool.cache_for or 0)
        shelf = Shelf(keep_for) if keep_for else None
        station = Station(
            tool, workplace, address, Pace(), workplace.circuit, shelf, fallback, companions, set()
        )
        if not tool.is_companion:
            self._declared[station] = tool
            station.follow(self._tuned(tool))
        names = {each.name for each in tool.chain}
        for member in filter(None, map(station.find, names)):
            member.kin |= names
        self.by_name.setdefault(tool.name, []).append(station)
        if "health" in companions:
            self._scope.spawn(watch_health(station, self.facilities))
        return station

    def find(self, task: asyncio.Task[Any] | None) -> Try | None:
        """The try that a task belongs to. Only reads, so the watchdog's thread may call it."""
        return next((found for found in self._tries() if found.scope.owns(task)), None)

    def halt(self, why: Failure) -> None:
        """Stop every try in this very turn of the loop. By the next, a tool that was woken along
        with us could have sent its request."""
        for running in self._tries():
            if running.invoke.task_id:  # and not a health check
                running.interrupt(why)
                running.scope.cancel_lead()

    async def close(self) -> None:
        await self._scope.close(GRACE)
        await asyncio.gather(*(pool.workers.close() for pool in self._pools.values()))

    def _tries(self) -> Iterator[Try]:
        return (found for running in self._running.copy() for found in running.copy().values())

    async def _load(self, pool: Pool, tools: list[Tool[..., Any]], keeper: Address) -> None:
        async with self._pool_turns[pool]:
            if pool in self._pools:
                await self._pools[pool].add(tools)
                return
            self._pools[pool] = ToolPool(pool, keeper, self._open_http)
            try:
                await self._pools[pool].add(tools)
            except Exception:
                await self._pools[pool].workers.close()
                del self._pools[pool]
                raise

    def _runner(self, tool: BaseTool) -> Runner:
        if tool.runner is not None:
            return tool.runner
        if isinstance(tool, Command):
            return partial(run_command, tool)
        assert isinstance(tool, Tool)
        if tool.isolation == "process":
            return partial(run_in_worker, self._pools[tool.pool or _DEFAULT_POOL], tool)
        return partial(run_on_loop if tool.isolation == "loop" else run_in_thread, tool)


def _with_parts(tool: BaseTool) -> Iterator[BaseTool]:
    check_tool(tool)
    for each in tool.chain:
        yield each
        yield from each.companions.values()
