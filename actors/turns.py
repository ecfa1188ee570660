"""What the ended turns of long sessions have said, so that the next need not read their logs."""

from collections import OrderedDict
from typing import Self

import msgspec

from heeler.actors.model import Message, size_of
from heeler.actors.task_state import TaskState

MAX_KEPT = 16 * 2**20
"""Characters. Past that, the turns that were used longest ago are read again when needed."""
_OVERHEAD = 200


class Turn(msgspec.Struct, frozen=True, gc=False):
    """None of this changes once the task has ended."""

    messages: tuple[Message, ...]
    """Empty if it was cancelled while it waited."""
    sums_up: bool
    """It begins with a summary, which stands for all turns before it."""

    @classmethod
    def of(cls, state: TaskState) -> Self:
        messages = tuple(state.conversation.transcript()) if state.began else ()
        return cls(messages, state.conversation.compacted)

    @property
    def size(self) -> int:
        return size_of(self.messages) + _OVERHEAD * (1 + len(self.messages))


class RecentTurns:
    def __init__(self) -> None:
        self._kept: OrderedDict[str, Turn] = OrderedDict()
        self._size = 0

    def get(self, task_id: str) -> Turn | None:
        if (turn := self._kept.get(task_id)) is not None:
            self._kept.move_to_end(task_id)
        return turn

    def keep(self, task_id: str, turn: Turn) -> None:
        if task_id not in self._kept:
            self._kept[task_id] = turn
            self._size += turn.size
        while self._size > MAX_KEPT:
            self._size -= self._kept.popitem(last=False)[1].size
