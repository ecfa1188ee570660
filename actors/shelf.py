"""The last good results of one read tool, for its cache and for when it is down. Pure."""

from collections import OrderedDict
from hashlib import blake2b

import msgspec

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
    __slots__ = ("_keep_for", "_kept", "_size")

    def __init__(self, keep_for: float) -> None:
        self._keep_for = keep_for
        self._kept: OrderedDict[ShelfKey, tuple[float, Value]] = OrderedDict()
        self._size = 0

    def put(self, key: ShelfKey, value: Value, read_at: float) -> None:
        """`read_at` is when the read began, since its value may be as old as that."""
        if key in self._kept:
            if self._kept[key][0] > read_at:
                return  # a slow read must not replace one that overtook it
            self._drop(key)
        self._kept[key] = read_at, value
        self._size += len(value.text) + _OVERHEAD
        while True:
            oldest, (at, _) = next(iter(self._kept.items()))
            if oldest == key or (self._size <= MAX_SHELF and read_at - at <= self._keep_for):
                return
            self._drop(oldest)

    def get(self, key: ShelfKey, *, after: float) -> tuple[float, Value] | None:
        found = self._kept.get(key)
        return found if found and found[0] > after else None

    def _drop(self, key: ShelfKey) -> None:
        self._size -= len(self._kept.pop(key)[1].text) + _OVERHEAD
