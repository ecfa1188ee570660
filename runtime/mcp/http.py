"""The wire to a streamable HTTP server: the SDK's transport, on a client that keeps notes."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, Self

import anyio
import httpx2
from anyio.abc import TaskGroup
from mcp.client._transport import TransportStreams, WriteStream
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage

from heeler.actors.faults import retry_after
from heeler.mcp.exchange import CURRENT, Exchange
from heeler.mcp.settings import Endpoint
from heeler.supervisors.scope import Scope
from heeler.supervisors.timing import wake

_NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout)
_TO_SAY_GOODBYE = 1.0
_MAX_CONNECTIONS = 1_000


class HttpWire:
    def __init__(self, endpoint: Endpoint, max_reply: int, on_lost: Callable[[], object]) -> None:
        self._endpoint = endpoint
        self._max_reply = max_reply
        self._on_lost = on_lost
        self._client: _Client | None = None
        self.lost: str | None = None
        self.killed_by_us = False

    @asynccontextmanager
    async def open(self, scope: Scope) -> AsyncIterator[TransportStreams]:
        client = self._client = _Client(self._endpoint, self._max_reply)
        transport = streamable_http_client(
            str(httpx2.URL(self._endpoint.url).copy_with(userinfo=b"")),  # httpx logs its URLs
            http_client=client,
            max_sse_event_size=self._max_reply,
            keep_open_on_network_error=True,
        )
        async with client, transport as (read, write), anyio.create_task_group() as senders:
            yield read, _Outbox(write, senders)
            senders.cancel_scope.cancel()

    def at_work(self, exchange: Exchange) -> bool:
        return False

    def abandon(self, exchange: Exchange, grace: float) -> None:
        wake(exchange.ended)

    async def settled(self) -> None:
        pass

    def drop(self, why: str) -> None:
        if self.lost is None:
            self.lost = why
            self._on_lost()

    def last_words(self) -> str:
        status = self._client.last_status if self._client else 0
        return f"Its last HTTP status was {status}." if status >= 400 else ""


class _Client(httpx2.AsyncClient):
    """The SDK's errors say neither the status nor whether a request was sent."""

    def __init__(self, endpoint: Endpoint, max_reply: int) -> None:
        url = httpx2.URL(endpoint.url)
        super().__init__(
            # Uncompressed, so that the limit on a reply bounds memory too.
            headers={**endpoint.headers, "accept-encoding": "identity"},
            auth=(url.username, url.password) if url.userinfo else None,
            timeout=httpx2.Timeout(None, connect=endpoint.connect_timeout),
            limits=httpx2.Limits(max_connections=_MAX_CONNECTIONS, max_keepalive_connections=20),
        )
        self._max_reply = max_reply
        self.last_status = 0

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        if request.method == "DELETE":
            request.extensions["timeout"] = httpx2.Timeout(_TO_SAY_GOODBYE).as_dict()
        exchange = CURRENT.get()
        # Later requests of an exchange follow a redirect, resume its stream or cancel it.
        first = exchange if exchange and not exchange.reached else None
        if first:
            first.reached, first.in_session = True, "mcp-session-id" in request.headers
        try:
            response = await super().send(request, **options)
        except _NEVER_SENT:
            if first:
                first.reached = False
            raise
        if first:
            first.reached = not response.is_redirect
            first.status, first.retry_after = response.status_code, retry_after(response.headers)
        if request.method == "POST":
            self.last_status = response.status_code
        if exchange or request.method == "POST":
            assert isinstance(response.stream, httpx2.AsyncByteStream)
            response.stream = _Bounded(response.stream, self._max_reply, exchange)
        return response


class _Bounded(httpx2.AsyncByteStream):
    def __init__(self, body: httpx2.AsyncByteStream, limit: int, exchange: Exchange | None) -> None:
        self._body = body
        self._room = limit
        self._exchange = exchange

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self._body:
            self._room -= len(chunk)
            if self._room < 0:
                if self._exchange:
                    self._exchange.oversize = True
                # After any other error, the SDK would resume the stream and read it all again.
                raise httpx2.SSEError("The server's reply is too large.")
            yield chunk

    async def aclose(self) -> None:
        await self._body.aclose()


class _Outbox:
    """Sends cancellations in the background, so that a frozen server cannot hold a stopped call.

    No more pile up than calls were running, since new ones wait for the server's next answer.
    """

    def __init__(self, stream: WriteStream[SessionMessage], senders: TaskGroup) -> None:
        self._stream = stream
        self._senders = senders

    async def send(self, item: SessionMessage, /) -> None:
        if getattr(item.message, "method", None) == "notifications/cancelled":
            self._senders.start_soon(self._send_if_open, item)
        else:
            await self._stream.send(item)

    async def aclose(self) -> None:
        await self._stream.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.aclose()

    async def _send_if_open(self, item: SessionMessage) -> None:
        try:
            await self._stream.send(item)
        except anyio.BrokenResourceError, anyio.ClosedResourceError:
            pass
