"""Makes sure that a database holds a journal that this Heeler can read, or puts one there."""

import re
from importlib.metadata import version
from importlib.resources import files

lazy from procrastinate.schema import SchemaManager

from heeler.actors.errors import JournalError
from heeler.stores.postgres_line import Line, Server
from heeler.stores.sqlite_schema import FORMAT

_STRAY_AT = re.compile(r"\w+://(?:[^@/]*@)?+[^?]*@")
_IDENTIFY = """
SELECT current_setting('server_encoding'), array(
    SELECT relname::text FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
    WHERE nspname = 'heeler'
)
"""
# One string is one transaction, and those who start together take turns.
_INSTALL = """
SELECT pg_advisory_xact_lock(1214604652, 0);
DO $install$ BEGIN
    IF to_regnamespace('heeler') IS NULL THEN
        CREATE SCHEMA heeler;
    END IF;
    IF NOT EXISTS (SELECT FROM pg_tables WHERE schemaname = 'heeler' AND tablename = 'format') THEN
        EXECUTE $schema$ {procrastinate} {journal} $schema$;
        INSERT INTO heeler.format VALUES ({format}, '{version}');
    END IF;
END $install$
"""


def check_url(url: str) -> None:
    """libpq would take part of such a password for the host or database, which errors name."""
    if _STRAY_AT.match(url):
        raise JournalError(
            'store is not a valid PostgreSQL URL. In a name or password, write "@" as %40 and '
            '"/" as %2F.'
        )


async def prepare(line: Line, server: Server, create: bool) -> None:
    [(encoding, tables)] = await line.run(_IDENTIFY)
    if tables and not {"format", "procrastinate_jobs"} <= set(tables):
        raise JournalError(f'The schema "heeler" in {server} is not a Heeler journal.')
    if not tables and not create:
        raise JournalError(f"There is no journal in {server}.")
    if encoding != "UTF8":
        raise JournalError(f"{server} has the encoding {encoding}, and a journal needs UTF8.")
    if not tables:
        await line.run(_installation())
    [(found,)] = await line.run("SELECT version FROM heeler.format")
    if found > FORMAT:
        raise JournalError(
            f"{server} is in journal format {found}, and this Heeler reads formats up to "
            f"{FORMAT}. Upgrade Heeler. The database was left as it is."
        )


def _installation() -> str:
    return _INSTALL.format(
        procrastinate=SchemaManager.get_schema(),
        journal=files("heeler.stores").joinpath("postgres_schema.sql").read_text("utf-8"),
        format=FORMAT,
        version=version("procrastinate"),
    )
