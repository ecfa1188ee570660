"""The runtime for code without an event loop, such as Flask and Django views."""

import atexit
import concurrent.futures.thread  # noqa: F401 (see the end of this file)
import ctypes
import os
import sys
import threading
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, Self, Unpack, cast

from heeler.actors.agent import Agent
from heeler.actors.errors import JournalError
from heeler.actors.events import ApprovalAsked, Event
from heeler.actors.records import CallRecord, Result
from heeler.actors.store import Selection, TaskSummary
from heeler.actors.tool import BaseTool
from heeler.loop_thread import CLOSED, LoopThread
from heeler.review import Finding
from heeler.runtime import Runtime, RuntimeOptions, SingleCallOptions, TaskOptions, wrap_for
from heeler.task import Task
from heeler.tuning import LimitChanges
from heeler.wrapping import WrapOptions


class SyncRuntime:
    """`Runtime` without `await`. It is safe across threads, and under a forking server.

    It starts on first use or in a `with` block, on a thread of its own, and again in each forked
    process. `close()` drains it, and is called at exit.
    """

    def __init__(self, agents: Iterable[Agent] = (), **options: Unpack[RuntimeOptions]) -> None:
        self._plan = Runtime(agents, **options)
        self.agents = self._plan.agents
        self._lock = threading.Lock()
        self._host: LoopThread | None = None
        self._refusal: Exception | None = None
        _instances.add(self)

    def run(self, agent: Agent | str, prompt: str, **options: Unpack[TaskOptions]) -> Result:
        """Run a task to its end. KeyboardInterrupt cancels the task, and waits for that."""
        return self._do(lambda runtime: runtime.run(agent, prompt, **options))

    def submit(self, agent: Agent | str, prompt: str, **options: Unpack[TaskOptions]) -> SyncTask:
        return SyncTask(self, self._do(lambda runtime: runtime.submit(agent, prompt, **options)))

    def task(self, task_id: str) -> SyncTask:
        return SyncTask(self, self._do(lambda runtime: runtime.task(task_id)))

    def tasks(self, *, limit: int = 100, **only: Unpack[Selection]) -> list[TaskSummary]:
        return self._do(lambda runtime: runtime.tasks(limit=limit, **only))

    def set_limits(self, *, reset: bool = False, **changes: Unpack[LimitChanges]) -> None:
        """For this process, and those that it forks from here on."""

        async def change(runtime: Runtime) -> None:
            runtime.set_limits(reset=reset, **changes)
            self._plan = runtime.replace()

        if self._host is None:  # starting here would put threads into a server that is yet to fork
            self._plan.set_limits(reset=reset, **changes)
        else:
            self._do(change)

    def call(
        self,
        tool: BaseTool,
        args: Mapping[str, Any] | None = None,
        **options: Unpack[SingleCallOptions],
    ) -> CallRecord:
        return self._do(lambda runtime: runtime.call(tool, args, **options))

    def wrap(self, tool: BaseTool, **options: Unpack[WrapOptions]) -> Callable[..., Any]:
        wrapped = wrap_for(lambda: cast(LoopThread, self._host).runtime, tool, options)

        def function(*args: Any, **kwargs: Any) -> Any:
            order = wrapped.order(*args, **kwargs)
            return self._do(lambda _: wrapped.carry_out(order))

        return wrapped.dress(function)

    def close(self) -> None:
        """Drain running calls, and suspend their tasks. KeyboardInterrupt cuts that short."""
        with self._lock:
            host = self._host
            self._refusal = RuntimeError(CLOSED)
        try:
            if host is not None:
                host.close()
        finally:
            _instances.discard(self)

    def __enter__(self) -> Self:
        self._running()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _do[T](self, work: Callable[[Runtime], Awaitable[T]]) -> T:
        host = self._running()
        return host.wait_for(lambda: work(host.runtime))

    def _running(self) -> LoopThread:
        with self._lock:
            if self._refusal is not None:
                raise self._refusal
            if self._host is None or not self._host.is_alive():
                self._host = LoopThread(self._plan.replace())
            return self._host

    def _drain(self) -> None:
        if (host := self._host) is not None and self._refusal is None:
            host.wait_for(lambda: host.runtime._roster.drain(), even_if_closed=True)

    def _before_fork(self) -> None:
        self._lock.acquire()
        if self._host is None or self._host.pause_store():
            _fork.safe.add(self)

    def _after_fork_in_parent(self) -> None:
        if self._host is not None:
            self._host.resume_store()
        self._lock.release()

    def _after_fork_in_child(self) -> None:
        if self._host is not None and self not in _fork.safe:
            self._refusal = JournalError(
                "This process was forked while its journal was open, so using it would damage it."
            )
        if self._host is not None:
            # Its descriptors are the parent's. A finalizer that touched them would stop the
            # parent's work, so this copy is never freed, even at exit.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._host))
        self._host, self._lock = None, threading.Lock()


