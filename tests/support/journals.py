"""Looks into a journal's file from outside."""

import sqlite3
from contextlib import aclosing, closing

from heeler.doctor import examine
from heeler.stores import open_store


def sql(path, statement, *values):
    with closing(sqlite3.connect(path, isolation_level=None, timeout=20)) as connection:
        return connection.execute(statement, values).fetchall()


async def findings(path, task_id=None):
    async with aclosing(await open_store(path, create=False)) as store:
        return (await examine(store, task_id)).findings
