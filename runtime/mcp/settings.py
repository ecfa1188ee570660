"""Where an MCP server is, how to treat its tools, and which of those settings are secret."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import get_args
from urllib.parse import urlsplit

from heeler.actors.secrets import names_a_secret, sent_with
from heeler.actors.tool import CallOptions, Effect
from heeler.logins import passwords_in
from heeler.supervisors.options import check_choice, check_names
from heeler.supervisors.processes.commands import PathLike, check_argv, check_strings, check_usage

_SHORTEST_SECRET = 6
"""Hiding a shorter value, such as the "1" of USE_AUTH=1, would garble other text."""
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"([!-~]+([ \t]+[!-~]+)*)?")
_PREFIX = re.compile(r"[A-Za-z0-9_-]{0,32}")


class MCPError(ConnectionError):
    """An MCP server could not be started or reached, or was lost."""


@dataclass(frozen=True, repr=False)
class Program:
    """A server that speaks over its standard input and output."""

    command: Sequence[PathLike]
    env: Mapping[str, str]
    cwd: PathLike | None
    memory: int | None
    trust_cancel: bool

    def __post_init__(self) -> None:
        check_argv(self.command)
        check_usage(self.memory, None)
        check_strings("env", self.env)

    def secrets(self) -> Iterator[str]:
        return _secret_values(self.env.items())


@dataclass(frozen=True, repr=False)
class Endpoint:
    """A server that speaks streamable HTTP."""

    url: str
    headers: Mapping[str, str]
    connect_timeout: float

    def __post_init__(self) -> None:
        # No value is quoted in these errors, since any of them may be a secret.
        parts = urlsplit(self.url) if isinstance(self.url, str) else None
        if parts is None or parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError("url must be a string such as 'https://host/mcp'.")
        check_strings("headers", self.headers)
        for name, value in self.headers.items():
            if not (_HEADER_NAME.fullmatch(name) and _HEADER_VALUE.fullmatch(value)):
                raise ValueError(
                    f"Header {name!r} must be printable ASCII, with no white space at its ends."
                )

    def secrets(self) -> Iterator[str]:
        yield from passwords_in(self.url)
        for value in _secret_values(sent_with(self.url, self.headers)):
            yield value
            if len(token := value.partition(" ")[2]) >= _SHORTEST_SECRET:
                yield token  # without its "Bearer"


@dataclass(frozen=True)
class Selection:
    """Which tools to offer, and under what rules. Names are the server's own."""

    picked: Sequence[str] | None
    prefix: str
    effects: Mapping[str, Effect]
    trusted: bool
    harmless_errors: bool
    for_all: CallOptions
    for_each: Mapping[str, CallOptions]

    def __post_init__(self) -> None:
        if isinstance(self.picked, str):
            raise TypeError(f"tools must be a list of names: write tools=[{self.picked!r}].")
        if not isinstance(self.prefix, str) or not _PREFIX.fullmatch(self.prefix):
            raise ValueError(
                f"prefix is up to 32 ASCII letters, digits, '_' or '-'; got {self.prefix!r}."
            )
        for option, table in (("effects", self.effects), ("options", self.for_each)):
            if not isinstance(table, Mapping):
                raise TypeError(f"{option} must be a dict by tool name; got {table!r}.")
        for name, effect in self.effects.items():
            check_choice(f"The effect of {name!r}", effect, get_args(Effect))
        if "description" in self.for_all:
            raise TypeError("description is for one tool: options={name: {'description': ...}}.")
        for name, options in self.for_each.items():
            if not isinstance(options, Mapping):
                raise TypeError(f"options[{name!r}] must be a dict of options; got {options!r}.")
            check_names(options, CallOptions.__annotations__, f"Tool {name!r} has no option")


def _secret_values(named: Iterable[tuple[str, str]]) -> Iterator[str]:
    for name, value in named:
        if names_a_secret(name) and len(value) >= _SHORTEST_SECRET:
            yield value
