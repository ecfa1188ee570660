"""The class that users extend."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, ClassVar

from heeler.supervisors.address import Address, Exit
from heeler.supervisors.scope import Scope
from heeler.supervisors.timing import Timers
lazy from heeler.supervisors.incarnation import Incarnation


class Actor:
    """Handles one message at a time, as an asyncio task under a supervisor.

    An instance lives once: `on_start`, any number of `on_receive`, then `on_stop` after a normal
    stop or `on_failure` after any other end. An exception from a hook is a failure. The methods
    below work from `on_start` on, not in `__init__`.
    """

    _life: Incarnation
    _bounds_itself: ClassVar[bool] = False
    """True for supervisors, whose every wait is bounded by their children's limits."""

    async def on_start(self) -> None:
        """Get ready. Messages, and the start of later siblings, wait for this."""

    async def on_receive(self, message: Any) -> Any:
        """Handle one message. The value returned answers an `ask`."""
        raise TypeError(f"{type(self).__name__} takes no messages; got {message!r}.")

    async def on_stop(self) -> None:
        """Clean up after a normal stop."""

    async def on_failure(self, error: BaseException) -> None:
        """Clean up after a failure, a missed deadline or a kill."""

    @property
    def address(self) -> Address:
        return self._life.address

    @property
    def scope(self) -> Scope:
        """The registry of this instance's tasks, timers and processes."""
        return self._life.scope

    @property
    def timers(self) -> Timers:
        """The cheap timers that the whole tree shares, to make an `Alarm` with."""
        return self._life.address._mailbox.timers

    def stop(self) -> None:
        """Exit normally, after the message in hand."""
        self._life.stop()

    def fail(self, error: BaseException) -> None:
        """Fail now, as if a hook had raised. For callbacks and child tasks."""
        self._life.kill(error)

    def spawn[T](self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Start a task that ends with this instance. If it fails, the actor fails."""
        return self._life.scope.spawn(work)

    def tell_later(self, delay: float, message: object) -> Callable[[], None]:
        """Get `message` after `delay` seconds, ahead of the queue. Returns a cancel function."""
        mailbox = self.address._mailbox
        return self.scope.call_later(delay, lambda: mailbox.put_notice(message))

    def monitor(self, other: Address) -> None:
        """Get one `Exit` message, ahead of the queue, when `other` next exits."""

        async def relay(exited: asyncio.Future[Exit]) -> None:
            self.address._mailbox.put_notice(await exited)

        exited = other.monitor()
        self.spawn(relay(exited)).add_done_callback(lambda _: exited.cancel())

    def reply_later(self) -> asyncio.Future[Any]:
        """Take over the answer to the message in hand, so as to go on with the next.

        Resolve the future unless it is `done()`: the asker may have left. If this instance ends
        first, the ask fails once its scope is closed.
        """
        return self._life.take_reply()

    def _occupation(self) -> Awaitable[None]:
        """What the instance does between `on_start` and `on_stop`."""
        return self._life.serve(self)

    def _hurry(self) -> None:
        """A stop or a kill has come while the instance is at work."""
