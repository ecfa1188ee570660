"""The actor that sees what the event loop cannot: that the loop itself is stuck."""

import asyncio
import logging
import sys
import threading
import time
from collections.abc import Callable
from traceback import walk_stack
from typing import Any

import msgspec
import pykka

from heeler.actors.tries import Try
from heeler.supervisors.origins import is_user_code
from heeler.supervisors.timing import post

logger = logging.getLogger("heeler")

_PAUSE = 0.05
_LOOKS_TO_BLAME = 4
"""How many looks in a row must find the same task holding the loop."""
_PATROL_EVERY = 1.0


class Stall(msgspec.Struct, frozen=True):
    """The loop was held up by one piece of code."""

    since: float
    """On the monotonic clock."""
    where: str
    tool: str | None
    task_id: str | None

    def __str__(self) -> str:
        culprit = f"tool {self.tool}" if self.tool else "code outside any tool"
        return f"{culprit} blocked the event loop at {self.where}"


class Beat(msgspec.Struct, frozen=True):
    """What the watchdog is given to work with."""

    loop: asyncio.AbstractEventLoop
    find_try: Callable[[asyncio.Task[Any] | None], Try | None]
    """Called in the watchdog's thread, while the loop is blocked."""
    report: Callable[[Stall], None]
    """Called on the loop, once it moves again."""
    note_lag: Callable[[float], None]
    """Called on the loop, with the seconds for which each ping waited."""
    patrol: Callable[[], None]
    """Called on the loop every second, to look for stuck actors and a stuck keeper."""
    dismissed: threading.Event


class _Look:
    """The watchdog's reminder to itself."""


class Watchdog(pykka.ThreadingActor):
    """Pings the loop from its own thread, and reads the loop's stack when no answer comes.

    No look waits for the loop, since the loop may be waiting for this actor to stop.
    """

    def __init__(self, beat: Beat) -> None:
        super().__init__()
        self._beat = beat
        self._loop_thread = threading.get_ident()
        self._answered = threading.Event()
        self._answered.set()
        self._pinged_at = self._patrolled_at = time.monotonic()
        self._suspect: asyncio.Task[Any] | None = None
        self._sightings = 0

    def on_start(self) -> None:
        self.actor_ref.tell(_Look())

    def on_receive(self, message: _Look) -> None:
        if self._beat.dismissed.wait(_PAUSE) or self._beat.loop.is_closed():
            return
        if self._answered.is_set():
            self._ping()
        elif self._beat.loop.is_running():
            self._look_at_stall()
        self.actor_ref.tell(message)

    def _ping(self) -> None:
        self._answered.clear()
        self._suspect, self._sightings = None, 0
        self._pinged_at = now = time.monotonic()
        post(self._beat.loop, self._answer, now)
        if now - self._patrolled_at >= _PATROL_EVERY:
            self._patrolled_at = now
            post(self._beat.loop, self._beat.patrol)

    def _answer(self, pinged_at: float) -> None:
        self._answered.set()
        self._beat.note_lag(time.monotonic() - pinged_at)

    def _look_at_stall(self) -> None:
        # A loop that is only busy shows another task at each look.
        task = asyncio.current_task(self._beat.loop)
        self._sightings = self._sightings + 1 if task is self._suspect else 1
        self._suspect = task
        if self._sightings == _LOOKS_TO_BLAME and (stall := self._examine(task)):
            logger.warning("%s", stall)  # now, since the loop may never move again
            post(self._beat.loop, self._beat.report, stall)

    def _examine(self, task: asyncio.Task[Any] | None) -> Stall | None:
        running = self._beat.find_try(task)
        package = running.tool.package if running else ""
        for frame, line in walk_stack(sys._current_frames().get(self._loop_thread)):
            if frame.f_globals.get("__name__") in ("asyncio.events", "asyncio.runners"):
                break  # what lies above only started the loop
            if is_user_code(frame, package):
                where = f"{frame.f_code.co_filename}:{line}"
                if running is None:
                    return Stall(self._pinged_at, where, None, None)
                return Stall(self._pinged_at, where, running.tool.name, running.invoke.task_id)
        return None
