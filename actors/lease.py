"""A runtime's lease on its tasks and locks, and how to tell that another's is over."""

import logging
import os
import socket
import time
from collections.abc import Container, Iterable
from functools import cache
from math import inf
from pathlib import Path

import msgspec
lazy import psutil

from heeler.actors.errors import JournalError
from heeler.actors.journal import Journal
from heeler.actors.store import ClusterStore, Owner, SharedStore
from heeler.actors.words import Cancel
from heeler.supervisors.processes.permit import Permit
from heeler.supervisors.timing import GRACE, clock_of

logger = logging.getLogger("heeler")

TO_KILL = 2 * GRACE


class Lease:
    """Outlasts the steward, so that its crash costs no task its owner."""

    def __init__(
        self,
        store: SharedStore,
        journal: Journal,
        seconds: float,
        agents: Iterable[str],
        slots: int | None,
    ) -> None:
        self.store = store
        self.seconds = seconds
        self._now, self._doubted = journal.now, journal.doubted
        self._clock = clock_of(journal.loop)
        self.in_cluster = isinstance(store, ClusterStore)
        self.permit = Permit() if self.in_cluster else None
        """In a cluster, all work stops before the lease runs out, even if this host is frozen."""
        self.holds_until = self._expires_at = -inf
        """On the loop's clock."""
        # In a cluster only heartbeats count: clones of one machine may agree in all else.
        machine = "" if self.in_cluster else _machine()
        about = socket.gethostname(), tuple(agents), slots
        self._owner = Owner(journal.owner, machine, os.getpid(), _process(os.getpid()), 0, *about)

    @property
    def holds(self) -> bool:
        # By both clocks, since the loop's stands still while the machine sleeps.
        return self._clock() < self.holds_until and self._now() < self._expires_at

    async def renew(self) -> bool:
        """False if there was no lease to renew: it is new, or another runtime has ended it."""
        held_for = self.seconds - (max(0.15 * self.seconds, TO_KILL) if self.in_cluster else 0)
        began, until = time.monotonic(), self._clock() + held_for
        expires_at = self._now() + self.seconds
        kept = await self.store.renew(msgspec.structs.replace(self._owner, expires_at=expires_at))
        self.holds_until, self._expires_at = until, expires_at
        if self.permit is not None:
            self.permit.extend(began + held_for)
        return kept

    async def dismiss_the_gone(self) -> None:
        for owner in await self.store.owners():
            if owner.id != self._owner.id and is_gone(owner, self._now()):
                await self.store.dismiss(owner, unless_renewed=True)

    async def disclaim_doubted(self, held: Container[str]) -> None:
        """A submitter has heard that its task was refused, so that one must not run."""
        for task_id, submission in list(self._doubted.items()):
            if submission:
                await self.store.leave_word(task_id, Cancel())
            elif task_id in held:
                continue
            await self.store.disclaim(task_id, self._owner.id)
            del self._doubted[task_id]

    async def give_up(self) -> None:
        try:
            await self.disclaim_doubted(())
            await self.store.dismiss(self._owner, unless_renewed=False)
        except JournalError as error:
            logger.error("The lease could not be given up, and has to run out: %s", error)
        finally:
            if self.permit is not None:
                self.permit.close()


def is_gone(owner: Owner, now: float) -> bool:
    """Whether its lease has run out, or it is seen to be dead. In doubt, it is alive."""
    return owner.expires_at <= now or (owner.machine == _machine() and _has_died(owner))


def _has_died(owner: Owner) -> bool:
    if owner.pid == os.getpid():  # as after the restart of a container
        return owner.process != _process(owner.pid)
    try:
        return psutil.Process(owner.pid).status() == psutil.STATUS_ZOMBIE
    except psutil.Error as error:
        return isinstance(error, psutil.NoSuchProcess)


@cache
def _machine() -> str:
    """Equal only where a pid means the same process."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return socket.gethostname()


@cache
def _process(pid: int) -> str:
    return os.urandom(8).hex()
