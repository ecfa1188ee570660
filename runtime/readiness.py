"""Whether a runtime could take a task now: its loop moves, and its store can be written."""

import asyncio

from heeler.actors.errors import JournalError
from heeler.actors.journal import Journal
from heeler.actors.lease import Lease
from heeler.tree import LAG, Tree

_REMEMBER_FAILURE = 5.0
"""Seconds. Not for ever, since a runtime that is sent no tasks makes no commit that could pass."""


class Readiness:
    def __init__(self, journal: Journal, tree: Tree, lease: Lease | None) -> None:
        self._journal = journal
        self._tree = tree
        self._lease = lease
        self._probe: asyncio.Task[bool] | None = None

    async def trouble(self) -> str | None:
        """It names no path or address, since anyone may ask."""
        if self._tree.lags:
            return "The event loop has just been held up."
        if self._probe is None or self._probe.done():  # all who ask meanwhile share one
            self._probe = asyncio.Task(self._can_write())
        done, _ = await asyncio.wait([probe := self._probe], timeout=LAG)
        if not done or probe.cancelled():
            return "The store does not answer."
        if not probe.result():
            return "The store cannot be written."
        return "Its lease has run out." if self._lease and not self._lease.holds else None

    async def close(self) -> None:
        if self._probe is not None and self._probe.cancel():
            await asyncio.wait([self._probe])

    async def _can_write(self) -> bool:
        journal = self._journal
        try:
            await journal.store.probe()
        except JournalError:
            return False
        return journal.failed_at is None or journal.now() - journal.failed_at > _REMEMBER_FAILURE
