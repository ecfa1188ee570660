"""Shows a task's events to metrics, traces and logs, once they are stored."""

import logging
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence

from heeler.actors.events import Event, TaskSubmitted, decode_events

logger = logging.getLogger("heeler")

_HIDDEN = b"[secret]"


class Follower(ABC):
    """Follows one task for as long as this runtime writes its log. Called on the loop."""

    def recall(self, earlier: Sequence[Event]) -> None:  # noqa: B027
        """Comes first for a task that is resumed or resolved, with the events stored before."""

    @abstractmethod
    def see(self, event: Event) -> None:
        """Each event in order, once it is stored. One that the store refuses is never seen."""

    def close(self) -> None:  # noqa: B027
        """The task has left this runtime, ended or not."""


class Observer(ABC):
    """Goes in `Runtime(observers=)`. It must not block, and its errors fail no task."""

    @abstractmethod
    def follow(self, task_id: str, submitted: TaskSubmitted) -> Follower:
        """For a new task, and for one that is resumed, whose earlier events are not repeated."""

    def trace_of_caller(self) -> str | None:
        """The W3C `traceparent` of the code that is submitting a task, to be stored with it."""
        return None


def trace_of_caller(observers: Sequence[Observer]) -> str | None:
    for observer in observers:
        try:
            if found := observer.trace_of_caller():
                return found
        except Exception:
            logger.exception("An observer failed to give the caller's trace")
    return None


class Audience:
    """The followers of one log, and the events that they are yet to see."""

    __slots__ = ("_complained", "_followers", "_task_id", "unseen")

    def __init__(self, observers: Sequence[Observer], task_id: str, first: TaskSubmitted) -> None:
        self.unseen: deque[Event] = deque()
        self._task_id = task_id
        self._complained = False
        self._followers: list[Follower] = []
        for observer in observers:
            try:
                self._followers.append(observer.follow(task_id, first))
            except Exception:
                self._complain()

    def recall(self, earlier: Sequence[Event]) -> None:
        for follower in self._followers:
            try:
                follower.recall(earlier)
            except Exception:
                self._complain()

    def add(self, encode: Callable[[Event], bytes], event: Event) -> bytes:
        """Returns the event as it will be stored. If that hides a secret, it is what is shown."""
        line = encode(event)
        try:
            # On bytes, `find` takes half the time of `in`.
            self.unseen.append(event if line.find(_HIDDEN) < 0 else decode_events(line)[0])
        except ValueError:
            self._complain()
        return line

    def show_up_to(self, seq: int) -> None:
        unseen = self.unseen
        while unseen and unseen[0].seq <= seq:
            event = unseen.popleft()
            for follower in self._followers:
                try:
                    follower.see(event)
                except Exception:
                    self._complain()

    def close(self) -> None:
        followers, self._followers = self._followers, []
        for follower in followers:
            try:
                follower.close()
            except Exception:
                self._complain()

    def _complain(self) -> None:
        """Once a task, since a broken observer fails on every event."""
        if not self._complained:
            self._complained = True
            logger.exception("An observer failed on task %s", self._task_id)
