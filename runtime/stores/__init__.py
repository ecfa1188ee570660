"""Where the journal is kept."""

import os
import re
from importlib.util import find_spec

from heeler.actors.errors import JournalError
from heeler.actors.store import Store
lazy from heeler.stores.memory import MemoryStore
lazy from heeler.stores.postgres import PostgresStore
lazy from heeler.stores.sqlite import SQLiteStore

DEFAULT_STORE = ".heeler/journal.db"


def is_postgres(where: str | os.PathLike[str]) -> bool:
    return os.fspath(where).startswith(("postgresql://", "postgres://"))


async def open_store(where: str | os.PathLike[str], *, create: bool = True) -> Store:
    """`where` is the path of an SQLite file, a PostgreSQL URL, or ":memory:"."""
    where = os.fspath(where)
    if where == ":memory:":
        return MemoryStore()
    if is_postgres(where):
        if not (find_spec("procrastinate") and find_spec("psycopg")):
            raise JournalError("For PostgreSQL, install Heeler with its `cluster` extra.")
        return await PostgresStore.open(where, create=create)
    if not where or re.search(r"://|(^|\s)(host|dbname|password) ?=", where):
        # Not the text itself, which may hold a password.
        raise JournalError('store must be the path of a file, a postgresql:// URL or ":memory:".')
    return await SQLiteStore.open(where, create=create)
