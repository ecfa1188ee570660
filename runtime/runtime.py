"""The runtime, as its users see it."""

import asyncio
import dataclasses
import os
import sys
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import AsyncExitStack, suppress
from types import TracebackType
from typing import Any, Final, Self, TypedDict, Unpack, get_args

from heeler import survey
from heeler.actors.agent import Agent, check_tool
from heeler.actors.caps import Caps
from heeler.actors.errors import UnknownTask
from heeler.actors.events import TaskSubmitted
from heeler.actors.lease import TO_KILL
from heeler.actors.limits import Limits
from heeler.actors.observers import Observer
from heeler.actors.records import CallRecord, Result
from heeler.actors.store import ListedStatus, Needs, Selection, TaskSummary
from heeler.actors.task_state import TaskState
from heeler.actors.tool import BaseTool, takes
from heeler.admission import Admission
from heeler.assembly import assemble
from heeler.briefing import check_secrets, with_children
from heeler.history import History
from heeler.intake import call_submission, limits_for, task_submission
from heeler.readiness import Readiness
from heeler.stores import DEFAULT_STORE, is_postgres
from heeler.supervisors.options import (
    check_choice,
    check_count,
    check_names,
    check_seconds,
    nearest,
)
from heeler.supervisors.static import Supervisor
from heeler.task import Task
from heeler.telling import stored_state
from heeler.tuning import LimitChanges, Tuning
from heeler.views import Workforce
from heeler.wrapping import OnCancel, Order, WrapOptions, Wrapped, task_of

USUAL_SLOTS = 100
_DEFAULT_LIMITS = Limits()


class RuntimeOptions(TypedDict, total=False):
    store: str | os.PathLike[str]
    deps: Any
    task_deps: Callable[[str | None, Any], Any] | None
    secrets: Iterable[str]
    drain: float
    max_tasks: int
    slots: int | None
    lease: float | None
    retain: float | None
    observers: Iterable[Observer]


class SingleCallOptions(TypedDict, total=False):
    key: str | None
    """The same key gives the same task, for one agent and user."""
    user: str | None
    data: Any
    """JSON data for `task_deps`, `allow` and `ctx.data`. The model does not see it."""
    limits: Limits | None
    """Changes only the limits that it names."""
    trace: str | None
    """A W3C `traceparent`, for a caller whose span is not the current one."""


class TaskOptions(SingleCallOptions, total=False):
    history: History
    """Earlier messages, in the Chat Completions format."""
    session: str | None
    """Tasks with one session, agent and user are the turns of one conversation."""


