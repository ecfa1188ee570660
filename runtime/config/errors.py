"""Says where in a file a mistake is."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager

import msgspec

from heeler.actors.secrets import Secrets
from heeler.supervisors.options import nearest

Key = tuple[str | int, ...]

_BARE = re.compile(r"[A-Za-z0-9_-]+")


class ConfigError(ValueError):
    """A configuration file cannot be used. The message names the file and the key."""


class Mistake(Exception):
    """Becomes a `ConfigError` where the file is known."""

    def __init__(self, key: Key, message: str) -> None:
        super().__init__(f"{dotted(key)}: {message}" if key else message)


def dotted(key: Key) -> str:
    """As TOML spells it, with an index for an item of a list."""
    return "".join(map(_spelled, key)).removeprefix(".")


def check_known(key: Key, what: str, name: str, known: Collection[str]) -> None:
    if name not in known:
        listed = f" Choose from: {', '.join(map(_spelled_name, known))}." if known else ""
        raise Mistake(key, f"There is no {what} {name!r}.{nearest(name, known) or listed}")


@contextmanager
def at(*key: str | int) -> Iterator[None]:
    """Blames a key for what Heeler's own checks raise."""
    try:
        yield
    except (ValueError, TypeError, LookupError, ImportError) as error:
        raise Mistake(key, str(error)) from None


@contextmanager
def reporting(
    file: object, env: str | None = None, secrets: Collection[str] = ()
) -> Iterator[None]:
    try:
        yield
    except Mistake as mistake:
        where = f"{file} (with {dotted(('env', env))})" if env else file
        raise ConfigError(f"{where}: {Secrets(secrets).hide(str(mistake))}") from None


def _spelled(part: str | int) -> str:
    return f"[{part}]" if isinstance(part, int) else f".{_spelled_name(part)}"


def _spelled_name(name: str) -> str:
    return name if _BARE.fullmatch(name) else msgspec.json.encode(name).decode()
