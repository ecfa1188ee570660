"""The handles that `ctx.service` and `ctx.lock` give a tool."""

from collections.abc import Generator
from typing import TYPE_CHECKING, Any, Self

from heeler.actors.requests import FindService, FreeLock, LockTaken, ServiceState, TakeLock
lazy from heeler.actors.context import Context


class Service:
    """A program started with `ctx.service`. In an `async def` tool, await its methods."""

    def __init__(self, ctx: Context, name: str, state: ServiceState) -> None:
        self._ctx = ctx
        self.name = name
        self.pid = state.pid
        self.running = state.running
        """As of the last look."""

    if TYPE_CHECKING:  # one signature serves async tools, which await it, and plain ones

        def __await__(self) -> Generator[Any, None, Self]: ...

    def logs(self) -> Any:
        """The head and tail of all that it has printed."""
        return self._look(stop=False)

    def stop(self) -> Any:
        """Kill its whole tree, and return its logs."""
        return self._look(stop=True)

    def _look(self, *, stop: bool) -> Any:
        self._ctx._check()
        return self._ctx._host.ask(FindService(self.name, stop), self._update)

    def _update(self, state: ServiceState) -> str:
        self.running = state.running
        return state.logs


class Lock:
    """From `ctx.lock`. Use `async with` in an `async def` tool, and `with` in a plain one."""

    token: int
    """Higher for every later holder. A resource that remembers it can refuse an earlier one."""

    def __init__(self, ctx: Context, name: str) -> None:
        self._ctx = ctx
        self.name = name

    def __enter__(self) -> Self:
        if self._ctx._scope is not None:
            raise TypeError("In an `async def` tool, write `async with ctx.lock(name)`.")
        self._take()
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._ctx._write_state_back()  # the next holder has to see it
        finally:
            self._ctx._host.tell(FreeLock(self.token))

    async def __aenter__(self) -> Self:
        await self._take()
        return self

    async def __aexit__(self, *_: object) -> None:
        self.__exit__()

    def _take(self) -> Any:
        self._ctx._check()
        return self._ctx._host.ask(TakeLock(self.name), self._note)

    def _note(self, taken: LockTaken) -> None:
        self.token = taken.token
