"""Reads what a process prints, in bounded memory."""

import asyncio
import os

_PIPE_CAPACITY = 2**16


class Capture:
    """Drains a pipe, keeping the first and last `keep` bytes."""

    def __init__(self, fd: int, keep: int) -> None:
        os.set_blocking(fd, False)
        self._fd: int | None = fd
        self._keep = keep
        self._head = bytearray()
        self._tail = bytearray()
        self._dropped = 0
        self.awaited = b""
        """Text to look out for, even in what is dropped. It is emptied once seen."""
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(fd, self._read)

    def text(self) -> str:
        gap = f"\n[... {self._dropped:,} bytes dropped ...]\n" if self._dropped else ""
        return (self._head + gap.encode() + self._tail).decode(errors="replace")

    def take(self) -> str:
        """The text so far. What comes next starts a new one."""
        self._read()  # word that it is done can overtake what it printed
        if not self._head:
            return ""
        text = self.text()
        self._head.clear()
        self._tail.clear()
        self._dropped = 0
        return text

    def close(self) -> None:
        # Bounded, since a writer that was never confirmed dead may still be printing.
        for _ in range(16):
            if not self._read():
                break
        self._stop_reading()

    def _read(self) -> bool:
        if self._fd is None:
            return False
        try:
            data = os.read(self._fd, _PIPE_CAPACITY)
        except BlockingIOError:
            return False
        if not data:
            self._stop_reading()
            return False
        if self.awaited:
            size = len(self.awaited)
            if self.awaited in self._head[-size:] + self._tail[-size:] + data:
                self.awaited = b""
        room = self._keep - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        if (excess := len(self._tail) - self._keep) > 0:
            del self._tail[:excess]
            self._dropped += excess
        return True

    def _stop_reading(self) -> None:
        if self._fd is not None:
            self._loop.remove_reader(self._fd)
            os.close(self._fd)
            self._fd = None
