"""What the host and a tool's worker process say to each other."""

import msgspec

from heeler.actors.requests import Answer, Notice, Request
from heeler.actors.ticket import Ticket
from heeler.actors.values import Value
from heeler.actors.verdict import Failure
from heeler.supervisors.errors import Overloaded
from heeler.supervisors.scope import ScopeClosed


class _Message(msgspec.Struct, frozen=True, tag=True, array_like=True, gc=False):
    pass


class Load(_Message, frozen=True):
    shipment: bytes
    """A pickle of a `setup` function or None, of tools by number, and of what makes `ctx.http`."""
    seconds: float


class Loaded(_Message, frozen=True):
    error: str | None = None


class Run(_Message, frozen=True):
    tool: int
    arguments: str
    ticket: Ticket | None
    """None for a tool that takes no `Context`."""
    due: float
    """On the monotonic clock, which all processes of a machine share."""


class Done(_Message, frozen=True):
    answer: Value | Failure | None
    """None if the tool ended after its time was up, perhaps only because it saw that."""
    left_work: bool
    """Threads or processes of the call are still there, so the worker has to go."""


class Ask(_Message, frozen=True):
    number: int
    request: Request


class Withdraw(_Message, frozen=True):
    """The task that made this `Ask` was cancelled. It is answered once its work has stopped."""

    number: int


class Answered(_Message, frozen=True):
    number: int
    answer: Answer


class Refused(_Message, frozen=True):
    number: int
    kind: int
    """A place in `ERRORS`."""
    message: str


ERRORS = (
    *(ScopeClosed, Overloaded, TimeoutError, ChildProcessError, ConnectionError),
    *(OSError, LookupError, ValueError, Exception),
)
"""What a request can raise, most specific first."""

TO_WORKER = msgspec.msgpack.Decoder(Load | Run | Answered | Refused)
FROM_WORKER = msgspec.msgpack.Decoder(Loaded | Done | Ask | Withdraw | Notice)
