"""The supervision tree that runs tasks."""

import asyncio
import os
import sys
import threading
import time
from collections.abc import Iterable, Mapping
from contextlib import AsyncExitStack
from functools import partial
from types import TracebackType
from typing import Any, Final, Self, cast

from heeler.actors import wording
from heeler.actors.agent import Agent
from heeler.actors.budget import Pace, milliseconds
from heeler.actors.errors import UnknownTask
from heeler.actors.events import LoopBlocked, TaskSubmitted
from heeler.actors.in_worker import WORKER_MODULE
from heeler.actors.job import Ending, Job, new_task_id
from heeler.actors.journal import Journal, JournalWriter, TaskLog
from heeler.actors.limits import Limits
from heeler.actors.model import Message, Respond
from heeler.actors.planner import Brief, Planner
from heeler.actors.records import Result
from heeler.actors.store import Heading
from heeler.actors.text import clean
from heeler.actors.toolbox import Toolbox
from heeler.actors.watchdog import Stall, Watchdog
from heeler.history import History, read_history
from heeler.stores import DEFAULT_STORE, open_store
from heeler.supervisors.child import Child, ChildInfo
from heeler.supervisors.dynamic import DynamicSupervisor
from heeler.supervisors.errors import Overloaded
from heeler.supervisors.options import check_count, check_seconds, nearest
from heeler.supervisors.processes.keeper import Keeper
from heeler.supervisors.static import Supervisor
from heeler.supervisors.supervision import SupervisionOptions
from heeler.supervisors.timing import clock_of, on_virtual_time, wake
from heeler.task import Task

MAX_INPUT = 16 * 2**20
"""Characters in a prompt and its history."""

