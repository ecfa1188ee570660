"""What a server's tools and its connection know together. It outlives restarts."""

import asyncio
from collections import OrderedDict
from typing import NamedTuple

from mcp import ClientSession, types

from heeler.actors.errors import Retry
from heeler.mcp.exchange import Wire
from heeler.mcp.settings import MCPError

_MAX_TASKS = 100_000
"""Those remembered as having used the server. The least recent is forgotten."""


class Session(NamedTuple):
    sdk: ClientSession
    wire: Wire


class Link:
    def __init__(self) -> None:
        self.first_start: asyncio.Future[list[types.Tool] | MCPError] = (
            asyncio.get_running_loop().create_future()
        )
        self.session: Session | None = None
        """None while the server is starting, in doubt or down."""
        self.down = False
        """Its last start failed, so calls do not wait for the next."""
        self.busy = 0
        """Calls under way."""
        self.probe_every = 30.0
        self.needs_old_handshake = False
        self.attention = asyncio.Event()
        """Wakes the connection."""
        self._decided = asyncio.Event()
        self._losses = 0
        self._losses_known: OrderedDict[str, int] = OrderedDict()

    async def wait(self) -> Session | None:
        """None if the server is down."""
        while self.session is None and not self.down:
            self._decided.clear()
            await self._decided.wait()
        return self.session

    def admit(self, session: Session) -> None:
        self.session, self.down = session, False
        self._decided.set()

    def refuse(self) -> None:
        self.session, self.down = None, True
        self._decided.set()

    def doubt(self) -> None:
        """Hold new calls back until the server has shown that it still answers."""
        self.session = None
        self.attention.set()

    def note_loss(self) -> None:
        self._losses += 1
        self.doubt()

    def note_use(self, task_id: str) -> None:
        known = self._losses_known
        known.setdefault(task_id, self._losses)
        known.move_to_end(task_id)
        if len(known) > _MAX_TASKS:
            known.popitem(last=False)

    def has_news_for(self, task_id: str) -> bool:
        """Whether the server has lost its state since this task began to use it, or was told."""
        return self._losses_known.get(task_id, self._losses) != self._losses

    def note_told(self, task_id: str) -> None:
        self._losses_known[task_id] = self._losses

    async def check_health(self) -> None:
        """The health check of every tool. The connection probes once for them all."""
        if self.down:
            raise Retry("Its MCP server is down.")
