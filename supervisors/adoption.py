"""Puts the tasks, threads and subprocesses of plain asyncio calls into the caller's scope.

Only the user's tasks and threads are adopted. A library's belong to a client that outlives the
call, and cancelling them destroys connection pools.
"""

import asyncio
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from types import FrameType
from typing import Any

from heeler.supervisors.offloading import Offloaded
from heeler.supervisors.origins import is_user_code
from heeler.supervisors.processes.subprocesses import adopting_subprocesses
from heeler.supervisors.scope import owning_scope

# These create tasks only because their caller asked: create_task, gather, shield, TaskGroup.
_GO_BETWEENS = frozenset(
    {"asyncio.tasks", "asyncio.taskgroups", "asyncio.base_events", "asyncio.threads"}
)


class _AdoptingFactory:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.previous: Callable[..., Any] | None = loop.get_task_factory()
        self.replaced = {name: vars(loop).get(name) for name in _WRAPPERS}
        """Methods that the host had itself set on the loop."""
        self.users = 0

    def __call__(self, loop: asyncio.AbstractEventLoop, work: Any, **options: Any) -> Any:
        scope = owning_scope()
        if scope is not None and (
            is_user_code(getattr(work, "cr_frame", None), scope.package)
            or is_user_code(_creator(sys._getframe(1)), scope.package)
        ):
            # Started eagerly, it would run before it is a member, and its children would escape.
            if self.previous is asyncio.eager_task_factory or options.get("eager_start"):
                options["eager_start"] = False
            task = self._create(loop, work, options)
            scope.adopt(task)
            return task
        return self._create(loop, work, options)

    def _create(self, loop: asyncio.AbstractEventLoop, work: Any, options: dict[str, Any]) -> Any:
        if self.previous is None:
            return asyncio.Task(work, loop=loop, **options)
        return self.previous(loop, work, **options)


def _creator(frame: FrameType | None) -> FrameType | None:
    while frame is not None and frame.f_globals.get("__name__") in _GO_BETWEENS:
        frame = frame.f_back
    return frame


def _adopting_threads(run_in_executor: Callable[..., Any]) -> Callable[..., Any]:
    def run_in_scope(executor: Executor | None, func: Callable[..., Any], *args: Any) -> Any:
        scope = owning_scope()
        if (
            scope is None
            or not (executor is None or isinstance(executor, ThreadPoolExecutor))
            or not is_user_code(_creator(sys._getframe(1)), scope.package)
        ):
            return run_in_executor(executor, func, *args)
        scope.check_open()
        offloaded = Offloaded(func, asyncio.get_running_loop())
        offloaded.follow(run_in_executor(executor, offloaded, *args))
        scope.hold(offloaded)
        return offloaded.future

    return run_in_scope


_WRAPPERS: dict[str, Callable[..., Any]] = {
    "subprocess_exec": adopting_subprocesses,
    "subprocess_shell": adopting_subprocesses,
    "run_in_executor": _adopting_threads,
}
_installed: dict[asyncio.AbstractEventLoop, _AdoptingFactory] = {}


@contextmanager
def adopting(loop: asyncio.AbstractEventLoop) -> Iterator[None]:
    """Adopt what work starts on this loop. The host's own task factory stays in the chain."""
    if loop not in _installed:
        _installed[loop] = _AdoptingFactory(loop)
        loop.set_task_factory(_installed[loop])
        for name, wrap in _WRAPPERS.items():
            setattr(loop, name, wrap(getattr(loop, name)))
    factory = _installed[loop]
    factory.users += 1
    try:
        yield
    finally:
        factory.users -= 1
        if not factory.users:
            del _installed[loop]
            for name, method in factory.replaced.items():
                delattr(loop, name)
                if method is not None:
                    setattr(loop, name, method)
            if loop.get_task_factory() is factory:
                loop.set_task_factory(factory.previous)
