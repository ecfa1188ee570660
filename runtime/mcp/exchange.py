"""One request to a server, as the wire under the SDK sees it."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from contextvars import ContextVar
from typing import Literal, Protocol

from mcp.client._transport import TransportStreams

from heeler.supervisors.scope import Scope

CURRENT: ContextVar[Exchange | None] = ContextVar("heeler_mcp_exchange", default=None)
"""The SDK keeps request ids to itself, so this is how a wire knows whose request it is sending."""


class Exchange:
    """A member of its try's scope, which therefore waits until the server's work has stopped."""

    kind: Literal["process"] = "process"

    def __init__(self, wire: Wire, on_lost: Callable[[], object] = lambda: None) -> None:
        self._wire = wire
        self.on_lost = on_lost
        """Called if the server dies with this request unanswered."""
        self.ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.reached = False
        """The server may have seen the request."""
        self.oversize = False
        self.in_session = False
        """It was sent with an HTTP session's id."""
        self.status = 0
        """Of the HTTP response, if there was one."""
        self.retry_after: float | None = None

    def __str__(self) -> str:
        return "the MCP server is not confirmed dead"

    def stop(self, grace: float) -> None:
        self._wire.abandon(self, grace)


class Wire(Protocol):
    """One life of a server's process, or one session with a remote server."""

    lost: str | None
    """Why it can take no more requests, in words that a model may see."""
    killed_by_us: bool

    def open(self, scope: Scope) -> AbstractAsyncContextManager[TransportStreams]: ...

    def at_work(self, exchange: Exchange) -> bool:
        """Whether a process of ours may still be working on it."""

    def abandon(self, exchange: Exchange, grace: float) -> None:
        """Nobody waits for its reply any more. See to it that `exchange.ended` comes."""

    async def settled(self) -> None:
        """Wait until abandoned requests have ended, and a lost server has been heard out."""

    def drop(self, why: str) -> None:
        """Give the server up."""

    def last_words(self) -> str:
        """For an error message: what the server printed or answered last."""
