"""What a running tool knows about its call, and may ask of the runtime."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

import msgspec

from heeler.supervisors.scope import Scope, ScopeClosed
from heeler.supervisors.timing import Clock

T = TypeVar("T")


class Ticket(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """Whose call this is."""

    key: str
    task_id: str
    version: int
    user: str | None


class Unavailable(msgspec.Struct, frozen=True):
    """Stands in for `deps` where there are none."""

    why: str


class Context:
    """Given to a tool whose first parameter is annotated `Context`.

    When the call is over, or its time is up, whatever could act on the world raises `ScopeClosed`.
    """

    __slots__ = ("_clock", "_deps", "_due", "_scope", "_ticket")

    def __init__(
        self, ticket: Ticket, deps: object, due: float, clock: Clock, scope: Scope | None
    ) -> None:
        self._ticket = ticket
        self._deps = deps
        self._due = due
        self._clock = clock
        self._scope = scope

    @property
    def key(self) -> str:
        """The idempotency key: the same for every try of one intent, and for nothing else."""
        return self._ticket.key

    @property
    def task_id(self) -> str:
        return self._ticket.task_id

    @property
    def version(self) -> int:
        """The task's version, which every journal write carries."""
        return self._ticket.version

    @property
    def user(self) -> str | None:
        return self._ticket.user

    @property
    def remaining(self) -> float:
        """Seconds until this try is stopped."""
        return max(self._due - self._clock(), 0.0)

    @property
    def cancelled(self) -> bool:
        """Whether the call has been told to stop. A tool in a thread has to check this."""
        return self._clock() >= self._due

    @property
    def deps(self) -> Any:
        """The runtime's `deps`; in a worker process, what its pool's `setup` returned."""
        self._check()
        if isinstance(self._deps, Unavailable):
            raise RuntimeError(self._deps.why)
        return self._deps

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Start a task that is part of this call. If it fails, the call fails."""
        try:
            self._check()
            if self._scope is None:
                raise TypeError("ctx.spawn() needs an event loop: make this tool `async def`.")
        except Exception:
            work.close()
            raise
        return self._scope.spawn(work)

    def _check(self) -> None:
        if self.cancelled:
            raise ScopeClosed

    def _fence(self) -> None:
        self._due = float("-inf")
