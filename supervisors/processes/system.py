"""All that differs between operating systems."""

import ctypes
import os
import select
import signal
import sys
from collections.abc import Callable, Iterable

import psutil

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_SYS_PIDFD_OPEN = 434

ADOPTS_ORPHANS = sys.platform == "linux"
LISTS_CHILDREN = os.path.exists("/proc/thread-self/children")

if sys.platform == "linux":
    _libc = ctypes.CDLL(None, use_errno=True)
    _prctl, _syscall = _libc.prctl, _libc.syscall

    def _call(function: Callable[..., int], *arguments: int) -> int:
        if (returned := function(*map(ctypes.c_long, arguments))) < 0:
            number = ctypes.get_errno()
            raise OSError(number, os.strerror(number))
        return returned

    def adopt_orphans() -> None:
        """Have orphaned descendants become our children, and not those of init."""
        _call(_prctl, _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)

    def die_with_parent() -> None:
        _call(_prctl, _PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)

    def watch_exit(pid: int) -> int:
        """A descriptor that turns readable when the process ends. Unlike end of file on a socket,
        that cannot be held up by a child that inherited something."""
        # A Python built for older kernels, such as conda's, has no `os.pidfd_open`.
        return _call(_syscall, _SYS_PIDFD_OPEN, pid, 0)

else:

    def adopt_orphans() -> None:
        pass

    def die_with_parent() -> None:
        pass

    def watch_exit(pid: int) -> int:
        queue = select.kqueue()
        watch = select.kevent(pid, select.KQ_FILTER_PROC, select.KQ_EV_ADD, select.KQ_NOTE_EXIT)
        queue.control([watch], 0)
        return os.dup(queue.fileno())


def children(pid: int) -> list[int]:
    found: list[int] = []
    try:
        if not LISTS_CHILDREN:
            return [child.pid for child in psutil.Process(pid).children()]
        threads = os.listdir(f"/proc/{pid}/task")
    except OSError, psutil.Error:
        return found
    for thread in threads:
        try:
            with open(f"/proc/{pid}/task/{thread}/children", "rb", buffering=0) as listing:
                found += map(int, listing.read().split())
        except OSError:
            pass  # the thread has just ended
    return found


def with_descendants(pids: Iterable[int]) -> list[int]:
    """The processes and all below them, parents first."""
    found = list(pids)
    for pid in found:
        found += children(pid)
    return found


def send(pids: Iterable[int], *signals: int) -> None:
    """Signal each process; a negative id is a process group."""
    for pid in pids:
        try:
            for number in signals:
                os.kill(pid, number)
        except ProcessLookupError, PermissionError:
            pass  # gone already, or setuid: then it is never confirmed dead, and gets reported


def usage(pids: Iterable[int]) -> tuple[int, float]:
    """Bytes resident, and seconds of CPU time including that of reaped children."""
    resident, seconds = 0, 0.0
    for pid in pids:
        try:
            process = psutil.Process(pid)
            with process.oneshot():
                resident += process.memory_info().rss
                seconds += sum(process.cpu_times()[:4])
        except psutil.Error:
            pass
    return resident, seconds


def memory_without_repeats(pids: Iterable[int]) -> int:
    """Slower than `usage`, but a page that forks share is counted once."""
    total = 0
    for pid in pids:
        try:
            memory = psutil.Process(pid).memory_full_info()
            total += getattr(memory, "pss", memory.rss)
        except psutil.AccessDenied:
            total += usage([pid])[0]
        except psutil.Error:
            pass
    return total


def default_memory_limit() -> int:
    """Half of the machine's memory: far above real use, and the machine survives a runaway."""
    return psutil.virtual_memory().total // 2


def child_signal_pipe() -> int:
    """A descriptor from which to read the number of each SIGCHLD and SIGTERM received."""
    readable, writable = os.pipe()
    os.set_blocking(writable, False)
    signal.set_wakeup_fd(writable, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    return readable


def keep_only(fds: Iterable[int]) -> None:
    """After a fork: close every descriptor but these and the standard three."""
    signal.set_wakeup_fd(-1)
    low = 3
    for fd in sorted(fds):
        os.closerange(low, fd)
        low = max(low, fd + 1)
    os.closerange(low, max(int(name) for name in os.listdir("/dev/fd")) + 1)
