"""Reads a file and lays its overlays over it. None of its code is imported."""

import codecs
import os
import tomllib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Self

from heeler.config.entries import sort_of
from heeler.config.errors import Key, Mistake, reporting
from heeler.config.schema import FILE, Keys
from heeler.config.shapes import Table, named, table
from heeler.config.variables import Variables
from heeler.stores import DEFAULT_STORE
from heeler.supervisors.options import nearest

PathLike = str | os.PathLike[str]

MAX_FILE = 4 * 2**20
MAX_DEPTH = 32

_ALTERNATIVES = {"instructions": "instructions_file", "instructions_file": "instructions"}


class Document:
    def __init__(self, path: Path, env: str | None, keys: Keys) -> None:
        self.path = path
        self.env = env
        self.variables = Variables()
        with reporting(path):
            base = table({**keys, "env": named(table(keys))})(_parse(read_text(path)), ())
            overlays = base.pop("env", {})
            if env is not None and env not in overlays:
                hint = f"The file has: {', '.join(overlays) or 'none'}.{nearest(env, overlays)}"
                raise Mistake(("env",), f"There is no overlay {env!r}. {hint}")
        self.versions: dict[str | None, Table] = {
            name: _merged(base, overlay, ()) for name, overlay in overlays.items()
        }
        if env is None:  # otherwise it may be only what the overlays share
            self.versions = {None: base, **self.versions}
        self.file = self.versions[env]

    @classmethod
    def read(cls, path: PathLike, env: str | None, keys: Keys) -> Self:
        # Links are not resolved: a deployment may point one at a new file before a reload.
        env = os.environ.get("HEELER_ENV") if env is None else env
        return cls(Path(path).absolute(), env or None, keys)

    def check_each(self, check: Callable[[Table], None]) -> None:
        """In every environment, so that a mistake in production's shows in development."""
        for env in (self.env, *(name for name in self.versions if name != self.env)):
            with reporting(self.path, env):
                check(self.versions[env])

    def reporting(self) -> AbstractContextManager[None]:
        return reporting(self.path, self.env, self.variables.secrets)

    def locate(self, path: str) -> Path:
        return self.path.parent / os.path.expanduser(path)

    def store(self) -> str:
        store: str = self.variables.fill(self.file.get("store", DEFAULT_STORE))
        if not store:
            raise Mistake(("store",), 'Expected the path of a file, or ":memory:".')
        return store if store == ":memory:" or "://" in store else str(self.locate(store))


def read_store(path: PathLike, env: str | None = None) -> str:
    """A file's store, without importing its code or needing its other variables."""
    document = Document.read(path, env, FILE)
    with document.reporting():
        return document.store()


def read_text(path: Path, key: Key = ()) -> str:
    """The same whether it was saved on Windows or not."""
    what = str(path) if key else "The file"
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE + 1)
        if len(data) > MAX_FILE:
            raise Mistake(key, f"{what} is over the limit of {MAX_FILE:,} bytes.")
        return data.decode("utf-8-sig").replace("\r\n", "\n")
    except OSError as error:
        raise Mistake(key, f"{what} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        why = "is UTF-16" if is_wide else f"is not UTF-8, at line {line}"
        raise Mistake(key, f"{what} {why}. Save it as UTF-8.") from None


def leaves(value: Any, key: Key = ()) -> Iterator[tuple[Key, Any]]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from leaves(item, (*key, name))
    else:
        yield key, value


def _parse(text: str) -> Table:
    try:
        parsed = tomllib.loads(text)
        _check_depth(parsed, MAX_DEPTH)
    except ValueError as error:
        last = text.count("\n") + 1
        where = str(error).replace("at end of document", f"at the end, line {last}")
        raise Mistake((), f"This is not valid TOML: {where}.") from None
    except RecursionError:
        raise Mistake((), f"Tables and lists may be nested {MAX_DEPTH} deep.") from None
    return parsed


def _check_depth(value: Any, left: int) -> None:
    if isinstance(value, dict | list):
        if left < 0:
            raise RecursionError
        for item in value.values() if isinstance(value, dict) else value:
            _check_depth(item, left - 1)


def _merged(base: Any, over: Any, key: Key) -> Any:
    if not (isinstance(base, dict) and isinstance(over, dict)):
        return over
    if len(key) == 2:
        if sort_of(key[0], over) not in (None, sort_of(key[0], base)):
            return over  # another sort of model or tool, which the old keys do not suit
        if key[0] == "agents":
            base = {name: it for name, it in base.items() if _ALTERNATIVES.get(name) not in over}
    return base | {name: _merged(base.get(name), it, (*key, name)) for name, it in over.items()}
