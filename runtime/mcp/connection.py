"""The actor that holds one session with a server, and the supervisor that replaces it."""

import asyncio
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from itertools import count
from typing import Literal

import mcp
from mcp import types
from mcp.shared.exceptions import ConnectionClosedError

from heeler.actors.faults import is_fault_status
from heeler.actors.secrets import Secrets
from heeler.actors.toolbox import MAX_TOOLS
from heeler.mcp.exchange import CURRENT, Exchange, Wire
from heeler.mcp.http import HttpWire
from heeler.mcp.link import Link, Session
from heeler.mcp.settings import MCPError, Program
from heeler.mcp.stdio import StdioWire
from heeler.supervisors.actor import Actor
from heeler.supervisors.address import Address
from heeler.supervisors.child import Child
from heeler.supervisors.errors import ActorDeadError
from heeler.supervisors.static import Supervisor
from heeler.supervisors.supervision import SupervisionOptions
lazy from heeler.mcp.server import MCPServer

PROBE_LIMIT = 5.0
"""Seconds for a server to show that it still answers."""

_MAX_PAGES = 1_000
_TO_CLOSE = 2.0
# It never gives up, since that would pass the failure on to the runtime's root.
_RESTARTS = SupervisionOptions(max_restarts=sys.maxsize, backoff=0.05, max_backoff=10.0)


@asynccontextmanager
async def supervised(
    server: MCPServer, root: Supervisor
) -> AsyncIterator[tuple[Link, list[types.Tool]]]:
    """Keep a server connected. Raises `MCPError` if its first start fails."""
    link = Link()
    names = (f"mcp:{server.name}{f'#{n}' if n > 1 else ''}" for n in count(1))
    name = next(name for name in names if name not in root)
    connection = Child("connection", partial(Connection, server, link, root["keeper"]))
    await root.add_child(Child(name, partial(Supervisor, [connection], **_RESTARTS)))
    try:
        listed = await asyncio.shield(link.first_start)
        if isinstance(listed, MCPError):
            raise listed
        yield link, listed
    finally:
        with suppress(ActorDeadError):  # the whole tree has ended
            await root.remove_child(name)
        link.refuse()


class Connection(Actor):
    """Fails when its session is lost. It connects in a task, so as to hold up no supervisor."""

    def __init__(self, server: MCPServer, link: Link, keeper: Address) -> None:
        self._server = server
        self._link = link
        self._keeper = keeper
        self._ready = False
        self._leaving = False

    async def on_start(self) -> None:
        self._wire = self._new_wire()
        self._task = self.spawn(self._live())

    async def on_stop(self) -> None:
        self._leaving = True
        self._link.doubt()
        if self._ready:
            await asyncio.wait([self._task], timeout=_TO_CLOSE)

    async def on_failure(self, error: BaseException) -> None:
        if hasattr(self, "_wire"):
            self._wire.drop("was disconnected, since its actor failed")

    async def _live(self) -> None:
        link, problem = self._link, await self._try_session()
        wire = self._wire
        if not self._ready and isinstance(wire, StdioWire) and self._choked_on_discovery(wire):
            self._wire = self._new_wire()
            problem = await self._try_session("legacy")
        if self._leaving:
            return
        words = f"MCP server {self._server.name!r} {problem}. {self._wire.last_words()}"
        error = MCPError(Secrets(self._server.secrets).hide(words.strip()))
        if not self._ready:
            link.refuse()
        if link.first_start.done():
            raise error
        link.first_start.set_result(error)  # entering the runtime fails, so no restart is wanted

    def _choked_on_discovery(self, wire: StdioWire) -> bool:
        """Old servers exit on a request that they do not know, such as the new handshake."""
        return wire.has_read and not (wire.killed_by_us or self._link.needs_old_handshake)

    async def _try_session(self, mode: Literal["auto", "legacy"] = "auto") -> str:
        """Returns what went wrong. One task has to open and close the SDK's client."""
        link, wire, startup = self._link, self._wire, self._server.startup
        mode = "legacy" if link.needs_old_handshake else mode
        client = mcp.Client(
            wire.open(self.scope), mode=mode, cache=None, validate_tool_results=False
        )
        limit = asyncio.timeout(startup)
        try:
            async with limit, client:
                listed = await _list_tools(client.session)
                limit.reschedule(None)
                self._ready, link.needs_old_handshake = True, mode == "legacy"
                if not link.first_start.done():
                    link.first_start.set_result(listed)
                await self._watch(Session(client.session, wire))
        except Exception as error:
            if limit.expired():
                return f"was not ready within its limit of startup={startup:g} s"
            if wire.lost is None or (wire.killed_by_us and not self._ready):
                wire.drop(f"failed: {_describe(error)}")
                return f"{'failed' if self._ready else 'could not start'}: {_describe(error)}"
        return f"{wire.lost}"

    async def _watch(self, session: Session) -> None:
        """Let calls in for as long as the server answers."""
        link, wire = self._link, session.wire
        link.attention.clear()
        while wire.lost is None and not self._leaving:
            if not link.attention.is_set():
                link.admit(session)
            with suppress(TimeoutError):
                async with asyncio.timeout(link.probe_every):
                    await link.attention.wait()
            await wire.settled()
            link.attention.clear()
            if wire.lost is None and not self._leaving and (why := await self._probe(session)):
                wire.drop(why)

    async def _probe(self, session: Session) -> str | None:
        """Why the server is to be given up, if it is."""
        sdk, exchange = session.sdk, Exchange(session.wire)
        if self._link.busy and self._link.session:
            return None  # its calls will tell, and a server may do one thing at a time
        # Only HTTP has anything to note on it, and stdio would keep it until it is answered.
        token = CURRENT.set(exchange if isinstance(session.wire, HttpWire) else None)
        try:
            async with asyncio.timeout(PROBE_LIMIT):
                if sdk.discover_result is not None and sdk.protocol_version is not None:
                    await sdk.send_discover(sdk.protocol_version)  # this protocol has no ping
                else:
                    await sdk.send_ping()
        except TimeoutError:
            return None if self._link.busy else f"did not answer for {PROBE_LIMIT:g} s"
        except ConnectionClosedError:
            return "could not be reached"
        except mcp.MCPError, ValueError:
            # Any answer will do, unless it refuses the session. Overload spares running calls.
            spared = exchange.status == 429 or (
                is_fault_status(exchange.status) and self._link.busy
            )
            if exchange.status >= 400 and not spared:
                return f"answered with HTTP status {exchange.status}"
        finally:
            CURRENT.reset(token)
        return None

    def _new_wire(self) -> Wire:
        place, max_reply = self._server.place, self._server.max_reply
        if isinstance(place, Program):
            return StdioWire(place, self._keeper, max_reply, self._lost)
        return HttpWire(place, max_reply, self._lost)

    def _lost(self) -> None:
        if self._ready:
            self._link.note_loss()


async def _list_tools(sdk: mcp.ClientSession) -> list[types.Tool]:
    tools: list[types.Tool] = []
    page = None
    for _ in range(_MAX_PAGES):
        listed = await sdk.list_tools(params=page)
        tools += listed.tools
        if len(tools) > MAX_TOOLS:
            break
        if not listed.next_cursor:
            return tools
        page = types.PaginatedRequestParams(cursor=listed.next_cursor)
    raise MCPError(f"it lists more than {MAX_TOOLS:,} tools or {_MAX_PAGES:,} pages of them")


def _describe(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    text = (str(error) or type(error).__name__).removesuffix(".")
    return f"{text} ({error.__cause__})" if str(error.__cause__ or "") else text
