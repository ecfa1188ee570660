"""Opens a journal's SQLite file, and keeps its connections."""

import asyncio
import os
import sqlite3
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any, Self

import aiosqlite

from heeler.actors.errors import JournalError
from heeler.stores.right_of_way import RightOfWay
from heeler.stores.sqlite_schema import APPLICATION_ID, FORMAT, PREPARE, UPGRADE, UPGRADE_IN_MEMORY

_BUSY_SECONDS = 30.0

_IDENTIFY = """
SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)
FROM pragma_application_id, pragma_user_version
"""


class SQLiteFile:
    """Reads have a connection of their own, so that a long one never delays a commit."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._connections: list[aiosqlite.Connection] = []
        self._reconnecting = asyncio.Lock()
        self._right_of_way = RightOfWay()
        self._refused: list[int] = []
        self._closed = self._inserting = False

    @classmethod
    async def open(cls, where: str, *, create: bool) -> Self:
        store = cls(Path(where).expanduser().absolute())  # noqa: ASYNC240
        with store._trip():
            await store._open(create)
        return store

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
        connections, self._connections = self._connections, []
        try:
            # In turn, or each may leave it to the other to merge the log into the file.
            while connections:
                if stopped := connections.pop(0).stop():
                    await asyncio.wait([stopped])
        finally:
            for each in connections:  # even a cancelled close ends the threads, which block exit
                each.stop()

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
        if application != APPLICATION_ID and not (is_new and create):
            raise JournalError(f"{self._path} is not a Heeler journal. It was left as it is.")
        if not is_new and not 1 <= version <= FORMAT:
            raise JournalError(
                f"{self._path} is in journal format {version}, and this Heeler reads formats "
                f"up to {FORMAT}. Upgrade Heeler. The file was left as it is."
            )
        if create:
            self._writer = await self._connect()
            if is_new:
                self._path.chmod(0o600)
            await self._switch_to_wal()
            await self._writer.create_function("note_refusal", 1, self._note_refusal)
            await self._writer.executescript(PREPARE if version == FORMAT else UPGRADE + PREPARE)
        elif version < FORMAT:
            await self._reader.executescript(UPGRADE_IN_MEMORY)

    def _note_refusal(self, place: int) -> bool:
        """Called by the trigger, in the database's thread."""
        self._refused.append(place)
        return True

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

    async def _insert(self, entries: str, values: Sequence[object]) -> list[int]:
        """Returns the places of the entries that were refused. There is one caller at a time."""
        with self._trip():
            if self._reconnecting.locked() or not self._connections:
                await self._reconnect()
            if self._inserting:  # one that was cancelled may be running still, and noting refusals
                await self._writer.execute_fetchall("SELECT 1")
            self._inserting, self._refused = True, []
            await self._writer.execute_fetchall(entries, values)
            self._inserting = False
        return self._refused

    async def _write(self, statement: str, values: Sequence[object] | Mapping[str, object]) -> int:
        """Returns how many rows were changed."""
        with self._trip():
            if self._reconnecting.locked() or not self._connections:
                await self._reconnect()
            return (await self._writer.execute(statement, values)).rowcount

    async def _select(self, query: str, *values: object) -> list[Any]:
        with self._trip():
            if self._closed:
                # A listener may still be catching up when its runtime closes.
                async with self._connection() as reader:
                    return list(await reader.execute_fetchall(query, values))
            if self._reconnecting.locked() or not self._connections:
                await self._reconnect()
            return list(await self._reader.execute_fetchall(query, values))

    @contextmanager
    def _trip(self) -> Iterator[None]:
        """To the database's thread."""
        try:
            with self._right_of_way:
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
