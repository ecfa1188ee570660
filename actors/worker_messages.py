"""What the host and a tool's worker process say to each other."""

import msgspec

from heeler.actors.context import Ticket
from heeler.actors.values import Value
from heeler.actors.verdict import Failure


class _Message(msgspec.Struct, frozen=True, tag=True, array_like=True, gc=False):
    pass


class Load(_Message, frozen=True):
    shipment: bytes
    """A pickle of a `setup` function or None, and of tools by number."""
    seconds: float


class Run(_Message, frozen=True):
    tool: int
    arguments: str
    ticket: Ticket
    due: float
    """On the monotonic clock, which all processes of a machine share."""


class Loaded(_Message, frozen=True):
    error: str | None = None


class Done(_Message, frozen=True):
    value: Value | None
    failure: Failure | None
    left_work: bool
    """Threads or processes of the call are still there, so the worker has to go."""


TO_WORKER = msgspec.msgpack.Decoder(Load | Run)
FROM_WORKER = msgspec.msgpack.Decoder(Loaded | Done)
