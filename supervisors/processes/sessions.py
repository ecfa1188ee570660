"""Finds and kills what a process started, where no warden stands over it."""

import os
from collections.abc import Iterator

lazy import psutil

lazy from heeler.supervisors.processes import system


class Session:
    """A process, the members of its session or group, and their living descendants.

    Unlike a warden, this loses a process that leaves the session and is orphaned before it is seen.
    """

    def __init__(self, leader: int) -> None:
        self.leader = leader
        self._identity = _find(leader)
        self._seen: set[psutil.Process] = set()
        self._over = False

    def members(self) -> list[psutil.Process]:
        """Those still running. The leader counts until its parent has reaped it."""
        if self._over:
            return []
        roots = {process.pid for process in self._seen if process.is_running()}
        # An id is not given out again while its session lives, so a stranger means that it is over.
        if _find(self.leader) in (None, self._identity):
            roots.update(self._by_session())
        found = {_find(pid) for pid in system.with_descendants(roots)}
        self._seen = {process for process in found if process and self._counts(process)}
        self._over = not self._seen
        # Oldest first: a shell that outlived its child would go on to its next command.
        return sorted(self._seen, key=lambda process: (process.create_time(), process.pid))

    def send(self, *signals: int) -> bool:
        """Signal every member. Returns whether there were any."""
        members = self.members()
        system.send([process.pid for process in members], *signals)
        return bool(members)

    def _by_session(self) -> Iterator[int]:
        for pid in psutil.pids():
            try:
                if self.leader in (pid, os.getsid(pid), os.getpgid(pid)):
                    yield pid
            except OSError:
                pass

    def _counts(self, process: psutil.Process) -> bool:
        try:
            if process.status() != psutil.STATUS_ZOMBIE or process.pid == self.leader:
                return True
            os.waitpid(process.pid, os.WNOHANG)  # orphans are ours to reap if we are PID 1
        except psutil.Error, ChildProcessError:
            pass
        return False


def _find(pid: int) -> psutil.Process | None:
    try:
        return psutil.Process(pid)
    except psutil.Error:
        return None
