"""What the host says to the keeper and to wardens, and what they answer."""

import signal
import struct
from typing import Literal

import msgspec

REQUEST = struct.Struct("ci")
"""To the keeper: a kind, and a process id where the kind needs one."""
FORK, GUARD, UNGUARD, PING, QUIT = b"f", b"g", b"u", b"p", b"q"

Cause = Literal[
    "exit", "order", "deadline", "memory", "cpu", "keeper", "warden", "permit", "not_started"
]


class _Message(msgspec.Struct, frozen=True, tag=True, array_like=True):
    pass


class Launch(_Message, frozen=True):
    """Start a program (`argv`), or a worker (`entry`, as "module:function")."""

    cwd: bytes
    env: dict[bytes, bytes]
    argv: tuple[bytes, ...] = ()
    stdin: bytes | None = None
    entry: str = ""
    path: tuple[bytes, ...] = ()
    """A worker's `sys.path`."""
    timeout: float | None = None
    """A program's limit. A worker sets one for each piece of work."""
    grace: float = 0.25
    memory: int | None = None
    """Bytes resident in the whole tree."""
    cpu: float | None = None
    """Seconds of CPU time in the whole tree, for each piece of work."""
    piped: bool = False
    """The host holds the other ends of a program's standard input and output."""


class Stop(_Message, frozen=True):
    grace: float


class Started(_Message, frozen=True):
    pid: int


class Ended(_Message, frozen=True):
    """Sent only when no process of the tree is left."""

    cause: Cause
    status: int | None = None
    """Of the first process; negative for a signal."""
    detail: str = ""

    def __str__(self) -> str:
        if self.cause != "exit":
            return _ENDINGS[self.cause].format(self.detail)
        if self.status is not None and self.status < 0:
            return f"was killed by signal {-self.status} ({signal.strsignal(-self.status)})"
        return f"exited with status {self.status}"


_ENDINGS = {
    "order": "was stopped",
    "deadline": "was killed at its deadline",
    "memory": "was killed for using more than {} of memory",
    "cpu": "was killed for using more than {} of CPU time",
    "keeper": "was killed because the keeper process ended",
    "warden": "was killed because its warden process ended",
    "permit": "was killed because its host's lease ran out",
    "not_started": "could not be started: {}",
}

TO_WARDEN = msgspec.msgpack.Decoder(Launch | Stop)
TO_HOST = msgspec.msgpack.Decoder(Started | Ended)