class Runtime:
    """Runs agents' tasks. Use it as `async with Runtime([agent]) as runtime`.

    Args:
        store: The journal's file, a PostgreSQL URL, or ":memory:".
        deps: What tools on the loop or in threads get as `ctx.deps`.
        task_deps: `(user, data)`, plain or async. Builds one task's `ctx.deps` in its place.
        secrets: To keep from programs, the journal, logs and the model, as models' keys are.
        drain: Seconds that running calls get to finish on leaving the block. Unfinished tasks
            are suspended. Cancelling the exit itself cuts that short.
        max_tasks: Unfinished tasks, past which a submission raises `Overloaded`.
        slots: Tasks that it works on at once. Others wait in the store, for any runtime. With 0
            it only submits. By default 100 on PostgreSQL, and otherwise it runs all its own.
        lease: Seconds of silence after which other runtimes take this one's tasks and locks; 15
            by default, and 12 on PostgreSQL.
        retain: Seconds for which a settled task is kept after its end; for ever by default.
        observers: Are shown every stored event, such as those of `heeler.telemetry`.
    """

    def __init__(
        self,
        agents: Iterable[Agent] = (),
        *,
        store: str | os.PathLike[str] = DEFAULT_STORE,
        deps: Any = None,
        task_deps: Callable[[str | None, Any], Any] | None = None,
        secrets: Iterable[str] = (),
        drain: float = 10.0,
        max_tasks: int = 100_000,
        slots: int | None = None,
        lease: float | None = None,
        retain: float | None = None,
        observers: Iterable[Observer] = (),
    ) -> None:
        if sys.platform == "win32":
            raise RuntimeError(
                "Heeler needs Linux or macOS to stop processes. On Windows, use WSL."
            )
        self.agents: Final[Mapping[str, Agent]] = _by_name(agents)
        check_seconds("lease", lease, optional=True)
        check_count("slots", slots, least=0, optional=True)
        if slots is not None and store == ":memory:":
            raise ValueError("slots needs a store that tasks can wait in: a file or PostgreSQL.")
        if is_postgres(store) and lease is not None and lease < 4 * TO_KILL:
            raise ValueError(f"On PostgreSQL, lease must be at least {4 * TO_KILL:g} s.")
        self._given = {"slots": slots, "lease": lease, "max_tasks": max_tasks, "drain": drain}
        self.slots: Final = USUAL_SLOTS if slots is None and is_postgres(store) else slots
        self._declared = Tuning(with_children(self.agents.values()), max_tasks, drain, retain)
        self._tuning = self._declared.checked()
        if task_deps is not None and not takes(task_deps, 2):
            raise TypeError("task_deps must be a function that takes (user, data).")
        self.task_deps: Final = task_deps
        self.secrets: Final = check_secrets(secrets)
        self.observers: Final = tuple(observers)
        if not all(isinstance(observer, Observer) for observer in self.observers):
            raise TypeError("observers must be a list of heeler.telemetry.Observer objects.")
        self.store: Final = store
        self.deps: Final = deps
        self.lease: Final = lease or (12.0 if is_postgres(store) else 15.0)
        self._loop: asyncio.AbstractEventLoop | None = None
        self._accepting = False

    async def run(self, agent: Agent | str, prompt: str, **options: Unpack[TaskOptions]) -> Result:
        """Run a task to its end. Cancelling the caller cancels the task, and waits for that.

        A caller whose `key` finds an earlier task only waits for it.
        """
        submitted, limits = self._prepare(agent, prompt, options)
        return await self._admission.run(submitted, limits)

    async def submit(self, agent: Agent | str, prompt: str, **options: Unpack[TaskOptions]) -> Task:
        """Start a task, which is in the journal on return and lives on without its caller."""
        submitted, limits = self._prepare(agent, prompt, options)
        return await self._admission.submit(submitted, limits)

    async def call(
        self,
        tool: BaseTool,
        args: Mapping[str, Any] | None = None,
        **options: Unpack[SingleCallOptions],
    ) -> CallRecord:
        """Make one supervised call, with no model. The tool need not belong to an agent.

        It is a task of its own in the journal. A failure is in the record, and is not raised.
        """
        _check_options(options, SingleCallOptions)
        return await self._call(tool, args, options)

    def wrap(self, tool: BaseTool, **options: Unpack[WrapOptions]) -> Callable[..., Awaitable[Any]]:
        """An async function with the tool's name, docstring and parameters, for other frameworks.

        It returns the tool's value, or else the text that tells a model what happened.
        """
        wrapped = wrap_for(lambda: self, tool, options)

        async def function(*args: Any, **kwargs: Any) -> Any:
            return await wrapped.carry_out(wrapped.order(*args, **kwargs))

        return wrapped.dress(function)

    async def task(self, task_id: str) -> Task:
        """Any task in the journal. Raises `UnknownTask`."""
        self._check_running()
        roster = self._roster
        if task_id not in roster.jobs and await roster.journal.store.summary(task_id) is None:
            raise UnknownTask(task_id)
        return Task(task_id, roster)

    async def tasks(self, *, limit: int = 100, **only: Unpack[Selection]) -> list[TaskSummary]:
        """Newest first."""
        self._check_running()
        check_count("limit", limit, most=10**9)
        _check_options(only, Selection)
        for name, choices in (("status", ListedStatus), ("needs", Needs)):
            if only.get(name) is not None:
                check_choice(name, only.get(name), get_args(choices))
        return await self._roster.journal.store.summaries(limit, **only)

    def set_limits(self, *, reset: bool = False, **changes: Unpack[LimitChanges]) -> None:
        """Change the limits named, all or none, before or while the runtime runs.

        An agent's hold for new tasks, and a tool's for new tries. Nothing that runs is stopped.
        `reset` first goes back to what the code declared.
        """
        if running := self._accepting:
            self._check_running()
        names = self._tree.toolbox.by_name if running and self.slots != 0 else None
        self._tuning = (self._declared if reset else self._tuning).changed_by(changes, names)
        if running:
            self._roster.tuning = self._tuning
            self._tree.toolbox.tune(self._tuning.tuned)

    def replace(
        self, agents: Iterable[Agent] | None = None, **changes: Unpack[RuntimeOptions]
    ) -> Runtime:
        """A runtime that is not yet entered, with this one's options and limits but for these."""
        options: Any = {name: getattr(self, name) for name in RuntimeOptions.__annotations__}
        options |= self._given | changes
        # Only once the limits are there can it be told whether `retain` is enough for them.
        copy = Runtime(
            self.agents.values() if agents is None else agents, **options | {"retain": None}
        )
        copy._declared = dataclasses.replace(copy._declared, retain=options["retain"])
        copy._tuning = dataclasses.replace(
            self._tuning,
            agents=copy._declared.agents,
            max_tasks=changes.get("max_tasks", self.max_tasks),
            drain=changes.get("drain", self.drain),
            retain=options["retain"],
            unconfirmed=self._tuning.unconfirmed_among(copy._declared.agents),
        ).checked()
        return copy

    def workforce(self) -> Workforce:
        """The state of its tools and models, and its agents' present limits."""
        return survey.workforce(self._roster, self._tree.toolbox, self.agents)

    async def trouble(self) -> str | None:
        """Why this runtime should be sent no tasks just now, if there is a reason."""
        if not self._accepting:
            return "It is shutting down." if self._loop else "It has not started."
        return await self._readiness.trouble()

    @property
    def max_tasks(self) -> int:
        return self._tuning.max_tasks

    @property
    def retain(self) -> float | None:
        return self._tuning.retain

    @property
    def drain(self) -> float:
        return self._tuning.drain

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
            self._tree, self._roster = await assemble(self, stack)
            self._admission = Admission(self._roster, self._check_running)
            self._readiness = Readiness(
                self._roster.journal, self._tree, self._roster.facilities.lease
            )
            stack.push_async_callback(self._readiness.close)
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
        _check_options(options, TaskOptions)
        agent = self._find(agent)
        limits = limits_for(self._tuning.limits_of(agent), options.get("limits"))
        return task_submission(agent, prompt, limits, self._roster, options), limits

    async def _call(
        self,
        tool: BaseTool,
        args: Mapping[str, Any] | None,
        options: Mapping[str, Any],
        caps: Caps | None = None,
        on_cancel: OnCancel | None = None,
    ) -> CallRecord:
        self._check_running()
        station = self._tree.toolbox.station(tool)
        limits = limits_for(_DEFAULT_LIMITS, options.get("limits"))
        submitted = call_submission(tool, args, limits, self._roster, options)
        return await self._admission.call(submitted, limits, station, caps, on_cancel)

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


def wrap_for(runtime: Callable[[], Runtime], tool: BaseTool, options: WrapOptions) -> Wrapped:
    """`runtime` is asked at each call, since a `SyncRuntime` has another after a fork."""

    async def call(
        order: Order, caps: Caps, earlier: CallRecord | None, on_cancel: OnCancel
    ) -> CallRecord:
        whose = {"key": order.key, "user": order.user, "reuses": earlier and earlier.key}
        record = await runtime()._call(tool, order.args, whose, caps, on_cancel)
        if earlier is not None and record.outcome != "unknown":
            task = await runtime().task(task_of(earlier))
            with suppress(ValueError):  # a person has been quicker
                await task.resolve(outcome=record.outcome, note=f"Found by {record.call_id}.")
        return record

    async def look_up(task_id: str) -> TaskState:
        return await stored_state(runtime()._roster, task_id)

    check_tool(tool)
    return Wrapped(tool, options, call, look_up)


def _check_options(options: Mapping[str, Any], kind: type) -> None:
    if options:
        check_names(options, kind.__annotations__, "A task has no option")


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
