"""The journal in an SQLite file."""

import asyncio
import os
import sqlite3
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any, Self

import aiosqlite

from heeler.actors.errors import JournalError
from heeler.actors.store import Entry, TaskSummary

FORMAT = 1
_APPLICATION_ID = int.from_bytes(b"Heel", "big")
_BUSY_SECONDS = 30.0

_CREATE = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS tasks (
    id TEXT PRIMARY KEY,
    agent TEXT NOT NULL,
    user TEXT,
    prompt TEXT NOT NULL,
    status TEXT NOT NULL,
    submitted_at REAL NOT NULL,
    ended_at REAL,
    version INTEGER NOT NULL
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS events (
    task_id TEXT NOT NULL,
    first_seq INTEGER NOT NULL,
    last_seq INTEGER NOT NULL,
    lines BLOB NOT NULL,
    UNIQUE (task_id, first_seq)
);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT};
COMMIT;
"""

# A batch is one INSERT into this view: atomic without a BEGIN that a cancellation could leave
# open, and a single trip to the database's thread. The view is no part of the file.
_PREPARE = """
PRAGMA synchronous = FULL;
PRAGMA fullfsync = ON;
PRAGMA temp_store = MEMORY;
CREATE TEMP VIEW entries (
    task_id, first_seq, last_seq, version, lines,
    agent, user, prompt, submitted_at, status, ended_at
) AS SELECT 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0;
CREATE TEMP TRIGGER store_entry INSTEAD OF INSERT ON entries BEGIN
    INSERT OR REPLACE INTO events VALUES (NEW.task_id, NEW.first_seq, NEW.last_seq, NEW.lines);
    INSERT INTO tasks VALUES (
        NEW.task_id, NEW.agent, NEW.user, NEW.prompt,
        NEW.status, NEW.submitted_at, NEW.ended_at, NEW.version
    ) ON CONFLICT (id) DO UPDATE SET status = NEW.status, ended_at = NEW.ended_at
    WHERE status != NEW.status;
END;
"""
_ROW = "(?,?,?,?,?,?,?,?,?,?,?)"

_IDENTIFY = """
SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)
FROM pragma_application_id, pragma_user_version
"""
_READ = """
SELECT lines FROM events
WHERE task_id = ? AND last_seq > ? AND first_seq >= coalesce(
    (SELECT max(first_seq) FROM events WHERE task_id = ? AND first_seq <= ?), 0
) ORDER BY first_seq LIMIT 64
"""
_SUMMARIES = "SELECT id, agent, user, prompt, status, submitted_at, ended_at FROM tasks"


class SQLiteStore:
    """Reads have a connection of their own, so that a long one never delays a commit."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._connections: list[aiosqlite.Connection] = []
        self._reconnecting = asyncio.Lock()
        self._closed = False

    @classmethod
    async def open(cls, where: str, *, create: bool) -> Self:
        store = cls(Path(where).expanduser().absolute())  # noqa: ASYNC240
        with store._explained():
            await store._open(create)
        return store

    async def append(self, entries: Sequence[Entry]) -> None:
        values: list[Any] = []
        for entry in entries:
            heading = entry.heading
            values += (entry.task_id, entry.first_seq, entry.last_seq, entry.version, entry.lines)
            values += (heading.agent, heading.user, heading.prompt, heading.submitted_at)
            values += (entry.status, entry.ended_at)
        insert = "INSERT INTO entries VALUES " + ",".join([_ROW] * len(entries))
        with self._explained():
            if self._reconnecting.locked() or not self._connections:
                await self._reconnect()
            await self._writer.execute_fetchall(insert, values)

    async def read(self, task_id: str, after: int) -> list[bytes]:
        return [lines for (lines,) in await self._select(_READ, *(task_id, after) * 2)]

    async def summary(self, task_id: str) -> TaskSummary | None:
        rows = await self._select(f"{_SUMMARIES} WHERE id = ?", task_id)
        return TaskSummary(*rows[0]) if rows else None

    async def summaries(self, limit: int) -> list[TaskSummary]:
        rows = await self._select(f"{_SUMMARIES} ORDER BY id DESC LIMIT ?", limit)
        return [TaskSummary(*row) for row in rows]

    @asynccontextmanager
    async def paused(self) -> AsyncIterator[None]:
        async with self._reconnecting:
            await self._disconnect()
            yield

    async def aclose(self) -> None:
        self._closed = True
        await self._disconnect()

    async def _reconnect(self) -> None:
        async with self._reconnecting:
            if not (self._connections or self._closed):
                await self._open(create=True)

    async def _disconnect(self) -> None:
        # `stop` acts at once, so even a cancelled close ends the threads, which would block exit.
        connections, self._connections = self._connections, []
        stopping = [stopped for each in connections if (stopped := each.stop())]
        if stopping:
            await asyncio.wait(stopping)

    async def _open(self, create: bool) -> None:
        try:
            await self._prepare(create)
        except BaseException:
            await self._disconnect()
            raise

    async def _prepare(self, create: bool) -> None:
        if create:
            _create_private(self._path)
        elif not self._path.is_file():
            raise JournalError(f"There is no journal at {self._path}.")
        self._reader = await self._connect()
        # Identify the file before anything writes to it.
        [(application, version, objects)] = await self._reader.execute_fetchall(_IDENTIFY)
        is_new = not application and not objects
        if application != _APPLICATION_ID and not (is_new and create):
            raise JournalError(f"{self._path} is not a Heeler journal. It was left as it is.")
        if not is_new and version != FORMAT:
            raise JournalError(
                f"{self._path} is in journal format {version}, and this Heeler reads format "
                f"{FORMAT}. Upgrade Heeler. The file was left as it is."
            )
        if create:
            self._writer = await self._connect()
            if is_new:
                self._path.chmod(0o600)
            await self._switch_to_wal()
            await self._writer.executescript(_CREATE + _PREPARE if is_new else _PREPARE)

    def _connection(self) -> aiosqlite.Connection:
        return aiosqlite.connect(
            f"{self._path.as_uri()}?mode=rw", uri=True, isolation_level=None, timeout=_BUSY_SECONDS
        )

    async def _connect(self) -> aiosqlite.Connection:
        self._connections.append(await self._connection())
        return self._connections[-1]

    async def _switch_to_wal(self) -> None:
        """Under contention this fails at once, despite the busy timeout."""
        for tries_left in reversed(range(int(_BUSY_SECONDS / 0.05))):
            try:
                await self._writer.execute_fetchall("PRAGMA journal_mode = WAL")
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or not tries_left:
                    raise
                await asyncio.sleep(0.05)

    async def _select(self, query: str, *values: object) -> list[Any]:
        with self._explained():
            if self._closed:
                # A listener may still be catching up when its runtime closes.
                async with self._connection() as reader:
                    return list(await reader.execute_fetchall(query, values))
            if self._reconnecting.locked() or not self._connections:
                await self._reconnect()
            return list(await self._reader.execute_fetchall(query, values))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, ValueError) as error:
            raise JournalError(f"The journal at {self._path} failed: {error}") from error


def _create_private(path: Path) -> None:
    """SQLite gives its side files the permissions of this one."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        # Only a new file: closing any descriptor drops this process's locks on an existing one.
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
    except FileExistsError:
        pass
