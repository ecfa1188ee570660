"""Finds the try that the running code belongs to, at no cost to tries that never ask."""

import asyncio

from heeler.actors.tries import Try
from heeler.supervisors import scope


def current_try() -> Try | None:
    # A thread has only the variable that it inherited. On the loop, the scope knows its own tasks.
    found = scope.owning_scope() if asyncio._get_running_loop() else scope._current.get()
    owner = getattr(found and found._on_error, "__self__", None)
    return owner if isinstance(owner, Try) else None
