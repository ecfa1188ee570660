"""The actor that keeps a runtime's place in the store: its lease, adoption, and retention."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection, Iterable

import msgspec

from heeler.actors.breaker import Circuit
from heeler.actors.errors import JournalError
from heeler.actors.facilities import Facilities
from heeler.actors.hearing import hear
from heeler.actors.lease import Lease
from heeler.actors.stops import LEASE_LOST
from heeler.actors.store import ClusterStore, SharedStore
from heeler.actors.trips import Trips
from heeler.actors.verdict import Failure
from heeler.supervisors.actor import Actor

logger = logging.getLogger("heeler")

LOOK_EVERY = 0.25
"""Seconds between looks for dead owners, tasks to adopt, and word from elsewhere."""
_PRUNE_EVERY = 60.0


class Household(msgspec.Struct, frozen=True):
    """The runtime, as far as its steward needs to know it."""

    facilities: Facilities
    adopt_orphans: Callable[[SharedStore], Awaitable[None]]
    adopt_urgent: Callable[[SharedStore], Awaitable[None]]
    circuits: Callable[[], Iterable[tuple[str, Circuit]]]
    """By the names that they have on every worker."""
    halt_tries: Callable[[Failure], None]
    retain: float | None
    names: Callable[[], Collection[str]]
    """Of its agents and tools, whose tasks it prunes."""


class Steward(Actor):
    def __init__(self, household: Household) -> None:
        self._household = household
        self._facilities = facilities = household.facilities
        self._jobs, self._slots = facilities.jobs, facilities.slots
        self._running_out: asyncio.TimerHandle | None = None

    async def on_start(self) -> None:
        if (lease := self._facilities.lease) is not None:
            self._keep(lease)
        if isinstance(store := self._facilities.store, ClusterStore) and self._slots.count:
            trips = Trips(store, self._household.circuits, self.timers.clock)
            self.spawn(_every(LOOK_EVERY, "share its breakers", trips.share))
            self.spawn(store.listen(self._slots.bell.set))
        if (retain := self._household.retain) is not None:
            self.spawn(_every(min(_PRUNE_EVERY, retain), "prune", lambda: self._prune(retain)))

    async def on_stop(self) -> None:
        if self._running_out is not None:
            self._running_out.cancel()

    async def on_failure(self, error: BaseException) -> None:
        await self.on_stop()

    def _keep(self, lease: Lease) -> None:
        self._arm(lease)
        renew_every = lease.seconds / (6 if lease.in_cluster else 3)
        self.spawn(_every(renew_every, "renew its lease", lambda: self._renew(lease)))
        self.spawn(_every(LOOK_EVERY, "look for tasks to adopt", lambda: self._look(lease)))
        if self._slots.count:
            self.spawn(_every(0, "take tasks from the queue", lambda: self._answer_bell(lease)))

    async def _renew(self, lease: Lease) -> None:
        while True:
            kept = await lease.renew()
            self._arm(lease)
            if not kept:
                self._let_all_go()
            # A write that had to wait for the store has used up part of the lease that it stored.
            if lease.holds_until - self.timers.clock() > lease.seconds / 2:
                return

    def _arm(self, lease: Lease) -> None:
        """On the loop's own timer, which after a freeze fires before any task takes a step."""
        if self._running_out is not None:
            self._running_out.cancel()
        call_at = self.timers.loop.call_at
        if lease.in_cluster:
            self._running_out = call_at(lease.holds_until, self._let_all_go)
        else:  # a little early, so that the holders have stopped before others can take their locks
            early = lease.holds_until - 0.1 * lease.seconds
            self._running_out = call_at(early, self._facilities.locks.lose_all)

    def _let_all_go(self) -> None:
        logger.warning("This runtime lost its lease, so its tasks are up for adoption")
        self._facilities.locks.lose_all()
        for job in list(self._jobs.values()):
            job.interrupt(LEASE_LOST)
        self._household.halt_tries(LEASE_LOST.failure)

    async def _look(self, lease: Lease) -> None:
        await lease.dismiss_the_gone()
        await lease.disclaim_doubted(self._jobs)
        if self._slots.count is not None:
            await self._household.adopt_urgent(lease.store)
        await self._household.adopt_orphans(lease.store)
        if self._jobs:
            for task_id, word in await lease.store.words():
                if job := self._jobs.get(task_id):
                    hear(job, word)

    async def _answer_bell(self, lease: Lease) -> None:
        await self._slots.bell.wait()
        self._slots.bell.clear()
        await self._household.adopt_orphans(lease.store)

    async def _prune(self, retain: float) -> None:
        store, now = self._facilities.store, self._facilities.now
        while await store.prune(self._household.names(), now() - retain):  # noqa: ASYNC110
            await asyncio.sleep(0.01)  # commits go first


async def _every(seconds: float, what: str, chore: Callable[[], Awaitable[None]]) -> None:
    failing = False
    while True:
        try:
            await chore()
            failing = False
        except JournalError as error:
            if not failing:
                logger.error("The runtime cannot %s: %s", what, error)
            failing = True
        await asyncio.sleep(min(seconds, LOOK_EVERY) if failing else seconds)
