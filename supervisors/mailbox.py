"""A bounded queue of messages that outlives the actor reading it."""

import asyncio
from collections import deque
from collections.abc import Callable
from threading import get_ident
from typing import Any

import msgspec

from heeler.supervisors.errors import ActorDeadError
from heeler.supervisors.timing import Timers, post, wake


class DeadLetter(msgspec.Struct, frozen=True):
    """A message that was told to an actor which ended before handling it."""

    to: str
    message: Any


class Envelope(msgspec.Struct, eq=False):
    """An ask, or a notice that passes the queue. A plain tell travels bare."""

    message: Any
    reply: asyncio.Future[Any] | None
    """None for a notice."""


class _ShortQueue(list[Any]):
    """An empty deque takes 760 bytes, and there can be 100,000 mailboxes."""

    __slots__ = ()

    def popleft(self) -> Any:
        return self.pop(0)


class Mailbox:
    __slots__ = (
        "_on_dead_letter",
        "capacity",
        "loop",
        "notices",
        "owner",
        "queue",
        "reader",
        "room",
        "senders",
        "thread",
        "timers",
    )

    def __init__(
        self,
        owner: str,
        capacity: int,
        timers: Timers,
        on_dead_letter: Callable[[DeadLetter], object],
    ) -> None:
        self.owner = owner
        self.timers = timers
        self.loop = timers.loop
        self.thread = timers.thread
        self.queue: deque[Any] | _ShortQueue = deque() if capacity > 64 else _ShortQueue()
        self.capacity = capacity
        # Zero while closed, so that a sender needs one comparison to rule out full and closed.
        self.room = capacity
        self.notices = 0
        self.reader: asyncio.Future[None] | None = None
        self.senders: deque[asyncio.Future[None]] | None = None
        self._on_dead_letter = on_dead_letter

    def check_open(self) -> None:
        if not self.room:
            raise ActorDeadError(f"Actor {self.owner!r} has ended.")

    def wake_reader(self) -> None:
        reader, self.reader = self.reader, None
        if reader is not None and not reader.done():
            reader.set_result(None)

    def put_notice(self, message: object) -> None:
        """Queue ahead of all ordinary messages, however full the mailbox is."""
        if self.room:
            self.queue.insert(self.notices, Envelope(message, None))
            self.notices += 1
            self.wake_reader()

    def drop_notices(self) -> None:
        """They were for one instance, and mean nothing to the next."""
        while self.notices:
            self.queue.popleft()
            self.notices -= 1

    def announce(self) -> None:
        """A message has been appended, perhaps by another thread, and perhaps just too late."""
        if get_ident() != self.thread:
            post(self.loop, self.announce)
        elif self.room:
            self.wake_reader()
        else:
            self.close()

    async def wait_for_room(self) -> None:
        """Return when one message fits. Waiting senders go in order."""
        self.check_open()
        if self.senders is None:
            self.senders = deque()
        join = self.senders.append
        while len(self.queue) >= self.room:
            turn = self.loop.create_future()
            join(turn)
            try:
                await turn
            except asyncio.CancelledError:
                self.admit_sender()  # in case the turn had just come
                raise
            self.check_open()
            join = self.senders.appendleft

    def admit_sender(self) -> None:
        while self.senders:
            turn = self.senders.popleft()
            if not turn.done():
                turn.set_result(None)
                return

    def withdraw(self, envelope: Envelope) -> None:
        """Free the place of an ask that nobody waits for any more."""
        # A copy, since another thread may append meanwhile.
        for place, queued in enumerate(self.queue.copy()):
            if queued is envelope:
                del self.queue[place]
                self.admit_sender()
                return

    def open(self) -> None:
        self.room = self.capacity

    def close(self) -> None:
        """Refuse new messages, fail queued asks, and report queued tells."""
        self.room = self.notices = 0
        while self.queue:
            item = self.queue.popleft()
            if type(item) is not Envelope:
                self.loop.call_soon(self._on_dead_letter, DeadLetter(self.owner, item))
            elif item.reply is not None and not item.reply.done():
                item.reply.set_exception(
                    ActorDeadError(f"Actor {self.owner!r} ended before handling the message.")
                )
        while self.senders:
            wake(self.senders.popleft())
