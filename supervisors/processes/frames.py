"""Messages on a socket: four bytes of length, then msgpack."""

import asyncio
import socket
from collections import deque
from collections.abc import Callable
from typing import Any

import msgspec

MAX_FRAME = 128 * 2**20
NO_SIGPIPE: int = getattr(socket, "MSG_NOSIGNAL", 0)
_CHUNK = 2**16

_encode = msgspec.msgpack.Encoder().encode


def pack(message: object) -> bytes:
    body = _encode(message)
    if len(body) > MAX_FRAME:
        raise ValueError(f"A message of {len(body):,} bytes is over the limit of {MAX_FRAME:,}.")
    return len(body).to_bytes(4, "big") + body


class FrameReader:
    """Turns a stream of bytes back into messages. Raises ValueError if it is no such stream."""

    def __init__(self, decoder: msgspec.msgpack.Decoder[Any]) -> None:
        self._decode = decoder.decode
        self._buffer = bytearray()

    def feed(self, data: bytes) -> list[Any]:
        buffer = self._buffer
        if not buffer and int.from_bytes(data[:4], "big") == len(data) - 4:
            return [self._decode(data[4:])]  # the usual case: exactly one frame
        buffer += data
        messages = []
        while len(buffer) >= 4:
            size = int.from_bytes(buffer[:4], "big")
            if size > MAX_FRAME:
                raise ValueError(f"A frame of {size:,} bytes is over the limit of {MAX_FRAME:,}.")
            if len(buffer) < 4 + size:
                break
            messages.append(self._decode(buffer[4 : 4 + size]))
            del buffer[: 4 + size]
        return messages


class Channel:
    """The blocking end of a socket, for processes without an event loop."""

    def __init__(self, fd: int, decoder: msgspec.msgpack.Decoder[Any]) -> None:
        self.socket = socket.socket(fileno=fd)
        self._reader = FrameReader(decoder)
        self.inbox: deque[Any] = deque()

    def send(self, message: object) -> None:
        self.socket.sendall(pack(message))

    def read(self) -> None:
        """Read once, into `inbox`. Raises EOFError if the other end has closed."""
        try:
            data = self.socket.recv(_CHUNK)
        except ConnectionError:
            data = b""
        if not data:
            raise EOFError
        self.inbox.extend(self._reader.feed(data))

    def receive(self) -> Any:
        while not self.inbox:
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
            data = data[self._write(data) :]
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

    def _write(self, data: bytes | bytearray) -> int:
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
            data = self._socket.recv(_CHUNK)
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
