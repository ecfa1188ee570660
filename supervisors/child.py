"""What a supervisor is told about a child, and what it tells about one."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, Literal, get_args

import msgspec

from heeler.supervisors.options import check_choice, check_count, check_seconds

Restart = Literal["permanent", "transient", "temporary"]
State = Literal["starting", "running", "stopping", "restarting", "stopped"]


def _check(
    restart: object,
    deadline: object,
    lifetime: object,
    startup: object,
    shutdown: object,
    mailbox: object,
) -> None:
    check_choice("restart", restart, get_args(Restart))
    check_seconds("deadline", deadline, optional=True)
    check_seconds("lifetime", lifetime, optional=True)
    check_seconds("startup", startup, optional=True)
    check_seconds("shutdown", shutdown, zero=True)
    check_count("mailbox", mailbox)


# Dynamic children come by the thousand, with the same options.
_check_once = lru_cache(maxsize=64, typed=True)(_check)


class _Identity(msgspec.Struct, frozen=True):
    id: str
    factory: Callable[[], Any]


class Child(_Identity, frozen=True, kw_only=True):
    """How to build and supervise one child. `factory` is called for every start.

    Durations are seconds, and None lifts a limit.
    """

    restart: Restart = "permanent"
    """Restart after any exit, only after a failure, or never."""
    deadline: float | None = 60.0
    """For the handling of one message."""
    lifetime: float | None = None
    """For the whole life of one instance."""
    startup: float | None = 60.0
    shutdown: float = 5.0
    """For the message in hand and `on_stop`, or for `on_failure`. Then it is killed."""
    mailbox: int = 10_000
    """How many messages may wait."""

    def __post_init__(self) -> None:
        if not isinstance(self.id, str) or not self.id:
            raise TypeError(f"A child's id must be a non-empty string; got {self.id!r}.")
        if not callable(self.factory):
            raise TypeError(
                f"Child {self.id!r} needs a factory, since each restart builds a fresh instance: "
                f"write Child({self.id!r}, Counter), not Child({self.id!r}, Counter())."
            )
        options = self.deadline, self.lifetime, self.startup, self.shutdown, self.mailbox
        try:
            _check_once(self.restart, *options)
        except TypeError:  # which may only mean that an option cannot be hashed
            _check(self.restart, *options)

    def restarts_after(self, error: BaseException | None) -> bool:
        return self.restart == "permanent" or (self.restart == "transient" and error is not None)


class ChildInfo(msgspec.Struct, frozen=True):
    """One child, as it is now."""

    id: str
    state: State
    restarts: int
    mailbox: int
    """Messages waiting."""
    busy_for: float
    """Seconds spent on the message in hand."""
    last_error: BaseException | None
    abandoned: tuple[str, ...]
    """What earlier instances left that would not stop, and still runs."""
    children: tuple[ChildInfo, ...]
    more: int = 0
    """Children that are left out."""
