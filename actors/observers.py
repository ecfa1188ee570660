"""Shows a task's events to metrics, traces and logs, once they are stored."""

import logging
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence

from heeler.actors.events import Event, TaskSubmitted

logger = logging.getLogger("heeler")


class Follower(ABC):
    """Follows one task for as long as this runtime writes its log. Called on the loop."""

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


class Audience:
    """The followers of one log, and the events that they are yet to see."""

    __slots__ = ("_followers", "unseen")

    def __init__(self, observers: Sequence[Observer], task_id: str, first: TaskSubmitted) -> None:
        self.unseen: deque[Event] = deque()
        self._followers: list[Follower] = []
        for observer in observers:
            try:
                self._followers.append(observer.follow(task_id, first))
            except Exception:
                logger.exception("An observer failed to follow task %s", task_id)

    def show_up_to(self, seq: int) -> None:
        events = []
        while self.unseen and self.unseen[0].seq <= seq:
            events.append(self.unseen.popleft())

        def show(follower: Follower) -> None:
            for event in events:
                follower.see(event)

        self._for_each(show)

    def close(self) -> None:
        self._for_each(lambda follower: follower.close())
        self._followers = []

    def _for_each(self, action: Callable[[Follower], None]) -> None:
        for follower in self._followers:
            try:
                action(follower)
            except Exception:
                logger.exception("An observer failed, and has missed some events")
