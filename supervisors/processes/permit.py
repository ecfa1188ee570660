"""Until when a host's processes may live, in memory that it shares with its keeper and wardens.

A host that is frozen or cut off stops extending it, and they kill what it started.
"""

import mmap
from collections.abc import Callable
from math import inf
lazy import tempfile

_SIZE = 8


class Permit:
    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._file.truncate(_SIZE)
        self.fd = self._file.fileno()
        self._memory = mmap.mmap(self.fd, _SIZE)
        self._cell = memoryview(self._memory).cast("d")
        self.extend(inf)

    def extend(self, until: float) -> None:
        """`until` is on the monotonic clock."""
        self._cell[0] = until

    def close(self) -> None:
        self._cell.release()
        self._memory.close()
        self._file.close()


def permitted_until(fd: int) -> Callable[[], float]:
    """For the keeper, whose forks inherit it. With no descriptor, there is no end."""
    if fd < 0:
        return lambda: inf
    cell = memoryview(mmap.mmap(fd, _SIZE, access=mmap.ACCESS_READ)).cast("d")
    return lambda: cell[0]
