"""A runtime's lease on its tasks and locks, and how to tell that another's is over."""

import logging
import os
import socket
from collections.abc import Container
from functools import cache
from pathlib import Path

import msgspec

from heeler.actors.errors import JournalError
from heeler.actors.journal import Journal
from heeler.actors.store import Owner, SharedStore
from heeler.actors.words import Cancel

logger = logging.getLogger("heeler")


class Lease:
    """Outlasts the steward, so that its crash costs no task its owner."""

    def __init__(self, store: SharedStore, journal: Journal, seconds: float) -> None:
        self.store = store
        self.seconds = seconds
        self._now, self._doubted = journal.now, journal.doubted
        self._owner = Owner(journal.owner, _machine(), os.getpid(), _process(os.getpid()), 0.0)
        self.expires_at = 0.0

    async def renew(self) -> bool:
        """False if there was no lease to renew: it is new, or another runtime has ended it."""
        expires_at = self._now() + self.seconds
        kept = await self.store.renew(msgspec.structs.replace(self._owner, expires_at=expires_at))
        self.expires_at = expires_at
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
            if submission or task_id not in held:
                await self.store.disclaim(task_id, self._owner.id)
            del self._doubted[task_id]

    async def give_up(self) -> None:
        try:
            await self.disclaim_doubted(())
            await self.store.dismiss(self._owner, unless_renewed=False)
        except JournalError as error:
            logger.error("The lease could not be given up, and has to run out: %s", error)


def is_gone(owner: Owner, now: float) -> bool:
    """Whether its lease has run out, or it is seen to be dead. In doubt, it is alive."""
    return owner.expires_at <= now or (owner.machine == _machine() and _has_died(owner))


def _has_died(owner: Owner) -> bool:
    if owner.pid == os.getpid():  # as after the restart of a container
        return owner.process != _process(owner.pid)
    import psutil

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
