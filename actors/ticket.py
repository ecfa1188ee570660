"""What a `Context` is made from: whose call it is, and the way to the runtime."""

from collections.abc import Callable
from typing import Any, Protocol

import msgspec

from heeler.actors.requests import (
    Notice,
    Request,
    StateRequest,
    StateText,
)
lazy from heeler.actors.tool import BaseTool


class Ticket(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """Whose call this is."""

    key: str
    task_id: str
    version: int
    user: str | None
    tmp: str
    connect_timeout: float | None = None
    read_timeout: float | None = None
    sends_key: bool = False
    data: bytes = b"null"

    @classmethod
    def of(
        cls,
        tool: BaseTool,
        key: str,
        task_id: str,
        version: int,
        user: str | None,
        tmp: str,
        data: object = None,
    ) -> Ticket:
        limits = tool.connect_timeout, tool.read_timeout
        json = b"null" if data is None else msgspec.json.encode(data)
        return cls(key, task_id, version, user, tmp, *limits, tool.effect == "keyed", json)


class Unavailable(msgspec.Struct, frozen=True):
    """Stands in for `deps` where there are none."""

    why: str


class Host(Protocol):
    """The way to the runtime from where a tool runs."""

    def ask(self, request: Request, then: Callable[[Any], Any]) -> Any:
        """`then(answer)`: as a coroutine on the tool's loop, and after blocking anywhere else."""

    def ask_now(self, request: StateRequest) -> StateText:
        """For what the host answers without waiting, so that it needs no `await`."""

    def tell(self, notice: Notice) -> None: ...

    def http(self) -> Any:
        """What makes `ctx.http` for the calls on this loop."""

    def expect_clean_up(self) -> None:
        """The tool has deferred something, so a stop should unwind it if it can."""
