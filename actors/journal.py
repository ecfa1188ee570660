"""Each task's log of events, and the one writer that commits many logs at a time."""

import asyncio
import logging
from itertools import islice
from time import time

from msgspec.structs import force_setattr

from heeler.actors.errors import JournalError
from heeler.actors.events import Event, TaskEnded
from heeler.actors.store import Entry, Heading, InstantStore, Store
from heeler.actors.values import to_json
from heeler.supervisors.actor import Actor
from heeler.supervisors.address import Address
from heeler.supervisors.timing import wake

logger = logging.getLogger("heeler")

_LINGER = 0.05
"""Seconds for which an event that nobody waits for may stay in memory."""
_RETRY_AFTER = 0.5
_LOGS_PER_COMMIT = 500
_BYTES_PER_ENTRY = 64 * 2**20


class TaskLog:
    """Numbers a task's events, and holds them until they are stored."""

    __slots__ = (
        "_ended",
        "_heading",
        "_journal",
        "_lines",
        "_listeners",
        "_refusal",
        "_waiters",
        "loop",
        "seq",
        "stored",
        "task_id",
        "version",
    )

    def __init__(self, journal: "Journal", task_id: str, heading: Heading) -> None:
        self.task_id = task_id
        self.loop = journal.loop
        self.version = 1
        self.seq = 0
        self.stored = 0
        self._listeners: set[asyncio.Future[None]] | None = None
        self._journal = journal
        self._heading = heading
        self._lines: list[bytes] = []
        self._waiters: list[tuple[int, asyncio.Future[None]]] = []
        self._ended: TaskEnded | None = None
        self._refusal: JournalError | None = None

    @property
    def ended(self) -> bool:
        return self._ended is not None

    def add(self, event: Event) -> None:
        force_setattr(event, "seq", self.seq + 1)
        force_setattr(event, "at", time())
        force_setattr(event, "version", self.version)
        self._lines.append(to_json(event))
        self.seq += 1
        if self._listeners:
            self._journal.store_now(self)
        elif len(self._lines) == 1 and self._journal.instant is None:
            self._journal.store_soon(self)

    def end(self, event: TaskEnded) -> None:
        self._ended = event
        self.add(event)

    def commit(self) -> asyncio.Future[None]:
        """Done when every event so far is stored. Fails with `JournalError`."""
        if self._refusal is None and self._lines:
            self._journal.store_now(self)
        if self._refusal is None and not self._lines:
            return self._journal.stored_already
        done = self.loop.create_future()
        if self._refusal is not None:
            done.set_exception(self._refusal)
        else:
            self._waiters.append((self.seq, done))
        return done

    async def listen(self) -> None:
        """Wait for the next write. Meanwhile, events are stored without lingering."""
        if self._listeners is None:
            self._listeners = set()
        written = self.loop.create_future()
        self._listeners.add(written)
        if self._lines:
            self._journal.store_now(self)
        try:
            await written
        finally:
            self._listeners.discard(written)

    def wake_listeners(self) -> None:
        for written in self._listeners or ():
            wake(written)

    def _entry(self) -> Entry:
        count, lines = len(self._lines), b"\n".join(self._lines)
        if len(lines) > _BYTES_PER_ENTRY:
            count, lines = 1, self._lines[0]
        last, ended = self.stored + count, self._ended
        status, at = (ended.status, ended.at) if ended and ended.seq <= last else ("running", None)
        return Entry(
            self.task_id, self.stored + 1, last, self.version, lines, self._heading, status, at
        )

    def _confirm(self, seq: int) -> None:
        del self._lines[: seq - self.stored]
        self.stored = seq
        if self._listeners:
            self.wake_listeners()
        while self._waiters and self._waiters[0][0] <= seq:
            wake(self._waiters.pop(0)[1])

    def _fail(self, error: JournalError) -> None:
        if not self.stored:
            # The submitter hears that the task was refused, so it must never appear later.
            self._refusal = error
        waiters, self._waiters = self._waiters, []
        for _, done in waiters:
            if not done.done():
                done.set_exception(error)


class Journal:
    """The logs that have events to store. It outlives the writer, so a crash loses none."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.loop = asyncio.get_running_loop()
        self.instant = store if isinstance(store, InstantStore) else None
        self.stored_already: asyncio.Future[None] = self.loop.create_future()
        self.stored_already.set_result(None)
        self.writer: Address | None = None
        self._due: dict[TaskLog, None] = {}
        self._lingering: dict[TaskLog, None] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._writer_called = False
        self._failing = False

    def store_soon(self, log: TaskLog, delay: float = _LINGER) -> None:
        self._lingering[log] = None
        if self._timer is None:
            self._timer = self.loop.call_later(delay, self._stop_lingering)

    def store_now(self, log: TaskLog) -> None:
        if self.instant is not None:
            while log._lines:
                self.instant.append_now(entry := log._entry())
                log._confirm(entry.last_seq)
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
        """Store what is left, once the writer has stopped, and close the store."""
        self.writer = None
        try:
            self._stop_lingering()
            while self._due:
                await self.flush()
                await asyncio.sleep(0)  # its waiters may have more to add
        finally:
            if self._timer is not None:
                self._timer.cancel()
            await self.store.aclose()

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
        writing = [log for log in logs if log._lines and not log._refusal]
        entries = [log._entry() for log in writing]
        try:
            if entries:
                await self.store.append(entries)
        except JournalError as error:
            if not self._failing:
                logger.error("The journal cannot be written: %s", error)
            self._failing = True
            for log in logs:
                del self._due[log]
                log._fail(error)
                if log.stored:
                    self.store_soon(log, _RETRY_AFTER)
            return
        self._failing = False
        for log in logs:
            del self._due[log]
            self._lingering.pop(log, None)
        for log, entry in zip(writing, entries, strict=True):
            log._confirm(entry.last_seq)
        for log in logs:
            if log._lines and not log._refusal:
                (self.store_now if log._waiters else self.store_soon)(log)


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
