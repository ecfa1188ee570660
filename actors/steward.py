"""The actor that keeps a runtime's place in the store: its lease, adoption, and retention."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection, Mapping

import msgspec

from heeler.actors.errors import JournalError
from heeler.actors.hearing import hear
from heeler.actors.job import Job
from heeler.actors.journal import Journal
from heeler.actors.lease import Lease
from heeler.actors.locks import Locks
from heeler.actors.stops import LEASE_LOST
from heeler.actors.store import SharedStore
from heeler.supervisors.actor import Actor
from heeler.supervisors.timing import Alarm

logger = logging.getLogger("heeler")

LOOK_EVERY = 0.25
"""Seconds between looks for dead owners, tasks to adopt, and word from elsewhere."""
_PRUNE_EVERY = 60.0


class Household(msgspec.Struct, frozen=True):
    """The runtime, as far as its steward needs to know it."""

    journal: Journal
    jobs: Mapping[str, Job]
    locks: Locks
    lease: Lease | None
    adopt_orphans: Callable[[SharedStore], Awaitable[None]]
    retain: float | None
    names: Callable[[], Collection[str]]
    """Of its agents and tools, whose tasks it prunes."""


class Steward(Actor):
    def __init__(self, household: Household) -> None:
        self._household = household
        self._locks = household.locks

    async def on_start(self) -> None:
        if (lease := self._household.lease) is not None:
            self._running_out = Alarm(self.timers, self._locks.lose_all)
            self._arm(lease, self.timers.clock() - lease.seconds / 3)
            self.spawn(_every(lease.seconds / 3, "renew its lease", lambda: self._renew(lease)))
            self.spawn(_every(LOOK_EVERY, "look for tasks to adopt", lambda: self._look(lease)))
        if (retain := self._household.retain) is not None:
            self.spawn(_every(min(_PRUNE_EVERY, retain), "prune", lambda: self._prune(retain)))

    async def on_stop(self) -> None:
        if self._household.lease is not None:
            self._running_out.close()

    async def on_failure(self, error: BaseException) -> None:
        await self.on_stop()

    async def _renew(self, lease: Lease) -> None:
        asked_at = self.timers.clock()
        kept = await lease.renew()
        self._arm(lease, asked_at)
        if not kept:
            logger.warning("This runtime lost its lease, so its tasks are up for adoption")
            self._locks.lose_all()
            for job in list(self._household.jobs.values()):
                job.interrupt(LEASE_LOST)

    def _arm(self, lease: Lease, renewed_at: float) -> None:
        # A little early, so that the holders have stopped before anyone else can take their locks.
        self._running_out.set(renewed_at + 0.9 * lease.seconds)

    async def _look(self, lease: Lease) -> None:
        await lease.dismiss_the_gone()
        await lease.disclaim_doubted(self._household.jobs)
        await self._household.adopt_orphans(lease.store)
        if self._household.jobs:
            for task_id, word in await lease.store.words():
                if job := self._household.jobs.get(task_id):
                    hear(job, word)

    async def _prune(self, retain: float) -> None:
        journal = self._household.journal
        while await journal.store.prune(self._household.names(), journal.now() - retain):  # noqa: ASYNC110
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
        await asyncio.sleep(min(seconds, 1.0) if failing else seconds)
