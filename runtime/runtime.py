"""Takes tasks in, and runs them under the supervision tree."""

import asyncio
import os
import sys
from collections.abc import Iterable, Mapping
from contextlib import AsyncExitStack
from functools import partial
from types import TracebackType
from typing import Any, Final, Self, TypedDict, Unpack

from heeler.actors.agent import Agent
from heeler.actors.errors import Superseded, UnknownTask
from heeler.actors.events import TaskSubmitted
from heeler.actors.job import Job
from heeler.actors.limits import Limits
from heeler.actors.planner import Planner
from heeler.actors.records import CallRecord, Result
from heeler.actors.single_call import SingleCall
from heeler.actors.station import Station
from heeler.actors.stops import CALLER_LEFT
from heeler.actors.tool import BaseTool
from heeler.assembly import assemble
from heeler.history import History
from heeler.intake import call_submission, find_by_key, limits_for, task_submission
from heeler.retention import check_retain
from heeler.stores import DEFAULT_STORE
from heeler.supervisors.options import check_count, check_seconds, nearest
from heeler.supervisors.static import Supervisor
from heeler.task import Task

_DEFAULT_LIMITS = Limits()


class RuntimeOptions(TypedDict, total=False):
    store: str | os.PathLike[str]
    deps: Any
    drain: float
    max_tasks: int
    lease: float
    retain: float | None


class TaskOptions(TypedDict, total=False):
    key: str | None
    """The same key gives the same task, for one agent and user."""
    history: History
    """Earlier messages, in the Chat Completions format."""
    user: str | None
    limits: Limits | None
    """Changes only the limits that it names."""


