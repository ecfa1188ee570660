"""`ctx.http`: aiohttp, with a tool's limits and key, and no retries of its own."""

import urllib.request
from collections.abc import Awaitable, Callable
from functools import lru_cache, partial, partialmethod
from math import inf
from typing import Any

import aiohttp
from yarl import URL

from heeler.actors.context import Context
from heeler.actors.faults import is_fault_status
from heeler.actors.ticket import Ticket

MAX_BODY = 64 * 2**20
"""Bytes that `read`, `text` and `json` take in, after decompression."""


class ToolHttp:
    """The one pool of connections that all calls on a loop share."""

    def __init__(self) -> None:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),  # a tool's `concurrency` is the limit
            cookie_jar=aiohttp.DummyCookieJar(),  # or one user's cookies would serve the next
            response_class=_Response,
        )

    def client(self, ctx: Context, ticket: Ticket) -> Client:
        return Client(self._session, ctx, ticket)

    async def close(self) -> None:
        await self._session.close()


class Client:
    """Takes the arguments of `aiohttp.ClientSession.request`, and gives its responses."""

    def __init__(self, session: aiohttp.ClientSession, ctx: Context, ticket: Ticket) -> None:
        self._session = session
        self._ctx = ctx
        self._ticket = ticket

    def request(self, method: str, url: str | URL, **options: Any) -> Any:
        """Raises for 408, 429 and 5xx, unless `raise_for_status` says otherwise."""
        self._ctx._check()
        ticket, target = self._ticket, URL(url)
        limits = aiohttp.ClientTimeout(
            connect=ticket.connect_timeout, sock_read=ticket.read_timeout, ceil_threshold=inf
        )
        options.setdefault("timeout", limits)
        options.setdefault("raise_for_status", _raise_for_faults)
        options.setdefault("proxy", _proxy_for(target.scheme, target.host or ""))
        options["middlewares"] = (*options.get("middlewares", ()), self._send)
        return self._session.request(method, target, **options)

    get = partialmethod(request, "GET")
    head = partialmethod(request, "HEAD")
    post = partialmethod(request, "POST")
    put = partialmethod(request, "PUT")
    patch = partialmethod(request, "PATCH")
    delete = partialmethod(request, "DELETE")

    async def _send(
        self,
        request: aiohttp.ClientRequest,
        send: Callable[[aiohttp.ClientRequest], Awaitable[aiohttp.ClientResponse]],
    ) -> aiohttp.ClientResponse:
        self._ctx._check()
        if self._ticket.sends_key:
            request.headers.setdefault("Idempotency-Key", self._ticket.key)
        try:
            response = await send(request)
        except aiohttp.ClientConnectorError:
            raise
        except (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError) as error:
            # On seeing these, aiohttp would send a PUT or DELETE a second time.
            raise aiohttp.ClientConnectionError(str(error)) from error
        self._ctx._deferred.append(partial(_let_go, response))
        return response


class _Response(aiohttp.ClientResponse):
    async def read(self) -> bytes:
        if self._body is None:
            body = bytearray()
            try:
                while chunk := await self.content.readany():
                    body += chunk
                    if len(body) > MAX_BODY:
                        raise ValueError(
                            f"The response is over the limit of {MAX_BODY:,} bytes. "
                            "Stream it from `response.content`."
                        )
            except BaseException:
                self.close()
                raise
            self._body = bytes(body)
        return self._body


def _let_go(response: aiohttp.ClientResponse) -> None:
    response.release()


async def _raise_for_faults(response: aiohttp.ClientResponse) -> None:
    if is_fault_status(response.status):
        response.raise_for_status()


@lru_cache(maxsize=1024)
def _proxy_for(scheme: str, host: str) -> str | None:
    """Cached, since aiohttp's own look-up costs a trip to a thread for every request."""
    return None if urllib.request.proxy_bypass(host) else urllib.request.getproxies().get(scheme)
