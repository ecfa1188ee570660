"""Messages on a socket: four bytes of length, then msgpack."""

import asyncio
import select
import socket
from collections import deque
from collections.abc import Callable
from typing import Any

import msgspec

MAX_FRAME = 128 * 2**20
NO_SIGPIPE: int = getattr(socket, "MSG_NOSIGNAL", 0)
_CHUNK = 2**16
_LARGE_CHUNK = 2**19

_encode_into = msgspec.msgpack.Encoder().encode_into


def pack(message: object) -> bytearray:
    frame = bytearray(128)
    _encode_into(message, frame, 4)  # in place: a copy of megabytes costs more than encoding them
    frame[:4] = _checked(len(frame) - 4).to_bytes(4, "big")
    return frame


def _checked(size: int) -> int:
    if size > MAX_FRAME:
        raise ValueError(f"A message of {size:,} bytes is over the limit of {MAX_FRAME:,}.")
    return size


class FrameReader:
    """Turns a stream of bytes back into messages. Raises ValueError if it is no such stream."""

    def __init__(self, decoder: msgspec.msgpack.Decoder[Any]) -> None:
        self._decode = decoder.decode
        self._buffer = bytearray()
        self.appetite = _CHUNK
        """How many bytes to read next. Room for more would slow down every small message."""

    def feed(self, data: bytes) -> list[Any]:
        try:
            if not self._buffer and int.from_bytes(data[:4], "big") == len(data) - 4:
                return [self._decode(data[4:])]  # the usual case: exactly one frame
            self._buffer += data
            return self._take_whole_frames()
        except RecursionError:
            raise ValueError("A message is nested too deeply.") from None

    def _take_whole_frames(self) -> list[Any]:
        messages, start = [], 0
        with memoryview(self._buffer) as held:
            while len(held) >= start + 4:
                end = start + 4 + _checked(int.from_bytes(held[start : start + 4], "big"))
                if len(held) < end:
                    break
                messages.append(self._decode(held[start + 4 : end]))
                start = end
        del self._buffer[:start]
        self.appetite = _LARGE_CHUNK if self._buffer else _CHUNK
        return messages


class Channel:
    """The blocking end of a socket, for processes without an event loop."""

    def __init__(self, fd: int, decoder: msgspec.msgpack.Decoder[Any]) -> None:
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0, fd)
        self._readable = select.poll()
        self._readable.register(fd, select.POLLIN)
        self._reader = FrameReader(decoder)
        self.inbox: deque[Any] = deque()

    def send(self, message: object) -> None:
        self._socket.sendall(pack(message))

    def read(self) -> None:
        """Read once, into `inbox`. Raises EOFError if the other end has closed."""
        try:
            data = self._socket.recv(self._reader.appetite)
        except ConnectionError:
            data = b""
        if not data:
            raise EOFError
        self.inbox.extend(self._reader.feed(data))

    def receive(self) -> Any:
        while not self.inbox:
            # Asleep in `recv`, we would also be woken each time the peer reads what we sent.
            self._readable.poll()
            self.read()
        return self.inbox.popleft()


class Link:
    """The host's end of a socket. It never blocks."""

    def __init__(
        self,
        sock: socket.socket,
        decoder: msgspec.msgpack.Decoder[Any],
        on_message: Callable[[Any], object],
        on_broken: Callable[[ValueError | None], object],
    ) -> None:
        """`on_broken` gets None at end of file, or the error if the peer sent garbage."""
        sock.setblocking(False)
        self._socket = sock
        self._reader = FrameReader(decoder)
        self._on_message = on_message
        self._on_broken = on_broken
        self._unsent = bytearray()
        self._open = True
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(sock.fileno(), self._read)

    def send(self, message: object) -> None:
        """Never fails for a dead peer: deaths are reported by its warden."""
        if not self._open:
            return
        data = pack(message)
        if not self._unsent:
            del data[: self._write(data)]
            if not data:
                return
            self._loop.add_writer(self._socket.fileno(), self._flush)
        self._unsent += data

    def drain(self) -> None:
        """Deliver what the peer wrote before it died."""
        while self._open and self._read():
            pass

    def close(self) -> None:
        if self._open:
            self._open = False
            self._loop.remove_reader(self._socket.fileno())
            self._loop.remove_writer(self._socket.fileno())
            self._socket.close()

    def _write(self, data: bytearray) -> int:
        try:
            return self._socket.send(data, NO_SIGPIPE)
        except BlockingIOError:
            return 0
        except ConnectionError:
            return len(data)

    def _flush(self) -> None:
        del self._unsent[: self._write(self._unsent)]
        if not self._unsent:
            self._loop.remove_writer(self._socket.fileno())

    def _read(self) -> bool:
        try:
            data = self._socket.recv(self._reader.appetite)
            messages = self._reader.feed(data) if data else None
        except BlockingIOError:
            return False
        except ConnectionError:
            messages = None
        except ValueError as garbage:
            self.close()
            self._on_broken(garbage)
            return False
        if messages is None:
            self.close()
            self._on_broken(None)
            return False
        for message in messages:
            self._on_message(message)
        return True
