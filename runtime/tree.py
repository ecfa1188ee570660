"""The runtime's supervision tree, and what its watchdog does with what it sees."""

import asyncio
import logging
import sys
import threading
import time
from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from math import inf
from typing import Any

from heeler.actors.budget import milliseconds
from heeler.actors.events import LoopBlocked
from heeler.actors.facilities import Tell
from heeler.actors.job import Job
from heeler.actors.journal import Journal, JournalWriter
from heeler.actors.steward import Household, Steward
from heeler.actors.tool_pool import WORKER_MODULE
from heeler.actors.toolbox import Toolbox
from heeler.actors.watchdog import Beat, Stall, Watchdog
from heeler.supervisors.child import Child
from heeler.supervisors.dynamic import DynamicSupervisor
from heeler.supervisors.errors import ActorDeadError, Overloaded
from heeler.supervisors.processes.keeper import CheckKeeper, Keeper
from heeler.supervisors.processes.permit import Permit
from heeler.supervisors.static import Supervisor
from heeler.supervisors.supervision import SupervisionOptions
from heeler.supervisors.timing import clock_of, on_virtual_time
lazy from heeler.tool_http import ToolHttp

logger = logging.getLogger("heeler")

STUCK_AFTER = 10.0
"""Seconds for which an actor may hold one message, or the keeper stay silent."""
LAG = 2.0
"""Seconds for which the loop or the store may be held up before the runtime is not ready."""

_PRELOAD = (WORKER_MODULE, "heeler.actors.shipping", "heeler.runtime")
# Generous, since a tool can kill the keeper, and giving up ends every task. What is told to a part
# that has ended is only ever a reminder or a second cancel.
_RESTARTS = SupervisionOptions(
    max_restarts=100, within=5.0, backoff=0.005, max_backoff=0.25, on_dead_letter=lambda _: None
)


def open_http() -> Any:
    """A worker imports aiohttp only when a tool first wants it."""
    return ToolHttp()


async def load_http() -> None:
    """Ahead of time and off the loop, or the first call to use it would block that."""
    if "heeler.tool_http" not in sys.modules and not on_virtual_time(asyncio.get_running_loop()):
        await asyncio.to_thread(import_module, "heeler.tool_http")


class Tree:
    def __init__(self, journal: Journal, jobs: Mapping[str, Job], permit: Permit | None) -> None:
        loop = asyncio.get_running_loop()
        self.toolbox = Toolbox(open_http)
        self._jobs = jobs
        self._clock = clock_of(loop)
        self._last_stall: tuple[float, Stall] | None = None
        self._lagged_at = -inf
        self._stuck: set[tuple[str, float]] = set()
        self._beat = Beat(
            loop,
            self.toolbox.find,
            self._note_stall,
            self._note_lag,
            self._patrol,
            threading.Event(),
        )
        watchdog = Child("watchdog", partial(Watchdog, self._beat))
        children = [
            # Virtual time would not wait for a thread, and nothing can hold it up.
            *([] if on_virtual_time(loop) else [watchdog]),
            Child("journal", partial(JournalWriter, journal), deadline=None, shutdown=60.0),
            Child("keeper", partial(Keeper, _PRELOAD, permit), shutdown=10.0),
            Child("executors", partial(self.toolbox.supervisor, **_RESTARTS)),
            Child("planners", self._new_planners),
        ]
        self.root = self.toolbox.root = Supervisor(children, **_RESTARTS)
        self._http: Any = None

    async def add_steward(self, household: Household) -> None:
        """Last, since it adopts tasks, and they need all the other parts."""
        await self.root.add_child(Child("steward", partial(Steward, household)))

    def http(self) -> Any:
        self._http = self._http or open_http()
        return self._http

    def start_actor(self, name: str, factory: Callable[[], object]) -> Tell | None:
        """Start a task's planner or settler. Gives a way to tell it things while it is there."""
        spec = Child(
            name, factory, restart="temporary", deadline=None, startup=None, shutdown=10, mailbox=64
        )
        try:
            return self._planners.start_child(spec).tell_if_alive
        except ActorDeadError, Overloaded:
            return None

    def stands(self) -> bool:
        return self._planners.running

    def blame(self, since: float) -> str | None:
        """What has blocked the loop since a given time, if anything has."""
        if self._last_stall is not None and self._last_stall[0] >= since:
            return str(self._last_stall[1])
        return None

    @property
    def lags(self) -> bool:
        """Whether the loop has just been held up for long."""
        return self._clock() - self._lagged_at < LAG / 2

    async def prepare_to_stop(self) -> None:
        self._beat.dismissed.set()
        await self.toolbox.close()

    async def close_http(self) -> None:
        if self._http is not None:
            await self._http.close()

    def _new_planners(self) -> DynamicSupervisor:
        # The limit that binds is the roster's, which can change.
        self._planners = DynamicSupervisor(max_children=sys.maxsize, **_RESTARTS)
        return self._planners

    def _note_stall(self, stall: Stall) -> None:
        self._last_stall = self._clock(), stall
        job = self._jobs.get(stall.task_id or "")
        if job is not None and stall.tool and job.log.needs == "owner":
            blocked = milliseconds(time.monotonic() - stall.since)
            job.log.record(LoopBlocked(stall.tool, stall.where, blocked))

    def _note_lag(self, seconds: float) -> None:
        if seconds >= LAG:
            self._lagged_at = self._clock()

    def _patrol(self) -> None:
        if "keeper" in self.root:
            self.root["keeper"].tell_if_alive(CheckKeeper(STUCK_AFTER))
        reported, self._stuck = self._stuck, set(self.root.busy_since(self._clock() - STUCK_AFTER))
        for path, _ in self._stuck - reported:
            logger.warning("Actor %r has been stuck on one message for %g s", path, STUCK_AFTER)
