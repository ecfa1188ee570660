"""Takes tasks in, and runs them under the supervision tree."""

import asyncio
import os
import sys
import time
from collections.abc import Awaitable, Iterable, Mapping
from contextlib import AsyncExitStack
from functools import partial
from types import TracebackType
from typing import Any, Final, Self, TypedDict, Unpack

from heeler.actors import wording
from heeler.actors.agent import Agent
from heeler.actors.budget import Pace
from heeler.actors.errors import UnknownTask
from heeler.actors.events import TaskSubmitted
from heeler.actors.job import CALLER_LEFT, SHUTDOWN, Job, new_task_id
from heeler.actors.journal import Journal, TaskLog
from heeler.actors.limits import Limits
from heeler.actors.model import Message, Respond
from heeler.actors.planner import Brief, Planner
from heeler.actors.records import CallRecord, Result
from heeler.actors.single_call import SingleCall
from heeler.actors.store import Heading
from heeler.actors.text import clean
from heeler.actors.tool import BaseTool
from heeler.actors.values import to_json
from heeler.history import History, read_history, size_of
from heeler.stores import DEFAULT_STORE, open_store
from heeler.supervisors.errors import Overloaded
from heeler.supervisors.options import check_count, check_seconds, nearest
from heeler.supervisors.static import Supervisor
from heeler.supervisors.timing import wake
from heeler.task import Task
from heeler.tree import Tree

MAX_INPUT = 16 * 2**20
"""Characters in a prompt and its history, or in the arguments of a `call`."""

_DEFAULT_LIMITS = Limits()


class RuntimeOptions(TypedDict, total=False):
    store: str | os.PathLike[str]
    deps: Any
    drain: float
    max_tasks: int


