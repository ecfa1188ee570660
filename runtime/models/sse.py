"""Splits a stream of server-sent events. No I/O."""

from codecs import BOM_UTF8


class EventParser:
    """Gives the data of each whole event, in time that is linear however the bytes are cut up."""

    def __init__(self) -> None:
        self._line: list[bytes] = []
        self._data: list[bytes] = []
        self._after_return = False

    def feed(self, chunk: bytes) -> list[bytes]:
        if self._after_return and chunk.startswith(b"\n"):
            chunk, self._after_return = chunk[1:], False  # the second half of a CRLF
        if not chunk:
            return []
        self._after_return = chunk.endswith(b"\r")
        events = []
        for piece in chunk.splitlines(keepends=True):
            if not piece.endswith((b"\n", b"\r")):
                self._line.append(piece)
                break
            line = piece.rstrip(b"\r\n")
            if self._line:
                line = b"".join([*self._line, line])
                self._line.clear()
            line = line.removeprefix(BOM_UTF8)
            if line.startswith(b"data:"):
                self._data.append(line[5:].removeprefix(b" "))
            elif not line and self._data:
                events.append(b"\n".join(self._data))
                self._data.clear()
        return events
