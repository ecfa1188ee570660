"""Lines to and from a program, in bounded memory and without ever blocking the loop."""

import asyncio
import fcntl
import os
import sys
import termios
from collections import deque

from heeler.mcp.lines import LineSplitter, Oversize
from heeler.supervisors.timing import wake

MAX_UNSENT = 64 * 2**20
"""Bytes that may wait for a program that is not reading."""

_CHUNK = 2**16


class LineReader:
    def __init__(self, fd: int, limit: int) -> None:
        os.set_blocking(fd, False)
        self._fd = fd
        self._splitter = LineSplitter(limit)
        self._loop = asyncio.get_running_loop()
        self._lines: deque[bytes | Oversize] = deque()  # those of one chunk
        self._readable: asyncio.Future[None] | None = None
        self._writer_gone = False

    async def next(self) -> bytes | Oversize | None:
        """None at the end."""
        while not self._lines:
            if not self._writer_gone:
                await self._wait()
            try:
                chunk = os.read(self._fd, _CHUNK)
            except BlockingIOError:
                if self._writer_gone:
                    return None
                continue
            if not chunk:
                return None
            self._lines += self._splitter.feed(chunk)
        return self._lines.popleft()

    def writer_gone(self) -> None:
        """End after what is in the pipe. A forked host may hold it open, so no EOF need come."""
        self._writer_gone = True
        wake(self._readable)

    async def _wait(self) -> None:
        self._readable = self._loop.create_future()
        self._loop.add_reader(self._fd, wake, self._readable)
        try:
            await self._readable
        finally:
            self._loop.remove_reader(self._fd)


class Writer:
    """Knows how much of what it was given the program has read."""

    def __init__(self, fd: int) -> None:
        os.set_blocking(fd, False)
        self._fd: int | None = fd
        self._loop = asyncio.get_running_loop()
        self._unsent = bytearray()
        self._waiting = False
        self._written = 0
        self.accepted = 0
        """Bytes so far."""

    def write(self, data: bytes) -> None:
        """Raises `BrokenPipeError` if the program has stopped reading."""
        if self._fd is None or len(self._unsent) > MAX_UNSENT:
            raise BrokenPipeError
        self.accepted += len(data)
        self._unsent += data
        if not self._waiting:
            self._flush(self._fd)

    def consumed(self) -> int:
        """At most how many bytes the program has read. Exact on Linux, until `close`."""
        if self._fd is None or sys.platform != "linux":
            return self._written
        unread = fcntl.ioctl(self._fd, termios.FIONREAD, bytes(4))
        return self._written - int.from_bytes(unread, sys.byteorder)

    def close(self) -> None:
        if self._fd is not None:
            self._written = self.consumed()
            self._loop.remove_writer(self._fd)
            os.close(self._fd)
            self._fd = None

    def _flush(self, fd: int) -> None:
        try:
            count = os.write(fd, self._unsent)
        except BlockingIOError:
            count = 0
        except BrokenPipeError:
            self.close()
            return
        self._written += count
        del self._unsent[:count]
        if self._unsent and not self._waiting:
            self._loop.add_writer(fd, self._flush, fd)
        elif self._waiting and not self._unsent:
            self._loop.remove_writer(fd)
        self._waiting = bool(self._unsent)
