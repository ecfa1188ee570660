"""The handle through which everyone reaches an actor."""

import asyncio
from collections.abc import Coroutine
from concurrent.futures import Future as ThreadFuture
from threading import get_ident
from typing import Any

import msgspec

from heeler.supervisors.errors import MailboxFull
from heeler.supervisors.mailbox import Envelope, Mailbox
from heeler.supervisors.options import nearest
from heeler.supervisors.timing import resolve


class Exit(msgspec.Struct, frozen=True):
    """How one instance of an actor ended."""

    actor: str
    error: BaseException | None = None
    """None for a normal exit."""
    abandoned: tuple[str, ...] = ()
    """What would not stop, and is still running."""


class Address:
    """Where an actor's messages go. It outlives restarts, and works from any thread."""

    __slots__ = ("_children", "_last_exit", "_mailbox", "_monitors")

    def __init__(self, mailbox: Mailbox) -> None:
        self._mailbox = mailbox
        self._children: dict[str, Address] | None = None
        self._monitors: dict[asyncio.Future[Exit], None] | None = None
        self._last_exit: Exit | None = None

    def __repr__(self) -> str:
        return f"<Address {self.id!r}{'' if self.alive else ' (ended)'}>"

    def __getitem__(self, child: str) -> Address:
        """The address of a child of the supervisor at this address."""
        children = self._children or {}
        if child not in children:
            raise KeyError(f"{self.id!r} has no child {child!r}.{nearest(child, children)}")
        return children[child]

    @property
    def id(self) -> str:
        return self._mailbox.owner

    @property
    def alive(self) -> bool:
        """Whether messages are accepted, which they are during a restart too."""
        return self._mailbox.room > 0

    def tell(self, message: object) -> None:
        """Queue a message and return. Raises `MailboxFull` or `ActorDeadError`."""
        mailbox = self._mailbox
        queue = mailbox.queue
        if len(queue) >= mailbox.room:
            mailbox.check_open()
            raise MailboxFull(f"The mailbox of {self.id!r} holds {mailbox.capacity} messages.")
        # Append first and look second, while the actor and `close` do it the other way round. So
        # one side always sees the other, from any thread, with no lock.
        queue.append(message)
        if mailbox.reader is not None or not mailbox.room:
            mailbox.announce()

    def tell_if_alive(self, message: object) -> None:
        """As `tell`, for a message that means nothing to an actor that has ended."""
        if self._mailbox.room:
            self.tell(message)

    async def send(self, message: object) -> None:
        """Queue a message, waiting for room if the mailbox is full."""
        mailbox = self._mailbox
        if get_ident() != mailbox.thread:
            return await asyncio.wrap_future(self._on_own_loop(self.send(message)))
        if len(mailbox.queue) >= mailbox.room:
            await mailbox.wait_for_room()
        mailbox.queue.append(message)
        return mailbox.wake_reader()

    async def ask(self, message: object, *, timeout: float | None = None) -> Any:
        """Send a message and return the actor's answer.

        If the actor fails over this message, the cause is raised here. An ask that times out
        (`TimeoutError`) or is cancelled while still queued is never handled.
        """
        mailbox = self._mailbox
        if get_ident() != mailbox.thread:
            return await asyncio.wrap_future(self._on_own_loop(self.ask(message, timeout=timeout)))
        if timeout is not None:
            async with asyncio.timeout(timeout):
                return await self.ask(message)
        if len(mailbox.queue) >= mailbox.room:
            await mailbox.wait_for_room()
        reply = mailbox.loop.create_future()
        envelope = Envelope(message, reply)
        mailbox.queue.append(envelope)
        mailbox.wake_reader()
        try:
            return await reply
        except asyncio.CancelledError:
            mailbox.withdraw(envelope)
            raise

    def ask_blocking(self, message: object, *, timeout: float | None = None) -> Any:
        """`ask` for a thread that has no event loop."""
        if get_ident() == self._mailbox.thread:
            raise RuntimeError(
                "ask_blocking() would block the loop that has to answer. "
                "Here, write `await address.ask(message)`."
            )
        self._mailbox.check_open()
        return self._on_own_loop(self.ask(message, timeout=timeout)).result()

    def monitor(self) -> asyncio.Future[Exit]:
        """A future for the actor's next exit; already done if it has ended. Cancel it to stop."""
        exited: asyncio.Future[Exit] = self._mailbox.loop.create_future()
        if not self.alive:
            exited.set_result(self._last_exit or Exit(self.id))
            return exited

        if self._monitors is None:
            self._monitors = {}
        monitors = self._monitors
        monitors[exited] = None
        exited.add_done_callback(monitors.pop)
        return exited

    def _on_own_loop[T](self, work: Coroutine[Any, Any, T]) -> ThreadFuture[T]:
        return asyncio.run_coroutine_threadsafe(work, self._mailbox.loop)

    def _announce(self, notice: Exit) -> None:
        self._last_exit = notice
        monitors, self._monitors = self._monitors, None
        for exited in monitors or ():
            resolve(exited, notice)

    def _close(self) -> None:
        self._mailbox.close()
        if self._monitors:  # they were set while a restart was pending
            self._announce(self._last_exit or Exit(self.id))
        if self._children:
            for child in self._children.values():
                child._close()
