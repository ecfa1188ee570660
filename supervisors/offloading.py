"""Lets a scope see the threads that work uses through `asyncio.to_thread` and `run_in_executor`.

They cannot be stopped. But they can be waited for, kept from starting, and reported.
"""

import asyncio
import threading
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

from heeler.supervisors.timing import post, wake


class Offloaded:
    """Wraps a function on its way to a thread pool."""

    kind: Literal["thread"] = "thread"

    def __init__(self, function: Callable[..., Any], loop: asyncio.AbstractEventLoop) -> None:
        self._function = function
        self._loop = loop
        self._claim = threading.Lock()
        """Taken by whichever comes first: the start, or a stop."""
        self.ended: asyncio.Future[None] = loop.create_future()

    def __str__(self) -> str:
        function = self._function
        if isinstance(function, partial):  # `to_thread` passes partial(context.run, function)
            function = next(filter(callable, function.args), function.func)
        return f"{getattr(function, '__qualname__', 'a function')} is still running in a thread"

    def __call__(self, *args: Any) -> Any:
        if not self._claim.acquire(blocking=False):
            return None
        try:
            return self._function(*args)
        finally:
            post(self._loop, wake, self.ended)

    def stop(self, grace: float = 0) -> None:
        if self._claim.acquire(blocking=False):
            self.future.cancel()
            wake(self.ended)

    def follow(self, future: asyncio.Future[Any]) -> None:
        """If whoever waits for it gives up before it starts, it never does."""
        self.future = future
        future.add_done_callback(lambda _: self.stop())
