"""One connection to PostgreSQL, which outlasts a restart of the server."""

import asyncio
import os
import socket
import time
from collections.abc import Awaitable, Sequence
from contextlib import suppress
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from heeler.actors.errors import JournalError
from heeler.actors.text import first_line

Connection = psycopg.AsyncConnection[tuple[Any, ...]]

PATIENCE = 30.0
"""Seconds from the start of an outage for which statements are tried again."""

_PAUSE = 0.1
_USUAL = {"connect_timeout": "5", "application_name": "heeler"}
# The tables are small when a statement is planned, and the plan is kept while they grow.
_SETTINGS = """
SET search_path = heeler; SET enable_seqscan = off; SET jit = off;
SET client_encoding = 'UTF8'; SET default_transaction_isolation = 'read committed';
SELECT set_config('synchronous_commit', 'on', false)
WHERE current_setting('synchronous_commit') = 'off'
"""
# A statement that was given up may still be on its way, or waiting for a lock, and must not run
# after later ones. Each line has a lock, by which it finds its last session and sees it end.
_SUCCEED = """;
SELECT pg_terminate_backend(pid) FROM pg_locks
WHERE locktype = 'advisory' AND objsubid = 1 AND (classid::bigint << 32 | objid::bigint) = {line};
SELECT pg_advisory_lock({line})
"""


class Server:
    """Where the database is, and since when it has been out of reach."""

    def __init__(self, url: str) -> None:
        try:
            self._options: dict[str, Any] = _USUAL | conninfo_to_dict(url)
        except psycopg.Error:
            # Not the parser's own words, which may quote the password.
            raise JournalError("store is not a valid PostgreSQL URL.") from None
        self.patience = 0.0
        self.down_since: float | None = None

    def __str__(self) -> str:
        host, name = self._options.get("host", "localhost"), self._options.get("dbname", "")
        return f"PostgreSQL at {host.rpartition('@')[2]}/{name}"

    async def connect(self, line: int | None = None) -> Connection:
        settings = _SETTINGS if line is None else _SETTINGS + _SUCCEED.format(line=line)
        connection = await Connection.connect(autocommit=True, **self._options)
        try:
            await bounded(connection, connection.execute(settings.encode()), 5.0)
        except BaseException:
            await connection.close()
            raise
        return connection


class Line:
    """Its statements run in the order asked. Each must be harmless if it runs twice."""

    def __init__(self, server: Server, *, silence: float = 20.0, patient: bool = True) -> None:
        """After `silence` seconds without an answer, the connection counts as lost."""
        self._server = server
        self._id = int.from_bytes(os.urandom(8)) >> 1
        self._silence = silence
        self._patient = patient
        self._connection: Connection | None = None
        self._turn = asyncio.Lock()
        self._under_way: asyncio.Task[list[Any]] | None = None
        self._closed = False
        self.losses = 0
        """How often a statement may have run without its caller hearing of that."""

    async def run(self, statement: str, *values: object) -> list[Any]:
        server, tried_again = self._server, False
        while True:
            try:
                await self._turn.acquire()
                was_connected = self._connection is not None
                # psycopg meets a cancellation by waiting for the server, which may never answer.
                self._under_way = asyncio.Task(self._try(statement, values))
                self._under_way.add_done_callback(self._end_turn)
                rows = await asyncio.shield(self._under_way)
                server.down_since = None
                return rows
            except asyncio.CancelledError:
                self.losses += 1
                raise
            except (psycopg.Error, UnicodeError) as error:
                self.losses += 1
                if _may_pass(error):
                    server.down_since = server.down_since or time.monotonic()
                    patience = server.patience if self._patient and not self._closed else 0
                    # A connection is found to be dead only when it is used, so try a new one.
                    stale = was_connected and not tried_again
                    if stale or time.monotonic() < server.down_since + patience:
                        await asyncio.sleep(_PAUSE * tried_again)
                        tried_again = True
                        continue
                raise JournalError(
                    f"The journal in {server} failed: {first_line(str(error))}"
                ) from None

    async def close(self) -> None:
        """A later statement, as from a listener that is catching up, connects for itself."""
        self._closed = True
        if self._under_way is None:
            await self._disconnect()
        else:
            if self._connection is not None:
                _cut(self._connection)
            else:
                self._under_way.cancel()
            await asyncio.wait([self._under_way])

    async def _try(self, statement: str, values: Sequence[object]) -> list[Any]:
        try:
            connection = self._connection or await self._server.connect(self._id)
            self._connection = connection
            asking = connection.execute(statement.encode(), values or None, binary=bool(values))
            cursor = await bounded(connection, asking, self._silence)
            return await cursor.fetchall() if cursor.rownumber is not None else []
        except asyncio.CancelledError:
            raise psycopg.OperationalError("the connection was closed") from None
        finally:
            if self._closed or (self._connection and self._connection.closed):
                await self._disconnect()

    def _end_turn(self, tried: asyncio.Task[list[Any]]) -> None:
        self._under_way = None
        self._turn.release()
        if not tried.cancelled():
            tried.exception()  # its caller may have left

    async def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            await connection.close()


async def bounded[T](connection: Connection, work: Awaitable[T], seconds: float) -> T:
    alarm = asyncio.get_running_loop().call_later(seconds, _cut, connection)
    try:
        return await work
    finally:
        alarm.cancel()


def _cut(connection: Connection) -> None:
    """Whoever waits on it then gets the usual error for a lost connection."""
    with suppress(OSError, psycopg.Error), socket.socket(fileno=os.dup(connection.fileno())) as it:
        it.shutdown(socket.SHUT_RDWR)


def _may_pass(error: Exception) -> bool:
    """A lost connection, a server that is starting or stopping, or a deadlock."""
    state = getattr(error, "sqlstate", None)
    if state is None:
        return isinstance(error, psycopg.OperationalError)
    return bool(state.startswith(("08", "40", "57P", "53300")))