class TaskOptions(TypedDict, total=False):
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
        drain: Seconds that running tasks get to finish on leaving the block. Then they are
            cancelled. Cancelling the exit itself cuts that short.
        max_tasks: Unfinished tasks, past which a submission raises `Overloaded`.
    """

    def __init__(
        self,
        agents: Iterable[Agent] = (),
        *,
        store: str | os.PathLike[str] = DEFAULT_STORE,
        deps: Any = None,
        drain: float = 10.0,
        max_tasks: int = 100_000,
    ) -> None:
        if sys.platform == "win32":
            raise RuntimeError(
                "Heeler needs Linux or macOS to stop processes. On Windows, use WSL."
            )
        check_seconds("drain", drain, zero=True)
        check_count("max_tasks", max_tasks)
        self.agents: Final[Mapping[str, Agent]] = _by_name(agents)
        self.store: Final = store
        self.deps: Final = deps
        self.drain: Final = drain
        self._max_tasks = max_tasks
        self._briefs: dict[Agent, Brief] = {}
        self._jobs: dict[str, Job] = {}
        self._loop: asyncio.AbstractEventLoop | None = None
        self._accepting = False
        self._all_ended: asyncio.Future[None] | None = None

    async def run(self, agent: Agent | str, prompt: str, **options: Unpack[TaskOptions]) -> Result:
        """Run a task to its end. Cancelling the caller cancels the task, and waits for that."""
        job = self._start(agent, prompt, **options)
        try:
            return await job.wait()
        except asyncio.CancelledError:
            job.interrupt(CALLER_LEFT)
            await self._unless_tree_ends(job.wait())
            raise

    async def submit(self, agent: Agent | str, prompt: str, **options: Unpack[TaskOptions]) -> Task:
        """Start a task, which is in the journal on return and lives on without its caller."""
        job = self._start(agent, prompt, **options)
        try:
            await job.log.commit()
        except asyncio.CancelledError:
            job.interrupt(CALLER_LEFT)  # nobody would ever learn its id
            raise
        return Task(job.id, self._journal.store, job)

    async def call(
        self,
        tool: BaseTool,
        args: Mapping[str, Any] | None = None,
        *,
        user: str | None = None,
        limits: Limits | None = None,
    ) -> CallRecord:
        """Make one supervised call, with no model. The tool need not belong to an agent.

        It is a task of its own in the journal. A failure is in the record, and is not raised.
        """
        self._check_running()
        station = self._tree.toolbox.station(tool, self._tree.root)
        arguments = to_json({} if args is None else args).decode()
        job = self._new_job(tool.name, arguments, len(arguments), user, _DEFAULT_LIMITS, limits)
        self._enter(job, TaskSubmitted(tool.name, "", (), user, job.limits.as_dict))
        call = SingleCall(job)
        job.on_interrupt = call.interrupt
        try:
            await call.run(tool.name, arguments, station)
        except asyncio.CancelledError:
            await self._unless_tree_ends(job.wait())
            raise
        return (await job.wait()).calls[0]

    async def task(self, task_id: str) -> Task:
        """Any task in the journal. Raises `UnknownTask`."""
        self._check_running()
        job, store = self._jobs.get(task_id), self._journal.store
        if job is None and await store.summary(task_id) is None:
            raise UnknownTask(task_id)
        return Task(task_id, store, job)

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
            self._journal = Journal(await open_store(self.store))
            stack.push_async_callback(self._journal.close)
            models = {id(agent.model): agent.model for agent in self.agents.values()}
            connected = {
                key: await stack.enter_async_context(model.connect())
                for key, model in models.items()
            }
            self._tree = Tree(self._journal, self._jobs, self._max_tasks)
            await stack.enter_async_context(self._tree.root)
            self._timers = self._tree.root.timers
            stack.push_async_callback(self._tree.prepare_to_stop)
            tools = (tool for agent in self.agents.values() for tool in agent.tools)
            self._tree.toolbox.add(tools, self._tree.root)
            for agent in self.agents.values():
                self._briefs[agent] = await self._brief(agent, connected[id(agent.model)])
            stack.push_async_callback(self._end_tasks)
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

    async def _brief(self, agent: Agent, respond: Respond) -> Brief:
        station = partial(self._tree.toolbox.station, root=self._tree.root)
        stations = await asyncio.gather(*map(station, agent.tools))
        return Brief(
            wording.system_prompt(clean(agent.instructions), has_tools=bool(agent.tools)),
            tuple(tool.spec() for tool in agent.tools),
            {each.tool.name: each for each in stations},
            respond,
            Pace(),
        )

    def _start(
        self,
        agent: Agent | str,
        prompt: str,
        *,
        history: History = (),
        user: str | None = None,
        limits: Limits | None = None,
        **unknown: Any,
    ) -> Job:
        self._check_running()
        for name in unknown:
            hint = nearest(name, TaskOptions.__annotations__)
            raise TypeError(f"A task has no option {name!r}.{hint}")
        agent = self._find(agent)
        if not isinstance(prompt, str):
            raise TypeError(f"prompt must be a string; got a {type(prompt).__name__}.")
        earlier = () if history in ((), None) else read_history(history)
        size = len(prompt) + (size_of(earlier) if earlier else 0)
        prompt = clean(prompt)
        job = self._new_job(agent.name, prompt, size, user, agent.limits, limits)
        planner = partial(Planner, job, self._briefs[agent], [*earlier, Message("user", prompt)])
        job.on_interrupt = self._tree.start_planner(job.id, planner)
        self._enter(job, TaskSubmitted(agent.name, prompt, earlier, user, job.limits.as_dict))
        return job

    def _new_job(
        self,
        name: str,
        request: str,
        size: int,
        user: str | None,
        limits: Limits,
        changes: Limits | None,
    ) -> Job:
        if user is not None and (not isinstance(user, str) or clean(user) != user):
            raise TypeError(f"user must be a string or None; got {user!r}.")
        if changes is not None:
            if not isinstance(changes, Limits):
                raise TypeError(f"limits must be a heeler.Limits; got {changes!r}.")
            limits = limits.changed_by(changes)
        if size > MAX_INPUT:
            raise ValueError(f"The input has {size:,} characters; the limit is {MAX_INPUT:,}.")
        if len(self._jobs) >= self._max_tasks:
            raise Overloaded(f"This runtime is at its limit of {self._max_tasks:,} tasks.")
        log = TaskLog(self._journal, new_task_id(), Heading(name, user, request[:200], time.time()))
        return Job(log, limits, user, self.deps, self._timers, self._tree.blame, self._forget)

    def _enter(self, job: Job, submitted: TaskSubmitted) -> None:
        job.log.add(submitted)
        self._jobs[job.id] = job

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

    def _forget(self, job: Job) -> None:
        del self._jobs[job.id]
        if not self._jobs:
            wake(self._all_ended)

    async def _end_tasks(self) -> None:
        """Let tasks finish for the drain time, then cancel the rest and wait for their end."""
        try:
            await self._let_tasks_finish()
        finally:
            for job in self._jobs.values():
                job.interrupt(SHUTDOWN)
            await self._wait_for_tasks()

    async def _let_tasks_finish(self) -> None:
        try:
            async with asyncio.timeout(self.drain):
                await self._wait_for_tasks()
        except TimeoutError:
            pass

    async def _wait_for_tasks(self) -> None:
        if self._jobs:
            self._all_ended = asyncio.get_running_loop().create_future()
            await self._unless_tree_ends(self._all_ended)

    async def _unless_tree_ends(self, awaited: Awaitable[object]) -> None:
        """With the tree gone there is no writer: closing the journal stores what is left."""
        waits: list[asyncio.Future[Any]] = [
            asyncio.ensure_future(awaited),
            self._tree.root.address.monitor(),
        ]
        try:
            await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for wait in waits:
                wait.cancel()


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
