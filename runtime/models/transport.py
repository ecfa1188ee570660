"""One streamed HTTP request to a provider, with its failures sorted and named."""

import asyncio
import time
import urllib.request
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from io import BytesIO
from math import inf
from typing import Self

import aiohttp

from heeler.actors.errors import ModelError
from heeler.actors.faults import retry_after
from heeler.models.endpoint import Endpoint
from heeler.models.failures import ErrorEvent, from_event, from_status
from heeler.models.sse import EventParser

MAX_STREAM = 128 * 2**20
"""Bytes in one reply. A token costs a few hundred of them."""
_MAX_ERROR = 2**16
_STALE_WITHIN = 0.5
"""Seconds. A connection that breaks later than this may have delivered the request."""
_BROKEN = (
    aiohttp.ServerDisconnectedError,
    aiohttp.ClientOSError,
    aiohttp.ClientConnectionResetError,
)


class Transport:
    def __init__(self, endpoint: Endpoint, session: aiohttp.ClientSession) -> None:
        self._endpoint = endpoint
        self._session = session
        self._has_answered = False
        # Once here, since aiohttp's own look-up costs a trip to a thread for every request.
        bypass = urllib.request.proxy_bypass(endpoint.host)
        self._proxy = None if bypass else urllib.request.getproxies().get(endpoint.scheme)

    @classmethod
    @asynccontextmanager
    async def open(cls, endpoint: Endpoint) -> AsyncIterator[Self]:
        # The planner keeps the total limit, and bounds how many requests there are.
        timeout = aiohttp.ClientTimeout(
            total=None,
            connect=endpoint.connect_timeout,
            sock_read=endpoint.read_timeout,
            ceil_threshold=inf,
        )
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"Content-Type": "application/json", **endpoint.headers},
            timeout=timeout,
        ) as session:
            yield cls(endpoint, session)

    async def stream(self, body: bytes, on_event: Callable[[bytes], bool]) -> None:
        """Pass each event's data on until `on_event` returns False. Raises `ModelError`."""
        endpoint = self._endpoint
        try:
            async with await self._send(body) as response:
                self._has_answered = True
                if response.status != 200 or response.content_type != "text/event-stream":
                    raise await self._refusal(response)
                await _read_events(response.content, on_event)
        except ErrorEvent as event:
            raise from_event(endpoint, event.report) from None
        except ModelError as error:
            error.args = (endpoint.redact(str(error)),)
            raise
        except aiohttp.ConnectionTimeoutError:
            message = f"No connection to {endpoint.host} within {endpoint.connect_timeout:g} s."
            raise ModelError("connect_timeout", message, retryable=True) from None
        except aiohttp.SocketTimeoutError:
            message = f"{endpoint.host} sent nothing for {endpoint.read_timeout:g} s."
            raise ModelError("read_timeout", message, retryable=True) from None
        except aiohttp.ClientError as error:
            message = endpoint.redact(f"The connection to {endpoint.host} failed: {_why(error)}")
            lasting = isinstance(error, aiohttp.ClientSSLError)
            raise ModelError("connection_error", message, retryable=not lasting) from None

    async def _send(self, body: bytes) -> aiohttp.ClientResponse:
        """llama.cpp offers to keep a connection, then closes it just as it is used again."""
        may_be_reused, began = self._has_answered, time.monotonic()
        try:
            return await self._post(body)
        except _BROKEN as error:
            was_new = not may_be_reused or isinstance(error, aiohttp.ClientConnectorError)
            if was_new or time.monotonic() - began > _STALE_WITHIN:
                raise
        return await self._post(body)

    async def _post(self, body: bytes) -> aiohttp.ClientResponse:
        return await self._session.post(
            self._endpoint.url,
            data=body if len(body) < 2**20 else BytesIO(body),  # large ones go in pieces
            proxy=self._proxy,
            allow_redirects=False,
        )

    async def _refusal(self, response: aiohttp.ClientResponse) -> ModelError:
        if response.status == 200:
            message = f"{self._endpoint.host} sent {response.content_type}, not an event stream."
            return ModelError("bad_reply", message)
        body = b""
        while len(body) < _MAX_ERROR and (more := await response.content.read(_MAX_ERROR)):
            body += more
        text = body.decode(errors="replace")
        return from_status(self._endpoint, response.status, text, retry_after(response.headers))


async def _read_events(content: aiohttp.StreamReader, on_event: Callable[[bytes], bool]) -> None:
    parser, size = EventParser(), 0
    while chunk := await content.readany():
        if (size := size + len(chunk)) > MAX_STREAM:
            raise ModelError("bad_reply", f"The reply is over the limit of {MAX_STREAM:,} bytes.")
        if not all(map(on_event, parser.feed(chunk))):
            break
    if not content.is_eof():
        # The connection can be used again only once its end has arrived.
        try:
            async with asyncio.timeout(0.05):
                await content.wait_eof()
        except TimeoutError, aiohttp.ClientError:
            pass


def _why(error: aiohttp.ClientError) -> str:
    # The text of a response error includes the proxy's URL, and so its password.
    if isinstance(error, aiohttp.ClientResponseError):
        return f"{error.status} {error.message}"
    return str(error) or type(error).__name__
