"""What supervision raises."""

from pykka import ActorDeadError

__all__ = [
    "ActorDeadError",
    "ActorKilled",
    "DeadlineExceeded",
    "GaveUp",
    "MailboxFull",
    "Overloaded",
    "StartFailed",
]


class Overloaded(Exception):
    """A stated limit was reached, and the new work was refused. Try again later."""


class MailboxFull(Overloaded):
    """`tell` found no room. `await send(...)` waits for some."""


class DeadlineExceeded(TimeoutError):
    """An actor overran the limit on its start, on one message, on its stop or on its life."""


class ActorKilled(ActorDeadError):
    """An actor was cancelled from outside."""


class StartFailed(Exception):
    """A child could not be started. `__cause__` says why."""

    def __init__(self, child: str, cause: BaseException) -> None:
        super().__init__(f"Child {child!r} failed to start: {cause!r}")
        self.child = child
        self.__cause__ = cause


class GaveUp(Exception):
    """A supervisor's restart budget is spent. `__cause__` is the last failure."""

    def __init__(self, child: str, why: str, cause: BaseException | None) -> None:
        last = repr(cause) if cause else "a normal exit"
        super().__init__(f"Gave up on child {child!r} after {why}; the last was {last}")
        self.child = child
        self.__cause__ = cause
