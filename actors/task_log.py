"""One task's log of events, as its owner writes it."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from typing import Self

from msgspec.structs import force_setattr

from heeler.actors.errors import JournalError, Superseded
from heeler.actors.events import Event, TaskSubmitted
from heeler.actors.observers import Audience
from heeler.actors.stops import LEASE_LOST
from heeler.actors.store import Entry, Heading, Needs
from heeler.actors.task_state import NOTES, TaskState
from heeler.supervisors.timing import wake
lazy from heeler.actors.job import Job
lazy from heeler.actors.journal import Journal

_BYTES_PER_ENTRY = 64 * 2**20


def _heading_of(submitted: TaskSubmitted) -> Heading:
    return Heading(
        submitted.agent,
        submitted.user,
        submitted.prompt[:200],
        submitted.at,
        submitted.key,
        submitted.is_call,
        submitted.session,
        submitted.root,
        submitted.limits["deadline"],
    )


class TaskLog:
    """Numbers a task's events, applies them to its state, and holds them until they are stored."""

    __slots__ = (
        "_claimed_at",
        "_claiming",
        "_encode",
        "_journal",
        "_lingers",
        "_listeners",
        "_now",
        "_status",
        "audience",
        "job",
        "loop",
        "needs",
        "refusal",
        "seq",
        "state",
        "stored",
        "task_id",
        "unstored",
        "version",
        "waiters",
    )

    def __init__(self, journal: Journal, task_id: str, state: TaskState) -> None:
        self.task_id = task_id
        self.state, submitted = state, state.submitted
        self.loop = journal.loop
        self.version = self._claimed_at = 1
        self.seq = 0
        self.stored = 0
        self.needs: Needs = "owner"
        """Stored with the next event, so it is set before that is recorded."""
        self.refusal: JournalError | None = None
        """Why nothing more of this log will be stored."""
        self.job: Job | None = None
        """Whose work has to stop if the task passes to another owner."""
        self._status: str | None = None
        self._claiming = True
        self._listeners: set[asyncio.Future[None]] | None = None
        self._journal = journal
        observers = journal.observers
        self.audience = Audience(observers, task_id, submitted) if observers else None
        self.unstored: list[bytes] = []
        self.waiters: list[tuple[int, asyncio.Future[None]]] = []
        self._now, self._encode = journal.now, journal.encode
        self._lingers = journal.instant is None
        if self.audience is not None:  # which makes a store in memory write unasked too
            self._encode, self._lingers = partial(self.audience.add, journal.encode), True

    @classmethod
    def continuing(
        cls, journal: Journal, task_id: str, stored: Sequence[Event], state: TaskState
    ) -> Self:
        """The first commit claims the task, or fails with `Superseded` if another was quicker."""
        log, last = cls(journal, task_id, state), stored[-1]
        log.seq = log.stored = last.seq
        log.version = log._claimed_at = last.version + 1
        if log.audience is not None:
            log.audience.recall(stored)
        return log

    def record(self, event: Event) -> None:
        seq = self.seq + 1
        force_setattr(event, "seq", seq)
        force_setattr(event, "at", self._now())
        force_setattr(event, "version", self.version)
        self.unstored.append(self._encode(event))
        self.seq = seq
        NOTES[type(event)](self.state, event)
        if self._listeners:
            self._journal.store_now(self)
        elif self._lingers and len(self.unstored) == 1:
            self._journal.store_soon(self)

    def restate(self, status: str) -> None:
        """What the unfinished task is listed as, from the next event on."""
        self._status = status

    def hurry(self) -> None:
        """Have every event so far stored without lingering, but do not wait for that."""
        if self._lingers:
            self._journal.store_now(self)

    def commit(self) -> asyncio.Future[None]:
        """Done when every event so far is stored. Fails with `JournalError`."""
        if self.refusal is None and self.unstored:
            self._journal.store_now(self)
        if self.refusal is None and not self.unstored:
            return self._journal.stored_already
        done = self.loop.create_future()
        if self.refusal is not None:
            done.set_exception(self.refusal)
        else:
            self.waiters.append((self.seq, done))
        return done

    def once_stored(self, then: Callable[[BaseException | None], None]) -> None:
        """Commit, and call back with the error, if any. Nothing can cancel this wait."""
        write = self.commit()
        if write.done():
            then(write.exception())
        else:
            write.add_done_callback(lambda write: then(write.exception()))

    async def listen(self) -> None:
        """Wait for the next write. Meanwhile, events are stored without lingering."""
        if self._listeners is None:
            self._listeners = set()
        written = self.loop.create_future()
        self._listeners.add(written)
        if self.unstored:
            self._journal.store_now(self)
        try:
            await written
        finally:
            self._listeners.discard(written)

    def wake_listeners(self) -> None:
        for written in self._listeners or ():
            wake(written)

    def close(self) -> None:
        """This owner adds no more."""
        self.job = None
        if self.audience is not None:
            self.audience.close()

    def next_entry(self) -> Entry:
        count, lines, needs = len(self.unstored), b"\n".join(self.unstored), self.needs
        if len(lines) > _BYTES_PER_ENTRY and count > 1:
            count, lines, needs = 1, self.unstored[0], "owner"
        last, ended = self.stored + count, self.state.ended
        status, at = (
            (ended.status, ended.at) if ended and ended.seq <= last else (self._status, None)
        )
        plain = status is None and needs == "owner" and not self._claiming
        return Entry(
            self.task_id,
            self.stored + 1,
            last,
            self._claimed_at,
            lines,
            _heading_of(self.state.submitted),
            status or "running",
            at,
            needs,
            self._journal.owner if self._claiming else None,
            plain,
        )

    def confirm(self, seq: int) -> None:
        del self.unstored[: seq - self.stored]
        self.stored, self._claiming = seq, False
        if self.audience is not None:
            self.audience.show_up_to(seq)
        if self._listeners:
            self.wake_listeners()
        while self.waiters and self.waiters[0][0] <= seq:
            wake(self.waiters.pop(0)[1])

    def supersede(self) -> None:
        self.refusal = Superseded(f"Task {self.task_id} has passed to another owner.")
        if self.job is not None:
            self.job.interrupt(LEASE_LOST)
        self.fail(self.refusal)

    def fail(self, error: JournalError) -> None:
        if self._claiming:
            # The submitter hears that the task was refused, so it must never appear later.
            self.refusal = error
            # Unless it is superseded: then its submitter follows it to the new owner.
            withdrawn = not self.stored and not isinstance(error, Superseded)
            self._journal.doubted[self.task_id] = withdrawn
        waiters, self.waiters = self.waiters, []
        for _, done in waiters:
            if not done.done():
                done.set_exception(error)
