"""The reasons for which a task's work stops."""

from typing import Literal

import msgspec

from heeler.actors.limits import Limits
from heeler.actors.records import Status
from heeler.actors.text import clean, clip
from heeler.actors.verdict import Failure


class Ending(msgspec.Struct, frozen=True, gc=False):
    """Tells whoever runs a task to stop, and what is to become of the task."""

    status: Status | None
    """None suspends it: it has not ended, and another owner goes on."""
    layer: str
    reason: str
    message: str
    output: str | None = None
    after_calls: bool = False
    """Let the calls that are running finish first."""
    retry_from: Literal["start", "last_step"] | None = None
    """Where a new attempt would begin. The task ends only if it has none left."""
    pause: float = 0.0
    """Before that attempt."""
    undo: bool | None = None
    """In place of the agent's `undo_on`."""

    @property
    def failure(self) -> Failure:
        """What becomes of a call that this ending cuts off."""
        return Failure("timeout" if self.layer == "task" else "cancelled", self.layer, self.message)

    @property
    def gently(self) -> Ending:
        return msgspec.structs.replace(self, after_calls=True)


CANCELLED = Ending("cancelled", "user", "cancelled", "The task was cancelled.")
CALLER_LEFT = Ending("cancelled", "user", "caller_cancelled", "The caller was cancelled.")
SHUTDOWN = Ending("cancelled", "runtime", "shutdown", "The runtime was shut down.")
SUSPENDED = Ending(None, "runtime", "shutdown", "The runtime was shut down.")
LEASE_LOST = Ending(None, "runtime", "lease_lost", "The runtime lost its lease.")


class Halt(Exception):
    """Raised within a planner when its task cannot go on."""

    def __init__(self, ending: Ending) -> None:
        self.ending = ending


def out_of_time(limits: Limits, output: str | None = None) -> Ending:
    message = f"The task's deadline of {limits.deadline:g} s left no time to finish."
    return Ending("deadline_exhausted", "task", "deadline", message, output)


def fresh_start(why: str) -> Ending:
    message = f"A tool asked for a fresh start: {why}"
    return Ending("failed", "tool", "restart", message, retry_from="start")


def journal_failed(error: Exception) -> Ending:
    return Ending("failed", "journal", "write_failed", str(error))


def no_deps(why: str) -> Ending:
    return Ending("failed", "runtime", "task_deps", clip(clean(why), 2_000))
