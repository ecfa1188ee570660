"""Lets a worker see whether a piece of work left threads or processes behind."""

import os
import sys
import threading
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

    def found(self, package: str) -> bool:
        if threading.active_count() > 1 and self._has_stray_thread(package):
            return True
        # A zombie counts too: it would stay one for as long as the worker lives.
        return not self._alone() and not self._started() <= self._processes

    def _has_stray_thread(self, package: str) -> bool:
        for thread, innermost in sys._current_frames().items():
            if thread not in self._threads:
                frames = [frame for frame, _ in walk_stack(innermost)]
                # A timer, or a thread that is just starting, shows only `threading` itself.
                unknown = all(frame.f_globals.get("__name__") == "threading" for frame in frames)
                if unknown or any(is_user_code(frame, package) for frame in frames):
                    return True
        return False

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
