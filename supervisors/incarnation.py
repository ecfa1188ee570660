"""One instance of an actor, from its construction to the confirmed end of all it started."""

import asyncio
import logging
from collections.abc import Sequence
from contextvars import copy_context
from math import inf
from typing import Any

from heeler.supervisors.actor import Actor
from heeler.supervisors.errors import ActorDeadError, ActorKilled, DeadlineExceeded
from heeler.supervisors.mailbox import Envelope
from heeler.supervisors.origins import package_of
from heeler.supervisors.scope import Leftover, Scope
from heeler.supervisors.threads import build_actor
from heeler.supervisors.timing import GRACE, Alarm, wake
lazy from heeler.supervisors.slot import Slot

logger = logging.getLogger("heeler")

# A busy actor lets the loop run after this many messages or seconds. The count is for virtual
# time, which stands still while the actor works.
_TURN = (None,) * 4096
_TURN_SECONDS = 0.002


class Incarnation:
    __slots__ = (
        "_alarm",
        "_clock",
        "_deferred",
        "_ending",
        "_limit",
        "_loop",
        "_reply",
        "_slot",
        "_stop_by",
        "_sweeper",
        "_waiters",
        "actor",
        "address",
        "busy_since",
        "error",
        "leftovers",
        "ready",
        "scope",
        "spec",
    )

    def __init__(self, slot: Slot) -> None:
        self.spec = spec = slot.spec
        self.address = address = slot.address
        self.actor: Actor | None = None
        self.ready = False
        self.error: BaseException | None = None
        self.leftovers: Sequence[Leftover] = ()
        self.busy_since = inf
        self._slot: Slot | None = slot
        self._loop = loop = address._mailbox.loop
        self._clock = address._mailbox.timers.clock
        self._ending = False
        self._stop_by = inf
        self._alarm: Alarm | None = None
        self._limit = ""
        self._reply: asyncio.Future[Any] | None = None
        self._deferred: set[asyncio.Future[Any]] | None = None
        self._waiters: list[asyncio.Future[None]] | None = None
        self._sweeper: asyncio.Task[list[Leftover]] | None = None
        self.scope = Scope(loop, self.kill)
        context = copy_context()
        self.scope.lead = asyncio.Task(self._live(), loop=loop, name=spec.id, context=context)
        self.scope.lead.add_done_callback(self._sweep, context=context)
        if spec.lifetime is not None:
            self.scope.call_later(spec.lifetime, lambda: self.kill(self._overran("lifetime")))

    @property
    def gone(self) -> bool:
        return self._slot is None

    @property
    def ending(self) -> bool:
        return self._ending

    async def wait_ready(self) -> None:
        """Return once `on_start` has finished, or the instance is gone."""
        while not self.ready and not self.gone:
            await self._change()

    async def wait_gone(self) -> None:
        while not self.gone:
            await self._change()

    def stop(self) -> None:
        """Let the message in hand finish and run `on_stop`, all within the shutdown time."""
        if self._ending:
            return
        self._ending = True
        self._stop_by = self._clock() + self.spec.shutdown
        if self.address._mailbox.reader is not None:
            self.address._mailbox.wake_reader()
        elif self.actor is not None:
            self._bound("shutdown", self._stop_by)
            self.actor._hurry()

    def kill(self, cause: BaseException) -> None:
        """Cancel the actor. If it is still running after the grace, it is abandoned."""
        lead = self.scope.lead
        if self.error is None and lead is not None and not lead.done():
            self._note_failure(cause)
            if self.actor is not None:  # else it has yet to be built, and goes to `on_failure`
                lead.cancel()
                self.actor._hurry()
            self._bound("grace", self._clock() + GRACE)

    def abandon(self) -> None:
        """End the instance without waiting for the actor itself, which will not stop."""
        if not self.gone:
            self._ending = True
            self._sweep()

    def take_reply(self) -> asyncio.Future[Any]:
        reply, self._reply = self._reply, None
        if reply is None:  # a tell: nobody waits
            return self._loop.create_future()
        if self._deferred is None:
            self._deferred = set()
        self._deferred.add(reply)
        reply.add_done_callback(self._deferred.discard)
        return reply

    async def _live(self) -> None:
        self.scope.enter()
        try:
            actor = self.actor = build_actor(self.spec)
            actor._life = self
            kind = type(actor)
            self.scope.package = package_of(kind.__module__)
            if self.error is None and kind.on_start is not Actor.on_start:
                if self._ending:
                    self._bound("shutdown", self._stop_by)
                elif self.spec.startup is not None:
                    self._bound("startup", self._clock() + self.spec.startup)
                await actor.on_start()
            self.ready = self.error is None
            if self._waiters:
                self._changed()
            if self.ready:
                await actor._occupation()
            if self.error is None and kind.on_stop is not Actor.on_stop:
                self._bound("shutdown", self._stop_by)
                await actor.on_stop()
        except asyncio.CancelledError:
            self._note_failure(ActorKilled(f"Actor {self.spec.id!r} was cancelled."))
        except KeyboardInterrupt as interrupt:
            # It lands in whatever code is running. The loop still stops, and the actor cleans up.
            self._note_failure(ActorKilled(f"Actor {self.spec.id!r} was interrupted."))
            self._loop.call_soon(_raise, interrupt)
        except (Exception, SystemExit) as error:
            self._note_failure(error)
        if self.error is not None and self.actor is not None:
            await self._report_failure(self.actor, self.error)
        elif self.scope.empty and self._sweeper is None and (lead := self.scope.lead):
            lead.remove_done_callback(self._sweep)  # nothing to sweep, and it saves a turn
            self._finish()

    async def serve(self, actor: Actor) -> None:
        """Hand it its messages, one at a time, until it is to end."""
        mailbox = self.address._mailbox
        queue, receive, clock = mailbox.queue, actor.on_receive, self._clock
        deadline = self.spec.deadline
        if self._alarm is not None and not self._ending:
            self._alarm.when = inf
        while not self._ending:
            if not queue:
                mailbox.reader = self._loop.create_future()
                if not queue:  # again, since another thread may not have seen the reader
                    await mailbox.reader
                mailbox.reader = None
                continue
            now = clock()
            turn_ends = now + _TURN_SECONDS
            if deadline is not None:
                self._bound("deadline", now + deadline)
            for _ in _TURN:
                self.busy_since = now
                message = queue.popleft()
                if mailbox.senders:
                    mailbox.admit_sender()
                if type(message) is not Envelope:
                    await receive(message)
                elif message.reply is None:
                    mailbox.notices -= 1
                    await receive(message.message)
                elif not message.reply.done():
                    self._reply = message.reply
                    self._answer(await receive(message.message))
                if not queue or self._ending or (now := clock()) > turn_ends:
                    break
            self.busy_since = inf
            message = None  # an idle actor must not keep its last message alive
            if queue and not self._ending:
                await asyncio.sleep(0)

    def _answer(self, value: object) -> None:
        reply, self._reply = self._reply, None
        if reply is not None and not reply.done():
            reply.set_result(value)

    def _note_failure(self, cause: BaseException) -> None:
        if self.error is None:
            self.error, self._ending = cause, True
            self._fail_ask(self._reply)

    def _fail_ask(self, reply: asyncio.Future[Any] | None) -> None:
        if reply is not None and not reply.done():
            cause = self.error
            if not isinstance(cause, Exception) or isinstance(cause, StopIteration):
                cause = ActorDeadError(f"Actor {self.spec.id!r} ended without answering.")
                cause.__cause__ = self.error
            reply.set_exception(cause)

    async def _report_failure(self, actor: Actor, error: BaseException) -> None:
        lead = self.scope.lead
        if lead is None or self._sweeper or type(actor).on_failure is Actor.on_failure:
            return
        try:
            await asyncio.sleep(0)  # absorbs a kill that the actor aimed at itself
        except asyncio.CancelledError:
            pass
        while lead.uncancel():
            pass
        now = self._clock()
        self._bound("grace", max(min(now + self.spec.shutdown, self._stop_by), now + GRACE))
        try:
            await actor.on_failure(error)
        except Exception:
            logger.exception("on_failure of actor %r failed too", self.spec.id)

    def _bound(self, limit: str, when: float) -> None:
        """Name the one limit that applies from now on."""
        if self.actor is not None and self.actor._bounds_itself:
            return
        if self._alarm is None:
            self._alarm = Alarm(self.address._mailbox.timers, self._ring)
        self._limit = limit
        self._alarm.set(when)

    def _ring(self) -> None:
        if self.actor is not None and self.actor._bounds_itself:
            return  # the limit was set before the actor was built
        if self._limit == "grace":
            self.abandon()
        elif self._limit != "deadline":
            self.kill(self._overran(self._limit))
        elif self._alarm is not None and self.spec.deadline is not None:
            # The alarm is set once a turn, so it may have been for an earlier message.
            due = self.busy_since + self.spec.deadline
            if due <= self._clock():
                self.kill(self._overran("deadline"))
            else:
                self._alarm.set(due)

    def _overran(self, limit: str) -> DeadlineExceeded:
        seconds = getattr(self.spec, limit)
        return DeadlineExceeded(f"Actor {self.spec.id!r} overran its {limit}={seconds:g} s.")

    def _sweep(self, lead: asyncio.Task[None] | None = None) -> None:
        """End what the actor started. Without `lead`, the actor itself would not stop."""
        if self._sweeper is not None:
            return
        if lead is not None and (lead.cancelled() or lead.exception()):
            self._note_failure(ActorKilled(f"Actor {self.spec.id!r} was cancelled."))
        if lead is not None and self.scope.empty:
            self._finish()
            return
        self._sweeper = asyncio.Task(self.scope.close(GRACE), loop=self._loop)
        self._sweeper.add_done_callback(self._finish)

    def _finish(self, sweeper: asyncio.Task[list[Leftover]] | None = None) -> None:
        if sweeper is not None and not sweeper.cancelled():
            self.leftovers = sweeper.result()
        self.scope.seal()
        if self._alarm is not None:
            self._alarm.close()
        for reply in self._deferred or ():
            self._fail_ask(reply)
        mailbox = self.address._mailbox
        mailbox.reader = None
        if mailbox.notices:
            mailbox.drop_notices()
        slot, self._slot, self.actor = self._slot, None, None
        if slot is not None:
            slot.exited(self)
        self._changed()

    def _change(self) -> asyncio.Future[None]:
        waiter = self._loop.create_future()
        if self._waiters is None:
            self._waiters = []
        self._waiters.append(waiter)
        return waiter

    def _changed(self) -> None:
        waiters, self._waiters = self._waiters, None
        for waiter in waiters or ():
            wake(waiter)


def _raise(error: BaseException) -> None:
    raise error
