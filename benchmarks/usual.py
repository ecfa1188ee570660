"""The task that every side runs: the model asks for `noop` three times, and then answers."""

import sqlite3
from collections.abc import Awaitable, Callable
from contextlib import closing
from typing import NamedTuple

EXPECTED = ("done", [1, 2, 3])
COMPLETED = "SELECT count(*) FROM tasks WHERE status = 'completed'"


async def _go_on(_number):
    pass


class Script(NamedTuple):
    """A probe that has to hold tasks at some point waits in one of the two hooks."""

    calls: int = 3
    in_model: Callable[[int], Awaitable] = _go_on
    """Awaited in each model call with its turn, from 1."""
    in_tool: Callable[[int], Awaitable] = _go_on

    @property
    def expected(self):
        return "done", list(range(1, self.calls + 1))

    async def reply(self, results):
        """The argument of the call that follows so many results, or None for the answer."""
        await self.in_model(results + 1)
        return results + 1 if results < self.calls else None

    @property
    def noop(self):
        async def noop(n: int) -> int:
            """Give back a number."""
            await self.in_tool(n)
            return n

        return noop


def check(got, expected):
    if got != expected:
        raise AssertionError(f"Expected {expected!r:.500}, got {got!r:.500}")


def check_stored(path, query, expected):
    with closing(sqlite3.connect(path)) as database:
        [(stored,)] = database.execute(query)
        [(mode,)] = database.execute("PRAGMA journal_mode")
    if (stored, mode) != (expected, "wal"):
        raise AssertionError(f"{stored} of {expected} tasks are stored, in mode {mode}")


def check_synchronous(connection):
    check(connection.execute("PRAGMA synchronous").fetchone(), (2,))  # FULL
