"""A mapping of bounded size, from which the oldest entries go. Pure."""

from collections import OrderedDict
from collections.abc import Callable
from math import inf


class Cache[Key, Item]:
    __slots__ = ("_entries", "_max_count", "_max_size", "_size")

    def __init__(self, max_size: int, max_count: float = inf) -> None:
        self._entries: OrderedDict[Key, tuple[Item, int]] = OrderedDict()
        self._max_size, self._max_count = max_size, max_count
        self._size = 0

    def get(self, key: Key, *, renew: bool = False) -> Item | None:
        """With `renew`, the entry counts as the newest from now on."""
        if (entry := self._entries.get(key)) is None:
            return None
        if renew:
            self._entries.move_to_end(key)
        return entry[0]

    def put(self, key: Key, item: Item, size: int) -> None:
        self.pop(key)
        self._entries[key] = item, size
        self._size += size
        while self._size > self._max_size or len(self._entries) > self._max_count:
            self.pop(next(iter(self._entries)))

    def pop(self, key: Key) -> Item | None:
        item, size = self._entries.pop(key, (None, 0))
        self._size -= size
        return item

    def drop_oldest_while(self, is_stale: Callable[[Item], bool]) -> None:
        while self._entries:
            key, (item, _) = next(iter(self._entries.items()))
            if not is_stale(item):
                return
            self.pop(key)
