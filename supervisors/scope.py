"""The registry of everything that one piece of work started."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Literal, Protocol

import msgspec

from heeler.supervisors.timing import clock_of, wait_until

CONFIRM = 5.0
"""Seconds to wait for the kernel to take down a process that was sent SIGKILL."""

_current: ContextVar[Scope | None] = ContextVar("heeler_scope", default=None)

no_detaching = ""
"""Set where nothing can outlive a call, to the reason why."""


class ScopeClosed(RuntimeError):
    """Work that has been stopped tried to start more."""

    def __init__(self, why: str = "This work has been stopped, and can do no more.") -> None:
        super().__init__(why)


class Stoppable(Protocol):
    """A process or thread, as far as a scope needs to know it."""

    @property
    def kind(self) -> Literal["process", "thread"]: ...

    @property
    def ended(self) -> asyncio.Future[Any]: ...

    def stop(self, grace: float) -> None: ...


class Leftover(msgspec.Struct, frozen=True):
    """Something that was told to stop and is still there."""

    kind: Literal["task", "process", "thread"]
    description: str
    ended: asyncio.Future[Any]


class Scope:
    """Owns tasks, timers, processes and threads, and ends them together.

    The lead task is the work itself. Everything else was started by it or on its behalf.
    """

    __slots__ = (
        "_loop",
        "_members",
        "_on_error",
        "_tasks",
        "_timers",
        "cleaning_up",
        "closed",
        "guard",
        "lead",
        "package",
    )

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        on_error: Callable[[BaseException], object],
        package: str = "",
    ) -> None:
        self._loop = loop
        self._on_error: Callable[[BaseException], object] | None = on_error
        # Made on first use: most scopes stay empty, and there can be 100,000 of them.
        self._tasks: dict[asyncio.Task[Any], None] | None = None  # in order of their start
        self._members: dict[asyncio.Future[Any], Stoppable] | None = None
        self._timers: set[asyncio.TimerHandle] | None = None
        self.lead: asyncio.Task[Any] | None = None
        self.package = package
        """Counts as user code even when it is installed as a library."""
        self.guard: Callable[[int], Coroutine[Any, Any, None]] | None = None
        """Runs for as long as an adopted subprocess does, to have it killed if the host dies."""
        self.cleaning_up = False
        """The lead has done its work and is cleaning up, so it gets the grace uncancelled."""
        self.closed = False

    @property
    def empty(self) -> bool:
        """Whether nothing but the lead task can be running."""
        return not (self._tasks or self._members)

    @property
    def idle(self) -> bool:
        """Whether nothing but the calling task can be running."""
        return self.empty and (self.lead is None or self.lead is asyncio.current_task(self._loop))

    def owns(self, task: asyncio.Task[Any] | None) -> bool:
        return task is not None and (task is self.lead or task in (self._tasks or ()))

    def check_open(self) -> None:
        if self.closed:
            raise ScopeClosed

    def enter(self) -> None:
        """Called by the lead task, so that what it creates is adopted."""
        _current.set(self)

    def spawn[T](self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Start a task whose failure is the failure of the scope's owner."""
        if self.closed:
            work.close()
            raise ScopeClosed
        # Not `create_task`: a host's task factory may run tasks eagerly.
        task = asyncio.Task(work, loop=self._loop)
        self._register(task, self._spawned_ended)
        return task

    def adopt(self, task: asyncio.Task[Any]) -> None:
        """Own a task that someone else created. Its result and errors stay theirs."""
        if self.closed:
            task.cancel()
        else:
            self._register(task, self.disown)

    def disown(self, task: asyncio.Task[Any] | None) -> None:
        if self._tasks and task is not None:
            self._tasks.pop(task, None)

    def let_go(self, task: asyncio.Task[Any] | None) -> None:
        """Called by a spawned task as its last act, which saves a turn of the loop."""
        if self._tasks and task is not None and task in self._tasks:
            del self._tasks[task]
            task.remove_done_callback(self._spawned_ended)

    def hold(self, member: Stoppable) -> None:
        """Own a process or thread until it ends or is released."""
        if self.closed:
            member.stop(0)
            raise ScopeClosed
        if self._members is None:
            self._members = {}
        self._members[member.ended] = member
        member.ended.add_done_callback(self._member_ended)

    def release(self, member: Stoppable) -> None:
        member.ended.remove_done_callback(self._member_ended)
        self._member_ended(member.ended)

    def call_later(self, delay: float, callback: Callable[[], object]) -> Callable[[], None]:
        """Start a timer that ends with the scope. Returns a function that cancels it."""
        self.check_open()
        if self._timers is None:
            self._timers = set()
        timers = self._timers

        def cancel() -> None:
            timers.discard(handle)
            handle.cancel()

        def fire() -> None:
            timers.discard(handle)
            callback()

        handle = self._loop.call_later(delay, fire)
        timers.add(handle)
        return cancel

    async def join(self) -> None:
        """Wait until the tasks and threads have ended by themselves, and those they started."""
        while work := self.at_work():
            await asyncio.wait(work)
        if self._tasks:
            await asyncio.sleep(0)  # they have just ended, and a failure may be on its way

    def at_work(self) -> list[asyncio.Future[Any]]:
        """The tasks and threads that have not ended, apart from the lead."""
        threads = (end for end, member in (self._members or {}).items() if member.kind == "thread")
        return [work for work in (*(self._tasks or ()), *threads) if not work.done()]

    @property
    def active(self) -> bool:
        """Whether closing now would cut something off."""
        members = (self._members or {}).values()
        # An adopted subprocess is slow to report its end, but can be asked.
        return bool(self.at_work()) or any(
            getattr(member, "running", not member.ended.done()) for member in members
        )

    async def cancel_tasks(self, until: float) -> None:
        """Cancel all but the lead, and those that they start meanwhile."""
        while tasks := [task for task in self._tasks or () if not task.done()]:
            for task in tasks:
                task.cancel()
            await wait_until(until, tasks)
            if not all(task.done() for task in tasks) or clock_of(self._loop)() >= until:
                return

    def cancel_lead(self) -> None:
        """Only once, since a second time would cut its clean-up short."""
        if self.lead is not None and not self.cleaning_up:
            self.cleaning_up = True
            self.lead.cancel()

    async def close(
        self, grace: float, *, by: float | None = None, since: float | None = None
    ) -> list[Leftover]:
        """Stop everything, and return what would not stop. Never waits past `by`.

        The grace runs from `since`, if the lead was cancelled already.
        The lead task is cancelled first and alone, because it may need its children to clean up:
        cancelling all at once loses pooled connections.
        """
        clock = clock_of(self._loop)
        now = clock()
        began = now if since is None else since
        by = began + grace + CONFIRM if by is None else by
        told = set(self._members.values()) if self._members else set()
        for member in told:
            member.stop(max(grace - (now - began), 0))
        lead = [self.lead] if self.lead and self.lead is not asyncio.current_task() else []
        if lead:
            self.cancel_lead()
        await wait_until(min(began + grace, by), lead)
        if self.empty and (not lead or lead[0].done()):
            self.seal()
            return []

        # If the lead used up the grace, the rest still need a moment to see their cancellation.
        until = min(max(began + grace, clock() + grace / 4), by)
        await self.cancel_tasks(until)

        self.seal()
        members = list((self._members or {}).values())
        for member in set(members) - told:
            member.stop(max(began + grace - clock(), 0))
        await wait_until(until, [member.ended for member in members])
        await wait_until(by, [member.ended for member in members if member.kind == "process"])

        stubborn = [task for task in (*lead, *(self._tasks or ())) if not task.done()]
        for task in stubborn:
            self._register(task, self.disown)  # still a member, so what it starts is refused
            task.cancel()
        return [Leftover("task", _describe(task), task) for task in stubborn] + [
            Leftover(member.kind, str(member), member.ended)
            for member in members
            if not member.ended.done()
        ]

    def seal(self) -> None:
        """Refuse new work and drop the timers. Enough to end a scope that is `empty`."""
        self.closed = True
        self.lead = self._on_error = self.guard = None
        while self._timers:
            self._timers.pop().cancel()

    def _register(
        self, task: asyncio.Task[Any], on_done: Callable[[asyncio.Task[Any]], None]
    ) -> None:
        if self._tasks is None:
            self._tasks = {}
        self._tasks[task] = None
        task.add_done_callback(on_done)

    def _member_ended(self, ended: asyncio.Future[Any]) -> None:
        if self._members:
            self._members.pop(ended, None)

    def _spawned_ended(self, task: asyncio.Task[Any]) -> None:
        self.disown(task)
        if self._on_error and not task.cancelled() and (error := task.exception()):
            self._on_error(error)


def owning_scope() -> Scope | None:
    """The scope that the running task belongs to.

    A library's background task inherits the variable from the call that happened to start it,
    so the variable alone proves nothing.
    """
    scope = _current.get()
    if scope is None or asyncio._get_running_loop() is not scope._loop:
        return None
    return scope if scope.owns(asyncio.current_task()) else None


@contextmanager
def detached() -> Iterator[None]:
    """Tasks and processes started inside this block outlive the call or actor that starts them."""
    if why := no_detaching:
        raise RuntimeError(why)
    token = _current.set(None)
    try:
        yield
    finally:
        _current.reset(token)


def _describe(task: asyncio.Task[Any]) -> str:
    """Name a task by the innermost place outside asyncio where it waits."""
    place = task.get_name()
    step: Any = task.get_coro()
    while frame := getattr(step, "cr_frame", None):
        if not frame.f_globals.get("__name__", "").startswith("asyncio"):
            code = frame.f_code
            place = f"{code.co_qualname} ({code.co_filename}:{frame.f_lineno})"
        step = step.cr_await
    return f"coroutine {place} ignored its cancellation"
