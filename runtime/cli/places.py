"""Finds the journal or the daemon that a command is meant for."""

import ipaddress
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager, suppress
from pathlib import Path
from typing import Annotated, cast
from urllib.parse import urlsplit

import typer

from heeler.cli.output import UsageError, carry_out, fail
from heeler.cli.tokens import given_token, kept_token
from heeler.stores import DEFAULT_STORE, open_store
lazy from heeler.config import read_store
lazy from heeler.desk.desk import Desk
lazy from heeler.desk.forms import Listing
lazy from heeler.desk.reader import Reader
lazy from heeler.desk.remote import RemoteDesk
lazy from heeler.runtime import Runtime

USUAL_CONFIG = "heeler.toml"

AppArgument = Annotated[
    str, typer.Argument(metavar="APP", help="A TOML file, or an agent as module:attribute.")
]
EnvOption = Annotated[str | None, typer.Option(metavar="NAME", help="An overlay of the TOML file.")]
StoreOption = Annotated[
    str | None, typer.Option(metavar="FILE", help="The journal: its file or URL, or a config file.")
]
UrlOption = Annotated[str | None, typer.Option(metavar="URL", help="A running daemon.")]


def ask[T](
    store: str | None,
    url: str | None,
    request: Callable[[Desk], Awaitable[T]],
    *,
    acts: bool = False,
) -> T:
    """Unless it `acts`, a request may use only the methods of `Reader`."""

    async def at_the_desk() -> T:
        async with _desk(store, url, acts) as desk:
            return await request(desk)

    return carry_out(at_the_desk())


def complete_id(context: typer.Context, incomplete: str) -> list[str]:
    with suppress(typer.Exit):
        place = context.params.get("store"), context.params.get("url")
        page = ask(*place, lambda desk: desk.tasks(Listing(limit=200)))
        return [task.id for task in page.tasks if task.id.startswith(incomplete)]
    return []


IdArgument = Annotated[str, typer.Argument(metavar="ID", autocompletion=complete_id)]


@asynccontextmanager
async def daemon_at(url: str) -> AsyncIterator[Desk]:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.username:
        raise UsageError("A daemon's URL is like http://127.0.0.1:8000, with no user or password.")
    token = given_token() or (kept_token() if is_loopback(parts.hostname) else None)
    async with aclosing(RemoteDesk(parts._replace(query="", fragment="").geturl(), token)) as desk:
        yield cast("Desk", desk)


def daemon_url(url: str | None) -> str:
    """For the commands that mean nothing to a store."""
    return url or os.environ.get("HEELER_URL") or fail("Name the daemon, with --url or HEELER_URL.")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def is_config(name: str) -> bool:
    return name.lower().endswith(".toml") and "://" not in name


def journal_named(store: str) -> str:
    if not is_config(store):
        return store
    return read_store(store)


@asynccontextmanager
async def _desk(store: str | None, url: str | None, acts: bool) -> AsyncIterator[Desk]:
    if not (store or url):
        store, url = os.environ.get("HEELER_STORE"), os.environ.get("HEELER_URL")
        store = None if url else store
    if store and url:
        raise UsageError("Give --store or --url, not both.")
    if url:
        async with daemon_at(url) as desk:
            yield desk
        return
    where = journal_named(store or _usual_store())
    # First without a runtime, since a mistyped path must not make a new journal.
    async with aclosing(await open_store(where, create=False)) as opened:
        if not acts:
            yield cast("Desk", Reader(lambda: opened))
            return
    async with Runtime(store=where, slots=0) as runtime:
        yield Desk(runtime)


def _usual_store() -> str:
    return USUAL_CONFIG if Path(USUAL_CONFIG).exists() else DEFAULT_STORE
