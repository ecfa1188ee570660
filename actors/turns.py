"""What the ended turns of long sessions have said, so that the next need not read their logs."""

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
