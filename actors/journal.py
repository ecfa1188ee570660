"""The one writer, which commits many tasks' logs at a time."""

import asyncio
import logging
import os
from collections.abc import Sequence
from itertools import islice

from heeler.actors.errors import JournalError
from heeler.actors.observers import Observer
from heeler.actors.secrets import Secrets
from heeler.actors.store import InstantStore, Store, clock_of_store
from heeler.actors.task_log import TaskLog
from heeler.actors.values import to_json
from heeler.supervisors.actor import Actor
from heeler.supervisors.address import Address

logger = logging.getLogger("heeler")

_LINGER = 0.05
"""Seconds for which an event that nobody waits for may stay in memory."""
_RETRY_AFTER = 0.5
_LOGS_PER_COMMIT = 500


class Journal:
    """The logs that have events to store. It outlives the writer, so a crash loses none."""

    def __init__(
        self, store: Store, secrets: Secrets | None, observers: Sequence[Observer] = ()
    ) -> None:
        self.observers = observers
        self.store = store
        self.secrets = secrets
        self.encode = to_json if secrets is None else secrets.to_json_without
        self.loop = asyncio.get_running_loop()
        self.now = clock_of_store(store)
        self.owner = os.urandom(8).hex()
        """The id under which this runtime holds tasks and locks."""
        self.instant = store if isinstance(store, InstantStore) else None
        self.stored_already: asyncio.Future[None] = self.loop.create_future()
        self.stored_already.set_result(None)
        self.writer: Address | None = None
        self.doubted: dict[str, bool] = {}
        """Tasks whose claim failed, and may be stored all the same. True for a submission."""
        self._due: dict[TaskLog, None] = {}
        self._lingering: dict[TaskLog, None] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._writer_called = False
        self.failed_at: float | None = None
        """When a commit was last refused, unless one has been made since."""

    def store_soon(self, log: TaskLog, delay: float = _LINGER) -> None:
        self._lingering[log] = None
        if self._timer is None:
            self._timer = self.loop.call_later(delay, self._stop_lingering)

    def store_now(self, log: TaskLog) -> None:
        if self.instant is not None:
            while log.unstored and log.refusal is None:
                if self.instant.append_now(entry := log.next_entry()):
                    log.confirm(entry.last_seq)
                else:
                    log.supersede()
            return
        self._due[log] = None
        if not self._writer_called:
            self._call_writer()

    async def flush(self) -> None:
        """Make one commit. What falls due meanwhile shares the next."""
        try:
            await self._commit(list(islice(self._due, _LOGS_PER_COMMIT)))
        finally:
            self._writer_called = False
            if self._due:
                self._call_writer()

    async def close(self) -> None:
        """Store what is left, once the writer has stopped."""
        self.writer = None
        try:
            self._stop_lingering()
            while self._due:
                await self.flush()
                await asyncio.sleep(0)  # its waiters may have more to add
        finally:
            if self._timer is not None:
                self._timer.cancel()

    def _call_writer(self) -> None:
        if self.writer is not None and self.writer.alive:
            self._writer_called = True
            self.writer.tell(Flush())

    def _stop_lingering(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        lingering, self._lingering, self._timer = self._lingering, {}, None
        for log in lingering:
            self.store_now(log)

    async def _commit(self, logs: list[TaskLog]) -> None:
        writing = [log for log in logs if log.unstored and not log.refusal]
        entries = [log.next_entry() for log in writing]
        try:
            refused = await self.store.append(entries) if entries else ()
        except JournalError as error:
            if self.failed_at is None:
                logger.error("The journal cannot be written: %s", error)
            self.failed_at = self.now()
            for log in logs:
                del self._due[log]
                log.fail(error)
                if log.refusal is None:
                    self.store_soon(log, _RETRY_AFTER)
            return
        self.failed_at = None
        for log in logs:
            del self._due[log]
            self._lingering.pop(log, None)
        for place, (log, entry) in enumerate(zip(writing, entries, strict=True)):
            if place in refused:
                log.supersede()
            else:
                log.confirm(entry.last_seq)
        for log in logs:
            if log.unstored and not log.refusal:
                (self.store_now if log.waiters else self.store_soon)(log)


class Flush:
    """Tells the writer that logs are due."""


class JournalWriter(Actor):
    def __init__(self, journal: Journal) -> None:
        self._journal = journal

    async def on_start(self) -> None:
        self._journal.writer = self.address
        self.address.tell(Flush())  # whatever an earlier writer left

    async def on_receive(self, message: Flush) -> None:
        await self._journal.flush()
