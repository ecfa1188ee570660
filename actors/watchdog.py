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
from heeler.supervisors.threads import post

logger = logging.getLogger("heeler")

BLOCKED_AFTER = 0.2
"""Seconds for which one task may hold the loop before it is named."""
_PAUSE = 0.05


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


class _Look:
    """The watchdog's reminder to itself."""


class Watchdog(pykka.ThreadingActor):
    """Pings the loop from its own thread, and reads the loop's stack when no answer comes."""

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        find_try: Callable[[asyncio.Task[Any] | None], Try | None],
        report: Callable[[Stall], None],
        resting: threading.Event,
    ) -> None:
        """`report` runs on the loop once it moves again. Setting `resting` ends the watch."""
        super().__init__()
        self._loop = loop
        self._loop_thread = threading.get_ident()
        self._find_try = find_try
        self._report = report
        self._resting = resting

    def on_start(self) -> None:
        self.actor_ref.tell(_Look())

    def on_receive(self, message: _Look) -> None:
        if self._resting.wait(_PAUSE) or self._loop.is_closed():
            return
        self._look()
        self.actor_ref.tell(message)

    def _look(self) -> None:
        answered, since = threading.Event(), time.monotonic()
        post(self._loop, answered.set)
        suspect: object = self
        # A loop that is only busy shows another task at each look.
        while not answered.wait(BLOCKED_AFTER / 2) and self._loop.is_running():
            task = asyncio.current_task(self._loop)
            if task is suspect and (stall := self._examine(task, since)):
                logger.warning("%s", stall)  # now, since the loop may never move again
                post(self._loop, self._report, stall)
                while not answered.wait(BLOCKED_AFTER) and self._loop.is_running():
                    pass
            suspect = task

    def _examine(self, task: asyncio.Task[Any] | None, since: float) -> Stall | None:
        running = self._find_try(task)
        package = running.tool.package if running else ""
        for frame, line in walk_stack(sys._current_frames().get(self._loop_thread)):
            if frame.f_globals.get("__name__") in ("asyncio.events", "asyncio.runners"):
                break  # what lies above only started the loop
            if is_user_code(frame, package):
                where = f"{frame.f_code.co_filename}:{line}"
                if running is None:
                    return Stall(since, where, None, None)
                return Stall(since, where, running.tool.name, running.invoke.ticket.task_id)
        return None
