"""Lets a worker see whether a piece of work left threads or processes behind."""

import os
import sys
import threading
import time
from traceback import walk_stack

from heeler.supervisors.origins import is_user_code
from heeler.supervisors.processes import system


class Strays:
    """Checked after every call, so the usual answer costs two system calls."""

    def __init__(self) -> None:
        self._pid, self._warden = os.getpid(), os.getppid()
        self._threads: set[int] = set()
        self._processes: set[int] = set()
        self._wardens_children = -1
        if system.LISTS_CHILDREN:
            listing = f"/proc/{self._warden}/task/{self._warden}/children"
            self._wardens_children = os.open(listing, os.O_RDONLY)

    def accept(self) -> None:
        """What is running now belongs to the worker, and stays."""
        self._threads = set(sys._current_frames())
        self._processes = self._started()

    def wait_for_threads(self, package: str) -> None:
        """Let the work's threads finish, as Python does at exit: all but daemon threads."""
        while not all(thread.daemon for thread in self._stray_threads(package)):
            time.sleep(0.002)

    def found(self, package: str) -> bool:
        if self._stray_threads(package):
            return True
        # A zombie counts too: it would stay one for as long as the worker lives.
        return not self._alone() and not self._started() <= self._processes

    def _stray_threads(self, package: str) -> list[threading.Thread]:
        """New threads that run the user's code. A library's idle ones belong to its clients."""
        if threading.active_count() == 1:
            return []
        strays, stacks = [], sys._current_frames()
        for thread in threading.enumerate():
            if thread.ident not in self._threads and (innermost := stacks.get(thread.ident or 0)):
                frames = [frame for frame, _ in walk_stack(innermost)]
                # A timer, or a thread that is just starting, shows only `threading` itself.
                unknown = all(frame.f_globals.get("__name__") == "threading" for frame in frames)
                if unknown or any(is_user_code(frame, package) for frame in frames):
                    strays.append(thread)
        return strays

    def _alone(self) -> bool:
        if self._wardens_children < 0:
            return False
        try:
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            return os.pread(self._wardens_children, 64, 0).count(b" ") == 1
        return False

    def _started(self) -> set[int]:
        """Our children, and orphans that have passed to the warden. Ours first: they may move."""
        return {*system.children(self._pid), *system.children(self._warden)} - {self._pid}
