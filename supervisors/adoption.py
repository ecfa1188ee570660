"""Puts tasks from plain `asyncio.create_task` into the scope of the work that made them.

Only the user's tasks are adopted. A library's belong to a client that outlives the call, and
cancelling them destroys connection pools.
"""

import asyncio
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from heeler.supervisors.origins import is_user_code
from heeler.supervisors.scope import owning_scope

# These create tasks only because their caller asked: create_task, gather, shield, TaskGroup.
_GO_BETWEENS = frozenset({"asyncio.tasks", "asyncio.taskgroups", "asyncio.base_events"})


class _AdoptingFactory:
    def __init__(self, previous: Callable[..., Any] | None) -> None:
        self.previous = previous
        self.users = 0

    def __call__(self, loop: asyncio.AbstractEventLoop, work: Any, **options: Any) -> Any:
        scope = owning_scope()
        if scope is not None and (
            is_user_code(getattr(work, "cr_frame", None), scope.package)
            or is_user_code(_creator(sys._getframe(1)), scope.package)
        ):
            # Started eagerly, it would run before it is a member, and its children would escape.
            if self.previous is getattr(asyncio, "eager_task_factory", None):
                task = asyncio.Task(work, loop=loop, **options)
            else:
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


@contextmanager
def adopting(loop: asyncio.AbstractEventLoop) -> Iterator[None]:
    """Adopt tasks on this loop. The host's own task factory stays in the chain."""
    factory: Any = loop.get_task_factory()
    if not isinstance(factory, _AdoptingFactory):
        factory = _AdoptingFactory(factory)
        loop.set_task_factory(factory)
    factory.users += 1
    try:
        yield
    finally:
        factory.users -= 1
        previous = factory.previous
        if not factory.users and loop.get_task_factory() is factory:
            loop.set_task_factory(previous)
