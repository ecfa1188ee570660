"""What the journal needs from a database."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from typing import Protocol, runtime_checkable

import msgspec

from heeler.actors.errors import JournalError
from heeler.actors.events import Event, decode_events


class Heading(msgspec.Struct, frozen=True, gc=False):
    """What a list of tasks shows of each, and never changes."""

    agent: str
    user: str | None
    prompt: str
    """Its start only."""
    submitted_at: float


class Entry(msgspec.Struct, frozen=True, gc=False):
    """A run of one task's events, and the task's state after them."""

    task_id: str
    first_seq: int
    last_seq: int
    version: int
    lines: bytes
    """One JSON object a line."""
    heading: Heading
    status: str
    ended_at: float | None


class TaskSummary(msgspec.Struct, frozen=True):
    id: str
    agent: str
    user: str | None
    prompt: str
    status: str
    """"running", or the final status."""
    submitted_at: float
    ended_at: float | None


class Store(Protocol):
    """Every method raises `JournalError` when the database fails."""

    async def append(self, entries: Sequence[Entry]) -> None:
        """Store all or none, durably. An entry replaces one that starts at the same event, so a
        write whose fate is unknown can be made again."""

    async def read(self, task_id: str, after: int) -> list[bytes]:
        """The `lines` of the next few entries that hold events later than `after`."""

    async def summary(self, task_id: str) -> TaskSummary | None: ...

    async def summaries(self, limit: int) -> list[TaskSummary]:
        """Newest first."""

    def paused(self) -> AbstractAsyncContextManager[None]:
        """Within this, the store holds nothing that a fork must not inherit, and callers wait."""

    async def aclose(self) -> None: ...


@runtime_checkable
class InstantStore(Store, Protocol):
    """A store with nothing to wait for, so nothing to gain from a writer's grouping."""

    def append_now(self, entry: Entry) -> None: ...


async def read_events(store: Store, task_id: str, after: int) -> list[Event]:
    """The next few stored events, checked for gaps."""
    entries = await store.read(task_id, after)
    try:
        events = [event for lines in entries for event in decode_events(lines) if event.seq > after]
    except ValueError as error:
        raise JournalError(f"The log of task {task_id} is damaged: {error}") from error
    for seq, event in enumerate(events, after + 1):
        if event.seq != seq:
            raise JournalError(f"The log of task {task_id} lacks event {seq}.")
    return events
