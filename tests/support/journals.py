"""Looks into a journal from outside."""

import sqlite3
from contextlib import aclosing, closing

import psycopg

from heeler.doctor import examine
from heeler.stores import is_postgres, open_store

_AS_IN_SQLITE = """
CREATE TEMP VIEW unsettled AS SELECT id AS task_id, needs, owner FROM tasks WHERE needs != 'nothing'
"""
_ASTRAY = """
SELECT tasks.id, needs, owner, jobs.id, jobs.status FROM tasks
FULL JOIN procrastinate_jobs AS jobs ON jobs.id = job
LEFT JOIN owners ON worker = worker_id AND jobs.status = 'doing'
WHERE CASE needs
    WHEN 'owner' THEN args ->> 'task_id' = tasks.id AND owners.id = owner
    WHEN 'adoption' THEN args ->> 'task_id' = tasks.id AND owner IS NULL
        AND (jobs.status = 'todo' OR owners.id IS NOT NULL)
    ELSE jobs.id IS NULL AND job IS NULL AND owner IS NULL
END IS NOT TRUE
"""


def sql(store, statement, *values):
    if is_postgres(store):
        with psycopg.connect(store, autocommit=True) as connection:
            connection.execute("SET search_path = heeler")
            if "unsettled" in statement:
                connection.execute(_AS_IN_SQLITE)
            cursor = connection.execute(statement.replace("?", "%s", len(values)), values or None)
            return cursor.fetchall() if cursor.description else []
    with closing(sqlite3.connect(store, isolation_level=None, timeout=20)) as connection:
        return connection.execute(statement, values).fetchall()


def jobs_astray(database):
    """Tasks that lack the Procrastinate job that they need, and jobs that no task needs."""
    installed = sql(database, "SELECT to_regclass('procrastinate_jobs') IS NOT NULL") == [(True,)]
    return sql(database, _ASTRAY) if installed else []


def end_leases(store):
    long_ago = "UPDATE procrastinate_workers SET last_heartbeat = 'epoch'"
    sql(store, long_ago if is_postgres(store) else "UPDATE owners SET expires_at = 0")


async def findings(store, task_id=None):
    async with aclosing(await open_store(store, create=False)) as opened:
        return (await examine(opened, task_id)).findings
