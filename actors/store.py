"""What the journal needs from a database."""

import asyncio
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Literal, Protocol, Self, TypedDict, Unpack, runtime_checkable

import msgspec

from heeler.actors.errors import JournalError, UnknownTask
from heeler.actors.events import Event, decode_events
from heeler.actors.records import Status
from heeler.actors.words import Word
from heeler.supervisors.timing import Clock, wall_clock_of

MAX_TURNS = 1_000
UNFINISHED = ("running", "awaiting_approval")

ListedStatus = Literal["running", "awaiting_approval", Status]
Needs = Literal["owner", "adoption", "person", "nothing"]
"""What a task waits for: its owner to go on, any runtime to take it, a person, or nothing."""


class Heading(msgspec.Struct, frozen=True, gc=False):
    """What a task is found and listed by. It never changes."""

    agent: str
    user: str | None
    prompt: str
    """Its start only."""
    submitted_at: float
    key: str | None = None
    is_call: bool = False
    session: str | None = None
    root: str | None = None
    deadline: float = 0.0

    @property
    def due_at(self) -> float:
        """When it has to be taken from the queue, if it is to end on time."""
        return self.submitted_at + max(self.deadline - 0.5, self.deadline / 2)


class Entry(msgspec.Struct, frozen=True, gc=False):
    """A run of one task's events, and the task's state after them."""

    task_id: str
    first_seq: int
    last_seq: int
    version: int
    """The version with which the writer began or took over the task."""
    lines: bytes
    """One JSON object a line."""
    heading: Heading
    status: str
    ended_at: float | None
    needs: Needs
    claimant: str | None = None
    """The writer's id, on its first entry for this task."""
    plain: bool = False
    """It adds to the log, and changes nothing else."""


class TaskSummary(msgspec.Struct, frozen=True):
    id: str
    agent: str
    user: str | None
    prompt: str
    status: str
    """"running", "awaiting_approval", or the final status."""
    submitted_at: float
    ended_at: float | None
    needs: Needs


class Selection(TypedDict, total=False):
    """Which tasks to list."""

    before: str | None
    """The id of the last task of the page before."""
    unsettled: bool
    """Only those that run, or wait for something."""
    status: str | None
    needs: Needs | None


class Owner(msgspec.Struct, frozen=True):
    """A runtime, and the one lease under which it holds all its tasks and locks."""

    id: str
    machine: str
    pid: int
    process: str
    """Tells processes apart that have had the same pid."""
    expires_at: float
    host: str = ""
    agents: tuple[str, ...] = ()
    slots: int | None = None

    @classmethod
    def stored_as(cls, json: bytes, expires_at: float) -> Self:
        return msgspec.structs.replace(msgspec.json.decode(json, type=cls), expires_at=expires_at)


class HeldLock(msgspec.Struct, frozen=True):
    name: str
    token: int
    owner: str
    task_id: str


class Store(Protocol):
    """Every method raises `JournalError` when the database fails."""

    async def append(self, entries: Sequence[Entry]) -> Collection[int]:
        """Store the entries durably and together, and return the places of those refused.

        Refused are an entry with an older version than the task's, a new task whose key is taken,
        and a claim on a task that has an owner or has gained an event. An entry replaces one that
        starts at the same event, so a write whose fate is unknown can be made again.
        """

    async def read(self, task_id: str, after: int) -> list[bytes]:
        """The `lines` of the next few entries that hold events later than `after`."""

    async def summary(self, task_id: str) -> TaskSummary | None: ...

    async def summaries(self, limit: int, **only: Unpack[Selection]) -> list[TaskSummary]:
        """Newest first."""

    async def find(self, agent: str, user: str | None, key: str) -> str | None:
        """The task that was submitted with this key."""

    async def turns_before(self, task_id: str) -> list[tuple[str, bool]]:
        """The last `MAX_TURNS` earlier tasks of its session, newest first, and whether they have
        ended."""

    async def prune(self, agents: Collection[str], ended_before: float) -> int:
        """Delete some old tasks that need nothing, nor their root, and return how many."""

    async def lock(self, name: str, owner: str, task_id: str) -> int | None:
        """Take a lock unless another owner has it. Returns a token above all earlier ones."""

    async def unlock(self, name: str, owner: str) -> None: ...

    async def probe(self) -> None:
        """Return once a write could be made. It changes nothing."""

    def paused(self) -> AbstractAsyncContextManager[None]:
        """Within this, the store holds nothing that a fork must not inherit, and callers wait."""

    async def aclose(self) -> None: ...


@runtime_checkable
class InstantStore(Store, Protocol):
    """A store with nothing to wait for, so nothing to gain from a writer's grouping."""

    def append_now(self, entry: Entry) -> bool:
        """False if it is refused."""


@runtime_checkable
class SharedStore(Store, Protocol):
    """A store that outlasts a runtime, so that tasks can pass from one to another."""

    async def renew(self, owner: Owner) -> bool:
        """Store a lease. False if the owner had none, and so has no tasks or locks."""

    async def owners(self) -> list[Owner]: ...

    async def holdings(self) -> dict[str, int]:
        """How many tasks each owner has."""

    async def dismiss(self, owner: Owner, *, unless_renewed: bool) -> None:
        """End a lease, which frees its locks and puts its tasks up for adoption."""

    async def disclaim(self, task_id: str, owner: str) -> None:
        """Put a task up for adoption, if it is this owner's."""

    async def orphans(
        self, agents: Collection[str], tools: Collection[str], most: int | None
    ) -> list[str]:
        """The oldest tasks of these agents, and single calls of these tools, that need adoption.

        They may be kept from all others until the caller claims them, disclaims them or is gone.
        """

    async def urgent(self, agents: Collection[str], now: float) -> list[str]:
        """Some that need adoption, and are due or have been cancelled. Those of other agents are
        among them only if they have not begun."""

    async def queued(self, agents: Collection[str] | None, most: int) -> int:
        """How many tasks of these agents, or of any, need adoption, counting up to `most`."""

    async def leave_word(self, task_id: str, word: Word) -> Word | None:
        """For the task's owner, present or future. Returns the word that stands on that subject,
        or None if the task has ended."""

    async def words(self) -> list[tuple[str, Word]]:
        """All that have been left for tasks that have not ended, oldest first."""

    async def locks(self) -> list[HeldLock]: ...

    async def moved(self, marks: Mapping[str, int]) -> list[str]:
        """Those of these tasks that have an event later than their mark, have ended or are gone."""


@runtime_checkable
class ClusterStore(SharedStore, Protocol):
    """A store that many machines share."""

    def now(self) -> float:
        """Unix time by the store's clock, which the machines' own need not agree with."""

    async def listen(self, ring: Callable[[], object]) -> None:
        """Until it is cancelled, call `ring` when a task is queued. Some may be missed."""

    async def share_trips(self, ours: Mapping[str, float]) -> dict[str, float]:
        """Until when breakers are open, by name: store ours, and return everyone's."""


def clock_of_store(store: Store) -> Clock:
    loop = asyncio.get_running_loop()
    return store.now if isinstance(store, ClusterStore) else wall_clock_of(loop)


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


async def read_log(store: Store, task_id: str) -> list[Event]:
    """All the stored events. Raises `UnknownTask` if there are none."""
    events: list[Event] = []
    while more := await read_events(store, task_id, len(events)):
        events += more
    if not events:
        raise UnknownTask(task_id)
    return events
