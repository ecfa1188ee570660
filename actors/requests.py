"""What a tool can ask of the host through its `Context`, from wherever it runs."""

from collections.abc import Generator
from typing import TYPE_CHECKING, Any, Self

import msgspec

from heeler.supervisors.processes.orders import Launch


class _Message(msgspec.Struct, frozen=True, tag=True, array_like=True):
    pass


class Exec(_Message, frozen=True):
    launch: Launch
    keep: int


class StartService(_Message, frozen=True):
    name: str
    launch: Launch
    ready: int | str | None


class FindService(_Message, frozen=True):
    name: str
    stop: bool = False


class Progress(_Message, frozen=True):
    """Gets no answer."""

    message: str


class TakeLock(_Message, frozen=True):
    name: str


class FreeLock(_Message, frozen=True):
    """Gets no answer."""

    token: int


class ReadState(_Message, frozen=True):
    name: str


class WriteState(_Message, frozen=True):
    name: str
    text: str | None
    """JSON, or None to delete."""


class ListState(_Message, frozen=True):
    pass


class StateText(_Message, frozen=True):
    text: str | None


class LockTaken(_Message, frozen=True):
    token: int


class Completed(_Message, frozen=True):
    """A program that `ctx.exec` ran. Its whole tree is gone."""

    exit_code: int
    """Negative for a signal."""
    stdout: str
    stderr: str

    if TYPE_CHECKING:  # one signature serves async tools, which await it, and plain ones

        def __await__(self) -> Generator[Any, None, Self]: ...


class ServiceState(_Message, frozen=True):
    pid: int | None
    running: bool
    logs: str


StateRequest = ReadState | WriteState | ListState
Request = Exec | StartService | FindService | TakeLock | StateRequest
Answer = Completed | ServiceState | LockTaken | StateText
Notice = Progress | FreeLock
