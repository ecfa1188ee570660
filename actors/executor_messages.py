"""What a task sends to a tool's executor."""

import contextvars
from collections.abc import Callable

import msgspec

from heeler.actors.facilities import Facilities
from heeler.actors.premises import Premises
from heeler.actors.ticket import Ticket
from heeler.actors.verdict import Awaited, Failure


class Invoke(msgspec.Struct, frozen=True):
    """Asks an executor for one try."""

    task_id: str
    call_id: str
    key: str
    arguments: str
    horizon: float
    """When the step or task ends. Unlike the tool's timeout, it runs while the try waits."""
    horizon_layer: str
    grace: float
    stop_by: Callable[[float], float]
    still_ours: Callable[[], bool] | None
    """Asked just before a try that changes things starts."""
    ticket: Ticket | None
    """None, like `premises`, for a tool that takes no `Context`."""
    premises: Premises | None
    facilities: Facilities
    deps: object
    variables: contextvars.Context
    """The submitter's, so that the host's logging and tracing follow the call."""
    reply: Awaited


class Abort(msgspec.Struct, frozen=True):
    """Stop a try. Its verdict follows once it has stopped."""

    call_id: str
    why: Failure
    unless_started: bool = False
