"""How a command prints, and how it exits."""

import asyncio
import json
import sys
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from typing import Annotated, Any, NoReturn

import msgspec
import typer
from rich.console import Console

from heeler.actors.errors import JournalError, Suspended, WorkerError
from heeler.actors.values import to_json
from heeler.cli.render import harmless
from heeler.desk.errors import Unavailable
from heeler.supervisors.errors import Overloaded

NOT_AS_HOPED, MISTAKE, TRY_LATER = 1, 2, 3
"""Exit statuses."""

JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]


class UsageError(Exception):
    """The command cannot be carried out as given."""


def carry_out[T](work: Coroutine[Any, Any, T]) -> T:
    with failing_in_one_line():
        return asyncio.run(work)


@contextmanager
def failing_in_one_line() -> Iterator[None]:
    try:
        yield
    except (Unavailable, Overloaded, Suspended) as error:
        fail(str(error), TRY_LATER)
    except (
        UsageError,
        JournalError,
        LookupError,
        WorkerError,
        ValueError,
        ConnectionError,
    ) as error:
        fail(str(error))


def fail(message: str, status: int = MISTAKE) -> NoReturn:
    print(f"heeler: {harmless(message)}", file=sys.stderr)
    raise typer.Exit(status)


def console(*, stderr: bool = False, quiet: bool = False) -> Console:
    return Console(stderr=stderr, quiet=quiet, markup=False, highlight=False, soft_wrap=True)


def print_wide(table: object) -> None:
    """Wide enough for any row, since an id that is cut short is of no use."""
    Console(width=200, markup=False, highlight=False).print(table)


def print_json(value: object) -> None:
    """As ASCII, so that no text in it can act on a terminal."""
    print(json.dumps(msgspec.json.decode(to_json(value)), indent=2))


def print_answer(output: object) -> None:
    if output is not None:
        print(harmless(output if isinstance(output, str) else to_json(output).decode()))
