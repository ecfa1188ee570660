"""What static and dynamic supervisors share: their children's records, the budget, the root."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from itertools import islice
from types import TracebackType
from typing import Self, TypedDict

from heeler.supervisors.actor import Actor
from heeler.supervisors.address import Address
from heeler.supervisors.adoption import adopting
from heeler.supervisors.child import Child, ChildInfo
from heeler.supervisors.errors import ActorKilled, GaveUp, StartFailed
from heeler.supervisors.incarnation import Incarnation
from heeler.supervisors.mailbox import DeadLetter, Mailbox
from heeler.supervisors.options import nearest
from heeler.supervisors.restarts import RestartBudget
from heeler.supervisors.slot import Slot
from heeler.supervisors.timing import Timers

logger = logging.getLogger("heeler")


def log_dead_letter(letter: DeadLetter) -> None:
    # The type alone: a message may hold anything.
    logger.warning("Dead letter: a %s for %r", type(letter.message).__name__, letter.to)


class SupervisionOptions(TypedDict, total=False):
    max_restarts: int
    within: float
    max_in_a_row: int | None
    backoff: float
    max_backoff: float
    on_dead_letter: Callable[[DeadLetter], object]


class Supervision(Actor):
    """A supervisor is an actor, so it can be a child. With `async with`, it is a root."""

    _bounds_itself = True

    def __init__(
        self,
        *,
        max_restarts: int = 3,
        within: float = 5.0,
        max_in_a_row: int | None = None,
        backoff: float = 0.02,
        max_backoff: float = 2.0,
        on_dead_letter: Callable[[DeadLetter], object] = log_dead_letter,
    ) -> None:
        self._budget = RestartBudget(
            max_restarts=max_restarts,
            within=within,
            max_in_a_row=max_in_a_row,
            backoff=backoff,
            max_backoff=max_backoff,
        )
        self._on_dead_letter = on_dead_letter
        self._slots: dict[str, Slot] = {}
        self._owner: asyncio.Task[object] | None = None
        self._interrupted_owner = False

    def __getitem__(self, child: str) -> Address:
        return self._slot(child).address

    def __contains__(self, child: str) -> bool:
        return child in self._slots

    def children(self, *, most: int | None = None) -> tuple[ChildInfo, ...]:
        """The tree below this supervisor, as it is now; of each supervisor, the first `most`."""
        return tuple(self._describe(slot, most) for slot in islice(self._slots.values(), most))

    def busy_since(self, when: float) -> Iterator[tuple[str, float]]:
        """The path of each actor below that has held one message since `when`, and since when."""
        for slot in self._slots.values():
            if (life := slot.life) is None:
                continue
            if life.busy_since <= when:
                yield slot.spec.id, life.busy_since
            if life.actor is not None and life.actor._bounds_itself:
                for path, since in self.subtree(slot.spec.id).busy_since(when):
                    yield f"{slot.spec.id}/{path}", since

    def subtree(self, child: str) -> Supervision:
        """The running instance of a child that is a supervisor. A restart replaces it."""
        life = self._slot(child).life
        if life is None or not isinstance(life.actor, Supervision):
            raise LookupError(f"Child {child!r} is not a running supervisor.")
        return life.actor

    def kill_child(self, child: str) -> None:
        """Make a child fail at once. Its restart type decides what follows."""
        if life := self._slot(child).life:
            life.kill(ActorKilled(f"Actor {child!r} was killed."))

    async def on_start(self) -> None:
        self._timers = self.timers
        self._clock = self._timers.clock

    async def on_stop(self) -> None:
        await self._stop_children()

    async def on_failure(self, error: BaseException) -> None:
        if isinstance(error, (GaveUp, StartFailed)):
            try:
                await self._stop_children()
                return
            except asyncio.CancelledError:
                pass
        # A supervisor that is killed has no time to give.
        lives = [slot.life for slot in reversed(self._slots.values()) if slot.life]
        for life in lives:
            life.kill(ActorKilled(f"The supervisor of {life.spec.id!r} was killed."))
        for life in lives:
            await _outlast_cancellation(life)

    async def __aenter__(self) -> Self:
        if hasattr(self, "_life"):
            raise RuntimeError("A supervisor runs once. Build a new one.")
        loop = asyncio.get_running_loop()
        spec = Child("root", lambda: self)
        with ExitStack() as hooks:
            timers = hooks.enter_context(closing(Timers(loop)))
            address = Address(Mailbox(spec.id, spec.mailbox, timers, self._on_dead_letter))
            hooks.enter_context(adopting(loop))
            life = Slot(spec, address, self._root_exited).start(0.0)
            try:
                await life.wait_ready()
            except asyncio.CancelledError:
                await _force(life)
                raise
            if life.error is not None:
                await life.wait_gone()
                raise life.error
            self._hooks = hooks.pop_all()
        self._owner = asyncio.current_task()
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        life, owner, self._owner = self._life, self._owner, None
        with self._hooks:
            life.stop()
            try:
                await life.wait_gone()
                if self._interrupted_owner and owner is asyncio.current_task():
                    await asyncio.sleep(0)  # take the cancellation now if it is still on its way
            except asyncio.CancelledError:
                if not life.gone:
                    await _force(life)
                    raise
        if self._interrupted_owner and owner is not None:
            owner.uncancel()
        if life.error is not None and (kind is None or not isinstance(life.error, ActorKilled)):
            raise life.error

    def _root_exited(self, slot: Slot, life: Incarnation) -> None:
        slot.address._close()
        if life.error is not None and self._owner is not None:
            # As in a TaskGroup: the body is interrupted, and leaving the block raises the cause.
            self._interrupted_owner = self._owner.cancel()

    async def _stop_children(self) -> None:
        raise NotImplementedError

    def _new_address(self, spec: Child) -> Address:
        return Address(Mailbox(spec.id, spec.mailbox, self._timers, self._on_dead_letter))

    def _slot(self, child: str) -> Slot:
        if child not in self._slots:
            raise KeyError(f"There is no child {child!r}.{nearest(child, self._slots)}")
        return self._slots[child]

    def _check_new(self, spec: Child) -> None:
        if not isinstance(spec, Child):
            raise TypeError(f"Expected Child(id, factory); got {spec!r}.")
        if spec.id in self._slots:
            raise ValueError(f"There is already a child {spec.id!r}.")

    def _charge(self, slot: Slot, life: Incarnation) -> float:
        """Pay for a restart, and return the wait before it. Raises `GaveUp`."""
        now = self._clock()
        uptime = now - slot.started_at if life.ready else 0.0
        slot.in_a_row = self._budget.in_a_row(slot.in_a_row, uptime)
        if why := self._budget.spend(now, slot.in_a_row):
            raise GaveUp(slot.spec.id, why, life.error)
        return self._budget.delay(slot.in_a_row)

    def _log_failure(self, life: Incarnation) -> None:
        forced_down = self._life.ending and isinstance(life.error, ActorKilled)
        if life.error is not None and not forced_down:
            logger.error("Actor %r failed", life.spec.id, exc_info=life.error)

    def _describe(self, slot: Slot, most: int | None) -> ChildInfo:
        life = slot.life
        actor = life and life.actor
        below = actor.children(most=most) if isinstance(actor, Supervision) else ()
        return ChildInfo(
            id=slot.spec.id,
            state=slot.state,
            restarts=max(slot.starts - 1, 0),
            mailbox=len(slot.address._mailbox.queue),
            busy_for=max(self._clock() - life.busy_since, 0.0) if life else 0.0,
            last_error=slot.last_error,
            abandoned=tuple(left.description for left in slot.leftovers if not left.ended.done()),
            children=below,
            more=len(actor._slots) - len(below) if isinstance(actor, Supervision) else 0,
        )


async def _outlast_cancellation(life: Incarnation) -> None:
    """Wait for an instance that has been killed. That is brief, and there is no way to hurry it."""
    while not life.gone:
        try:
            await life.wait_gone()
        except asyncio.CancelledError:
            pass


async def _force(life: Incarnation) -> None:
    life.kill(ActorKilled("The supervisor's owner was cancelled."))
    await _outlast_cancellation(life)
