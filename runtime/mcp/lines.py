"""Turns what a stdio server prints into messages, in bounded memory. No I/O."""

import re
from typing import NamedTuple

from mcp import types

_ENDS = 256

# A reply that cannot be read whole still has its id before its result, or after it.
_VERSION = rb'"jsonrpc"\s*:\s*"2\.0"'
_ID = rb'"id"\s*:\s*"?(\d{1,18})"?\s*'
_ID_FIRST = re.compile(rb'\s*\{\s*(?:%b\s*,\s*)?%b,(?!.{0,24}"method")' % (_VERSION, _ID))
_ID_LAST = re.compile(rb"%b(?:,\s*%b\s*)?\}\s*$" % (_ID, _VERSION))
_METHOD_FIRST = re.compile(rb'\s*\{\s*(?:%b\s*,\s*)?"method"' % _VERSION)


class Oversize(NamedTuple):
    """What is kept of a line that was too long."""

    head: bytes
    tail: bytes


class LineSplitter:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._partial = bytearray()
        self._head: bytes | None = None
        """Set while the middle of a line is being dropped."""

    def feed(self, chunk: bytes) -> list[bytes | Oversize]:
        *whole, rest = chunk.split(b"\n")
        lines: list[bytes | Oversize] = []
        for piece in whole:
            self._add(piece)
            line = bytes(self._partial)
            lines.append(line if self._head is None else Oversize(self._head, line))
            self._partial, self._head = bytearray(), None
        self._add(rest)
        return lines

    def _add(self, piece: bytes) -> None:
        self._partial += piece
        if self._head is None and len(self._partial) > self._limit:
            self._head = bytes(self._partial[:_ENDS])
        if self._head is not None:
            del self._partial[:-_ENDS]


def parse(line: bytes | Oversize) -> types.JSONRPCMessage | None:
    """None for a line that is no message, such as a banner. A bad reply becomes an error."""
    if isinstance(line, Oversize):
        return _in_place_of(*line, "is too large")
    if (start := line.find(b"{")) < 0:
        return None
    line = line[start:]  # a stray `print` may have left out its newline
    try:
        return types.jsonrpc_message_adapter.validate_json(line, by_name=False)
    except ValueError:
        return _in_place_of(line[:_ENDS], line[-_ENDS:], "is not valid JSON-RPC")


def _in_place_of(head: bytes, tail: bytes, what: str) -> types.JSONRPCError | None:
    head = head[max(head.find(b"{"), 0) :]
    found = _ID_FIRST.match(head) or _ID_LAST.search(tail)
    # The server numbers its own requests too, and one of those says nothing about a call of ours.
    if found is None or _METHOD_FIRST.match(head) or b'"jsonrpc"' not in head + tail:
        return None
    error = types.ErrorData(code=types.PARSE_ERROR, message=f"The server's reply {what}.")
    return types.JSONRPCError(jsonrpc="2.0", id=int(found[1]), error=error)
