"""The last good results of one read tool, for its cache and for when it is down. Pure."""

from hashlib import blake2b

import msgspec

from heeler.actors.cache import Cache
from heeler.actors.events import TaskSubmitted
from heeler.actors.values import Value

MAX_SHELF = 32 * 2**20
"""Characters. Past that, the oldest results go."""
_OVERHEAD = 300

ShelfKey = tuple[str, str | None, bytes, str]


def shelf_key(task: TaskSubmitted, digest: str) -> ShelfKey:
    """`data` counts, since it may say whose database a tool reads."""
    data = (
        b""
        if task.data is None
        else blake2b(msgspec.json.encode(task.data, order="sorted")).digest()
    )
    return task.agent, task.user, data, digest


class Shelf:
    __slots__ = ("_keep_for", "_kept")

    def __init__(self, keep_for: float) -> None:
        self._keep_for = keep_for
        self._kept: Cache[ShelfKey, tuple[float, Value]] = Cache(MAX_SHELF)

    def put(self, key: ShelfKey, value: Value, read_at: float) -> None:
        """`read_at` is when the read began, since its value may be as old as that."""
        if self.get(key, after=read_at) is None:  # a slow read must not replace a later one
            self._kept.put(key, (read_at, value), len(value.text) + _OVERHEAD)
            self._kept.drop_oldest_while(lambda kept: read_at - kept[0] > self._keep_for)

    def get(self, key: ShelfKey, *, after: float) -> tuple[float, Value] | None:
        found = self._kept.get(key)
        return found if found and found[0] > after else None