class Runtime:
    """Runs agents' tasks. Use it as `async with Runtime([agent]) as runtime`.

    Args:
        store: The journal's file, or ":memory:".
        deps: What tools on the loop or in threads get as `ctx.deps`.
        drain: Seconds that running calls get to finish on leaving the block. Unfinished tasks
            are suspended. Cancelling the exit itself cuts that short.
        max_tasks: Unfinished tasks, past which a submission raises `Overloaded`.
        lease: Seconds of silence after which other runtimes take this one's tasks and locks.
        retain: Seconds for which a settled task is kept after its end; for ever by default.
    """

    def __init__(
        self,
        agents: Iterable[Agent] = (),
        *,
        store: str | os.PathLike[str] = DEFAULT_STORE,
        deps: Any = None,
        drain: float = 10.0,
        max_tasks: int = 100_000,
        lease: float = 15.0,
        retain: float | None = None,
    ) -> None:
        if sys.platform == "win32":
            raise RuntimeError(
                "Heeler needs Linux or macOS to stop processes. On Windows, use WSL."
            )
        check_seconds("drain", drain, zero=True)
        check_count("max_tasks", max_tasks)
        self.agents: Final[Mapping[str, Agent]] = _by_name(agents)
        check_seconds("lease", lease)
        check_retain(retain, self.agents.values())
        self.store: Final = store
        self.deps: Final = deps
        self.drain: Final = drain
        self.max_tasks: Final = max_tasks
        self.lease: Final = lease
        self.retain: Final = retain
        self._loop: asyncio.AbstractEventLoop | None = None
        self._accepting = False

    async def run(self, agent: Agent | str, prompt: str, **options: Unpack[TaskOptions]) -> Result:
        """Run a task to its end. Cancelling the caller cancels the task, and waits for that.

        A caller whose `key` finds an earlier task only waits for it.
        """
        submitted, limits = self._prepare(agent, prompt, options)
        if submitted.key is not None and (earlier := await self._earlier(submitted)):
            return await earlier.result()
        job = self._start(submitted, limits)
        try:
            result = await job.wait()
        except asyncio.CancelledError:
            await self._cancel_for_caller(job)
            raise
        return result or await (await self._follow(job)).result()

    async def submit(self, agent: Agent | str, prompt: str, **options: Unpack[TaskOptions]) -> Task:
        """Start a task, which is in the journal on return and lives on without its caller."""
        submitted, limits = self._prepare(agent, prompt, options)
        if submitted.key is not None and (earlier := await self._earlier(submitted)):
            return earlier
        job = self._start(submitted, limits)
        try:
            await job.log.commit()
        except Superseded:
            return await self._follow(job)
        except asyncio.CancelledError:
            if submitted.key is None:
                job.interrupt(CALLER_LEFT)  # nobody would ever find it
            raise
        return Task(job.id, self._roster, job)

    async def call(
        self,
        tool: BaseTool,
        args: Mapping[str, Any] | None = None,
        *,
        key: str | None = None,
        user: str | None = None,
        limits: Limits | None = None,
    ) -> CallRecord:
        """Make one supervised call, with no model. The tool need not belong to an agent.

        It is a task of its own in the journal. A failure is in the record, and is not raised.
        """
        self._check_running()
        station = self._tree.toolbox.station(tool)
        limits = limits_for(_DEFAULT_LIMITS, limits)
        submitted = call_submission(tool, args, key, user, limits)
        if key is not None and (earlier := await self._earlier(submitted)):
            return await self._record_of(earlier, station)
        job = self._roster.enrol(submitted, limits, {})
        try:
            await SingleCall(job).run(station)
            result = await job.wait()
        except asyncio.CancelledError:
            await self._cancel_for_caller(job)
            raise
        return (
            result.calls[0] if result else await self._record_of(await self._follow(job), station)
        )

    async def task(self, task_id: str) -> Task:
        """Any task in the journal. Raises `UnknownTask`."""
        self._check_running()
        roster = self._roster
        if task_id not in roster.jobs and await roster.journal.store.summary(task_id) is None:
            raise UnknownTask(task_id)
        return Task(task_id, roster)

    @property
    def tree(self) -> Supervisor:
        """The root supervisor: `children()` lists every part, and `kill_child` crashes one."""
        self._check_running()
        return self._tree.root

    async def __aenter__(self) -> Self:
        if self._loop is not None:
            raise RuntimeError("A Runtime is entered once. Build a new one.")
        self._loop = asyncio.get_running_loop()
        async with AsyncExitStack() as stack:
            self._tree, self._roster, self._briefs = await assemble(self, stack)
            self._stack = stack.pop_all()
        self._accepting = True
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._accepting = False
        await self._stack.__aexit__(kind, error, traceback)

    def _prepare(
        self, agent: Agent | str, prompt: str, options: TaskOptions
    ) -> tuple[TaskSubmitted, Limits]:
        self._check_running()
        for name in options.keys() - TaskOptions.__annotations__.keys() if options else ():
            hint = nearest(name, TaskOptions.__annotations__)
            raise TypeError(f"A task has no option {name!r}.{hint}")
        agent = self._find(agent)
        limits, tools = (
            limits_for(agent.limits, options.get("limits")),
            self._briefs[agent.name].offer(),
        )
        whose = options.get("key"), options.get("user")
        return task_submission(agent, prompt, options.get("history"), *whose, limits, tools), limits

    def _start(self, submitted: TaskSubmitted, limits: Limits) -> Job:
        brief = self._briefs[submitted.agent]
        return self._roster.enrol(
            submitted, limits, brief.stations, lambda job: job.hand_to(partial(Planner, job, brief))
        )

    async def _earlier(self, submitted: TaskSubmitted) -> Task | None:
        task_id = await find_by_key(self._roster.journal.store, submitted)
        if task_id is None:
            self._check_running()  # it may have been left meanwhile
        return None if task_id is None else Task(task_id, self._roster)

    async def _follow(self, job: Job) -> Task:
        """A job that left without a result has moved, or has lost the race for its key."""
        lost_race = not job.log.stored and job.state.submitted.key is not None
        earlier = await self._earlier(job.state.submitted) if lost_race else None
        return earlier or Task(job.id, self._roster, job)

    async def _record_of(self, task: Task, station: asyncio.Future[Station]) -> CallRecord:
        """If the call has lost its runtime, this one takes it up, with the caller's tool."""
        wanted = self._roster.recovery.wanted
        wanted[task.id] = await asyncio.shield(station)
        try:
            return (await task.result()).calls[0]
        finally:
            wanted.pop(task.id, None)

    async def _cancel_for_caller(self, job: Job) -> None:
        job.interrupt(CALLER_LEFT)
        await self._roster.unless_tree_ends(job.wait())

    def _find(self, agent: Agent | str) -> Agent:
        name = getattr(agent, "name", agent)
        found = self.agents.get(name) if isinstance(name, str) else None
        if found is None:
            raise LookupError(f"This runtime has no agent {name!r}.{nearest(name, self.agents)}")
        if found is not agent and not isinstance(agent, str):
            raise LookupError(f"This runtime was given a different agent named {name!r}.")
        return found

    def _check_running(self) -> None:
        if not self._accepting:
            raise RuntimeError("This runtime is not running. Use it inside `async with`.")
        if asyncio.get_running_loop() is not self._loop:
            raise RuntimeError("A Runtime works only on the event loop that entered it.")


def _by_name(agents: Iterable[Agent]) -> dict[str, Agent]:
    if isinstance(agents, Agent):
        raise TypeError("Runtime takes a list of agents: write Runtime([agent]).")
    found: dict[str, Agent] = {}
    for agent in agents:
        if not isinstance(agent, Agent):
            raise TypeError(f"Expected a heeler.Agent; got {agent!r}.")
        if found.setdefault(agent.name, agent) is not agent:
            raise ValueError(f"Two agents are named {agent.name!r}.")
    return found