_PRELOAD = (WORKER_MODULE, "heeler.actors.shipping", "heeler.runtime")
_CALLER_LEFT = Ending("cancelled", "user", "caller_cancelled", "The caller of run() was cancelled.")
_SHUTDOWN = Ending("cancelled", "runtime", "shutdown", "The runtime was shut down.")
# Generous, since a tool can kill the keeper, and giving up ends every task. What is told to a part
# that has ended is only ever a reminder or a second cancel.
_RESTARTS = SupervisionOptions(
    max_restarts=100, within=5.0, backoff=0.005, max_backoff=0.25, on_dead_letter=lambda _: None
)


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
        self._drain = drain
        self._max_tasks = max_tasks
        self._briefs: dict[Agent, Brief] = {}
        self._jobs: dict[str, Job] = {}
        self._loop: asyncio.AbstractEventLoop | None = None
        self._accepting = False
        self._all_ended: asyncio.Future[None] | None = None
        self._last_stall: tuple[float, Stall] | None = None

    async def run(
        self,
        agent: Agent | str,
        prompt: str,
        *,
        history: History = (),
        user: str | None = None,
        limits: Limits | None = None,
    ) -> Result:
        """Run a task to its end. Cancelling the caller cancels the task, and waits for that."""
        job = self._start(agent, prompt, history, user, limits)
        try:
            return await job.wait()
        except asyncio.CancelledError:
            job.interrupt(_CALLER_LEFT)
            await job.wait()
            raise

    async def submit(
        self,
        agent: Agent | str,
        prompt: str,
        *,
        history: History = (),
        user: str | None = None,
        limits: Limits | None = None,
    ) -> Task:
        """Start a task, which is in the journal on return and lives on without its caller."""
        job = self._start(agent, prompt, history, user, limits)
        try:
            await job.log.commit()
        except asyncio.CancelledError:
            job.interrupt(_CALLER_LEFT)  # nobody would ever learn its id
            raise
        return Task(job.id, self._journal.store, job)

    async def task(self, task_id: str) -> Task:
        """Any task in the journal. Raises `UnknownTask`."""
        self._check_running()
        job, store = self._jobs.get(task_id), self._journal.store
        if job is None and await store.summary(task_id) is None:
            raise UnknownTask(task_id)
        return Task(task_id, store, job)

    def tree(self) -> tuple[ChildInfo, ...]:
        """The supervision tree as it is now."""
        self._check_running()
        return self._root.children()

    async def __aenter__(self) -> Self:
        if self._loop is not None:
            raise RuntimeError("A Runtime is entered once. Build a new one.")
        self._loop = asyncio.get_running_loop()
        self._clock = clock_of(self._loop)
        self._toolbox = Toolbox()
        async with AsyncExitStack() as stack:
            self._journal = Journal(await open_store(self.store))
            stack.push_async_callback(self._journal.close)
            models: dict[int, tuple[Respond, Pace]] = {}
            for agent in self.agents.values():
                if id(agent.model) not in models:
                    respond = await stack.enter_async_context(agent.model.connect())
                    models[id(agent.model)] = respond, Pace()

            resting = threading.Event()
            self._root = await stack.enter_async_context(self._build_tree(resting))
            stack.callback(resting.set)
            stack.push_async_callback(self._toolbox.close)
            tools = (tool for agent in self.agents.values() for tool in agent.tools)
            executors = cast(Supervisor, self._root.subtree("executors"))
            await self._toolbox.add(tools, executors, self._root["keeper"])
            for agent in self.agents.values():
                self._briefs[agent] = self._brief(agent, *models[id(agent.model)])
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

    def _build_tree(self, resting: threading.Event) -> Supervisor:
        loop = asyncio.get_running_loop()
        watchdog = partial(Watchdog, loop, self._toolbox.find, self._note_stall, resting)
        children = [
            # Virtual time would not wait for a thread, and nothing can hold it up.
            *([] if on_virtual_time(loop) else [Child("watchdog", watchdog)]),
            Child("journal", partial(JournalWriter, self._journal), deadline=None, shutdown=60.0),
            Child("keeper", partial(Keeper, _PRELOAD), shutdown=10.0),
            Child("executors", partial(self._toolbox.supervisor, **_RESTARTS)),
            Child("planners", self._new_planners),
        ]
        return Supervisor(children, **_RESTARTS)

    def _new_planners(self) -> DynamicSupervisor:
        self._planners = DynamicSupervisor(max_children=2 * self._max_tasks, **_RESTARTS)
        return self._planners

    def _brief(self, agent: Agent, respond: Respond, pace: Pace) -> Brief:
        return Brief(
            wording.system_prompt(clean(agent.instructions), has_tools=bool(agent.tools)),
            tuple(tool.spec() for tool in agent.tools),
            {tool.name: self._toolbox.stations[tool] for tool in agent.tools},
            respond,
            pace,
        )

    def _start(
        self,
        agent: Agent | str,
        prompt: str,
        history: History,
        user: str | None,
        limits: Limits | None,
    ) -> Job:
        self._check_running()
        agent = self._find(agent)
        if not isinstance(prompt, str):
            raise TypeError(f"prompt must be a string; got a {type(prompt).__name__}.")
        if user is not None and (not isinstance(user, str) or clean(user) != user):
            raise TypeError(f"user must be a string or None; got {user!r}.")
        if limits is not None and not isinstance(limits, Limits):
            raise TypeError(f"limits must be a heeler.Limits; got {limits!r}.")
        earlier = read_history(history) if history != () else ()
        size = len(prompt) + sum([len(message.content) for message in earlier])
        if size > MAX_INPUT:
            raise ValueError(f"The input has {size:,} characters; the limit is {MAX_INPUT:,}.")
        if len(self._jobs) >= self._max_tasks:
            raise Overloaded(f"This runtime is at its limit of {self._max_tasks:,} tasks.")

        prompt = clean(prompt)
        limits = agent.limits.changed_by(limits) if limits else agent.limits
        heading = Heading(agent.name, user, prompt[:200], time.time())
        log = TaskLog(self._journal, new_task_id(), heading)
        job = Job(log, limits, user, self.deps, self._clock, self._blame, self._forget)
        conversation = [*earlier, Message("user", prompt)]
        planner = partial(Planner, job, self._briefs[agent], conversation)
        job.planner = self._planners.start_child(
            Child(job.id, planner, restart="temporary", deadline=None, startup=None, shutdown=10.0)
        )
        log.add(TaskSubmitted(agent.name, prompt, earlier, user, limits.as_dict))
        self._jobs[job.id] = job
        return job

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

    def _note_stall(self, stall: Stall) -> None:
        self._last_stall = self._clock(), stall
        job = self._jobs.get(stall.task_id or "")
        if job is not None and stall.tool and not job.log.ended:
            blocked = milliseconds(time.monotonic() - stall.since)
            job.log.add(LoopBlocked(stall.tool, stall.where, blocked))

    def _blame(self, since: float) -> str | None:
        if self._last_stall is not None and self._last_stall[0] >= since:
            return str(self._last_stall[1])
        return None

    async def _end_tasks(self) -> None:
        """Let tasks finish for the drain time, then cancel the rest and wait for their end."""
        try:
            async with asyncio.timeout(self._drain):
                await self._wait_for_tasks()
        except TimeoutError:
            pass
        finally:
            for job in self._jobs.values():
                job.interrupt(_SHUTDOWN)
            await self._wait_for_tasks()

    async def _wait_for_tasks(self) -> None:
        if self._jobs:
            self._all_ended = asyncio.get_running_loop().create_future()
            # With the tree gone there is no writer: closing the journal stores what is left.
            waits: list[asyncio.Future[Any]] = [self._all_ended, self._root.address.monitor()]
            await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)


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
