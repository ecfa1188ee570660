"""What a runtime provides to all its tasks."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import msgspec

from heeler.actors.agent_tool import Family
from heeler.actors.cache import Cache
from heeler.actors.lease import Lease
from heeler.actors.locks import Locks
from heeler.actors.secrets import Secrets
from heeler.actors.slots import TaskSlots
from heeler.actors.stops import Ending
from heeler.actors.store import Store
from heeler.actors.turns import Turn
from heeler.supervisors.timing import Clock, Timers
lazy from heeler.actors.job import Job

Tell = Callable[[Ending], None]


class Facilities(msgspec.Struct, frozen=True):
    deps: Any
    task_deps: Callable[[str | None, Any], Any] | None
    store: Store
    jobs: Mapping[str, Job]
    slots: TaskSlots
    family: Family
    recent_turns: Cache[str, Turn]
    secrets: Secrets | None
    timers: Timers
    now: Clock
    """Unix time."""
    locks: Locks
    http: Callable[[], Any]
    load_http: Callable[[], Awaitable[None]]
    lease: Lease | None
    """None on a store that does not outlast the runtime."""
    start_actor: Callable[[str, Callable[[], object]], Tell | None]
    """Gives None if the tree takes no more."""
    tree_stands: Callable[[], bool]
    blame: Callable[[float], str | None]
    """Names what has blocked the loop since a given time, if anything has."""
    on_release: Callable[[Job], object]
    wait_for_end: Callable[[str], Awaitable[None]]
    """Of a task that runs elsewhere. It may return sooner."""
    trial: asyncio.Lock
    """Held by the one call that is under suspicion of killing its hosts."""

    @property
    def can_suspend(self) -> bool:
        return self.lease is not None

    @property
    def in_cluster(self) -> bool:
        return self.lease is not None and self.lease.in_cluster