class SyncTask:
    """`Task` without `await`."""

    def __init__(self, runtime: SyncRuntime, task: Task) -> None:
        self.id = task.id
        self._runtime = runtime
        self._task = task
        self._host = runtime._host

    def __repr__(self) -> str:
        return f"<SyncTask {self.id}>"

    def events(self, *, after: int = 0) -> Iterator[Event]:
        while events := self._do(partial(Task.next_events, after=after)):
            yield from events
            after = events[-1].seq

    def result(self) -> Result:
        return self._do(lambda task: task.result())

    def summary(self) -> TaskSummary:
        return self._do(lambda task: task.summary())

    def settled(self) -> Result:
        return self._do(lambda task: task.settled())

    def cancel(self, *, drain: float = 0, undo: bool | None = None) -> Result:
        return self._do(lambda task: task.cancel(drain=drain, undo=undo))

    def cancel_call(self, call_id: str) -> CallRecord:
        return self._do(lambda task: task.cancel_call(call_id))

    def awaiting(self) -> ApprovalAsked | None:
        return self._do(lambda task: task.awaiting())

    def approve(
        self, call: str | None = None, *, by: str | None = None, note: str = ""
    ) -> ApprovalAsked:
        return self._do(lambda task: task.approve(call, by=by, note=note))

    def deny(
        self, call: str | None = None, *, by: str | None = None, note: str = ""
    ) -> ApprovalAsked:
        return self._do(lambda task: task.deny(call, by=by, note=note))

    def resolve(self, call: str | None = None, *, outcome: Finding, note: str = "") -> Result:
        return self._do(lambda task: task.resolve(call, outcome=outcome, note=note))

    def _do[T](self, work: Callable[[Task], Awaitable[T]]) -> T:
        host = self._host
        if host is not None and host.pid == os.getpid():
            return host.wait_for(lambda: work(self._task), even_if_closed=True)
        return self._runtime.task(self.id)._do(work)


class _Fork(threading.local):
    """The fork that this thread is making."""

    def __init__(self) -> None:
        self.held: list[SyncRuntime] = []
        self.safe: set[SyncRuntime] = set()


_instances: set[SyncRuntime] = set()
_fork = _Fork()


def _before_fork() -> None:
    _fork.held, _fork.safe = [], set()
    # A runtime's own thread can wait for nobody: another fork may be waiting for it.
    if not isinstance(threading.current_thread(), LoopThread):
        for runtime in sorted(_instances.copy(), key=id):  # one order, so that two forks take turns
            runtime._before_fork()
            _fork.held.append(runtime)


def _after_fork_in_parent() -> None:
    while _fork.held:
        _fork.held.pop()._after_fork_in_parent()


def _for_each(action: Callable[[SyncRuntime], None]) -> None:
    for runtime in _instances.copy():
        action(runtime)


if sys.platform != "win32":  # where the import must work, so that `Runtime` can say why it cannot
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=_after_fork_in_parent,
        after_in_child=partial(_for_each, SyncRuntime._after_fork_in_child),
    )
# By the time of `atexit`, thread pools refuse work, so tasks could not even look up a host name.
# This hook runs just before theirs, and in the children of `multiprocessing` too.
threading._register_atexit(_for_each, SyncRuntime._drain)  # type: ignore[attr-defined]
atexit.register(_for_each, SyncRuntime.close)
