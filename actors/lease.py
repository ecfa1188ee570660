"""A runtime's lease on its tasks and locks, and how to tell that another's is over."""

import os
import socket
from functools import cache
from pathlib import Path

from heeler.actors.store import Owner


def new_owner(owner_id: str) -> Owner:
    return Owner(owner_id, _machine(), os.getpid(), _process(os.getpid()), 0.0)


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
