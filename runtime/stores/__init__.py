"""Where the journal is kept."""

import os

from heeler.actors.errors import JournalError
from heeler.actors.store import Store

DEFAULT_STORE = ".heeler/journal.db"


async def open_store(where: str | os.PathLike[str], *, create: bool = True) -> Store:
    """`where` is the path of an SQLite file, or ":memory:"."""
    where = os.fspath(where)
    if where == ":memory:":
        from heeler.stores.memory import MemoryStore

        return MemoryStore()
    if not where or "://" in where:
        # Not the text itself, which may hold a password.
        raise JournalError(
            'store must be the path of a file or ":memory:", and not a URL or empty.'
        )
    from heeler.stores.sqlite import SQLiteStore

    return await SQLiteStore.open(where, create=create)
