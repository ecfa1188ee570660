"""How often one task may try a failing tool, whoever asks and with whatever arguments. Pure."""

import msgspec

from heeler.actors.breaker import Breaker
from heeler.actors.events import CallStarted, TryFailed
from heeler.actors.tool import BaseTool
from heeler.actors.verdict import Failure


class Streak(msgspec.Struct, gc=False):
    """A tool's failures in a row."""

    faults: int = 0
    last_fault_at: float = 0.0
    pause: float = 0.0
    """The back-off that the last fault began."""
    answers: int = 0
    digest: str = ""
    """Of the arguments that got those answers."""

    def wait_before(self, tool: BaseTool, digest: str, now: float) -> float | Failure:
        """Seconds until the next try may start, or why it may not."""
        if self.answers > tool.retries and digest == self.digest:
            message = f"Not run: these arguments have just failed {_times(self.answers)}."
            return Failure("repeated_call", "cap", message)
        since = max(now - self.last_fault_at, 0.0)
        if self.faults > tool.retries and since < (tool.breaker or Breaker()).open_for:
            message = f"Not run: {tool.name} has failed {_times(self.faults)} in a row."
            return Failure("retries_spent", "cap", message)
        return max(self.pause - since, 0.0) if self.faults else 0.0


class Caps(dict[str, Streak]):
    """By tool. An undo or a check has a cap of its own, under its call's id."""

    __slots__ = ()

    def note_failure(self, started: CallStarted, failed: TryFailed) -> None:
        if failed.counts_as is None:
            return
        streak = self.setdefault(_cap_of(started), Streak())
        if failed.counts_as == "fault":
            streak.faults += 1
            streak.last_fault_at, streak.pause = failed.at, failed.pause
        else:
            streak.answers = streak.answers + 1 if streak.digest == started.digest else 1
            streak.faults, streak.digest = 0, started.digest

    def note_success(self, started: CallStarted) -> None:
        self.pop(_cap_of(started), None)
        if started.effect != "read":  # the world has changed, so an equal call may now go better
            for streak in self.values():
                streak.answers = 0


def _cap_of(started: CallStarted) -> str:
    return started.tool if started.serves is None else started.call_id


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count} times"
