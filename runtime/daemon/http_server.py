"""Runs uvicorn on a socket, with limits on what a client may do before its request is whole."""

import asyncio
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEAD = 64 * 2**10
HEAD_WITHIN = 30.0

_IDLE_FOR = 75
"""Seconds. Longer than proxies keep a connection, so that none reuses one just as it closes."""
_TO_SEND_THE_REST = 2


class _Protocol(HttpToolsProtocol):
    """The parser would take in headers without end, before anyone has shown a token."""

    _head: int | None = 0
    """Its bytes so far, or None during a body."""
    _patience: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._expect_head()

    def connection_lost(self, error: Exception | None) -> None:
        self._stop_expecting()
        super().connection_lost(error)

    def data_received(self, data: bytes | memoryview) -> None:
        if self._head is not None:
            self._head += len(data)
        super().data_received(data)
        if self._head and self._head > MAX_HEAD:
            self.send_400_response(f"The headers are over the limit of {MAX_HEAD:,} bytes.")
        elif self._head:
            self._expect_head()

    def on_headers_complete(self) -> None:
        self._head = None
        self._stop_expecting()
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._head = 0
        super().on_message_complete()

    def _expect_head(self) -> None:
        self._patience = self._patience or self.loop.call_later(HEAD_WITHIN, self.transport.close)

    def _stop_expecting(self) -> None:
        if self._patience is not None:
            self._patience.cancel()
            self._patience = None


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Its own handling would cut off waiting clients first, and so cancel their tasks."""
        yield


@asynccontextmanager
async def serving(app: ASGIApp, listener: socket.socket) -> AsyncIterator[None]:
    config = uvicorn.Config(
        app,
        http=_Protocol,
        ws="none",
        interface="asgi3",
        lifespan="off",
        log_config=None,
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_IDLE_FOR,
        timeout_graceful_shutdown=3 * _TO_SEND_THE_REST,
    )
    server = _Server(config)
    running = asyncio.Task(server.serve([listener]))
    try:
        yield
    finally:
        server.should_exit = True
        await asyncio.wait([running], timeout=_TO_SEND_THE_REST)
        for stalled in list(server.server_state.connections):
            stalled.transport.abort()
        await running
