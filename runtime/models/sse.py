"""Splits a stream of server-sent events. No I/O."""

from codecs import BOM_UTF8


class EventParser:
    """Gives the data of each whole event, in time that is linear however the bytes are cut up.

    It holds no more than it was fed, so the caller's limit on a stream bounds its memory.
    """

    def __init__(self) -> None:
        self._line = bytearray()
        self._data: list[bytes] = []
        self._at_start = True
        self._after_return = False

    def feed(self, chunk: bytes) -> list[bytes]:
        if self._after_return and chunk.startswith(b"\n"):
            chunk, self._after_return = chunk[1:], False  # the second half of a CRLF
        if not chunk:
            return []
        self._after_return = chunk.endswith(b"\r")
        events = []
        for line in self._whole_lines(chunk):
            if line.startswith(b"data:") or line == b"data":
                self._data.append(line[5:].removeprefix(b" "))
            elif not line and self._data:
                events.append(b"\n".join(self._data))
                self._data.clear()
        return events

    def _whole_lines(self, chunk: bytes) -> list[bytes]:
        lines = chunk.splitlines()
        rest = b"" if chunk.endswith((b"\n", b"\r")) else lines.pop()
        if lines and self._line:
            lines[0] = b"".join((self._line, lines[0]))
            self._line.clear()
        if lines and self._at_start:
            lines[0], self._at_start = lines[0].removeprefix(BOM_UTF8), False
        self._line += rest
        return lines
