"""A supervisor for many children that come and go."""

from typing import Unpack

from heeler.supervisors.address import Address
from heeler.supervisors.child import Child
from heeler.supervisors.errors import ActorDeadError, GaveUp, Overloaded, StartFailed
from heeler.supervisors.incarnation import Incarnation
from heeler.supervisors.options import check_count
from heeler.supervisors.slot import Slot
from heeler.supervisors.supervision import Supervision, SupervisionOptions


class DynamicSupervisor(Supervision):
    """Starts empty, restarts each child alone, and stops them all together.

    Adding or dropping a child takes constant time. A child that ends for good is forgotten.
    """

    def __init__(
        self, *, max_children: int = 1_000_000, **options: Unpack[SupervisionOptions]
    ) -> None:
        super().__init__(**options)
        check_count("max_children", max_children)
        self._max_children = max_children
        self._leaving: set[Slot] = set()
        self._on_exit = self._exited  # bound once, and not for each child

    def __len__(self) -> int:
        return len(self._slots)

    def __bool__(self) -> bool:
        return True

    @property
    def running(self) -> bool:
        return hasattr(self, "_timers") and not self._life.ending

    def start_child(self, spec: Child) -> Address:
        """Start a child without waiting for it: messages queue until it is ready.

        Raises `Overloaded` at `max_children`. If this first start fails, the child is dropped.
        """
        if not self.running:
            raise ActorDeadError("This supervisor is not running.")
        self._check_new(spec)
        if len(self._slots) >= self._max_children:
            raise Overloaded(f"This supervisor is at its limit of {self._max_children} children.")
        slot = self._slots[spec.id] = Slot(spec, self._new_address(spec), self._on_exit)
        slot.start(self._clock())
        return slot.address

    async def add_child(self, spec: Child) -> Address:
        """Start a child and wait until it is ready. Raises `StartFailed` or `Overloaded`."""
        address = self.start_child(spec)
        if life := self._slots[spec.id].life:
            await life.wait_ready()
            if not life.ready:
                raise StartFailed(spec.id, life.error or ActorDeadError("It ended at once."))
        return address

    async def remove_child(self, child: str) -> None:
        """Stop a child and forget it."""
        slot = self._slot(child)
        if life := slot.life:
            self._leaving.add(slot)
            life.stop()
            await life.wait_gone()
        else:
            self._drop(slot)

    async def on_failure(self, error: BaseException) -> None:
        await super().on_failure(error)
        for slot in list(self._slots.values()):
            self._drop(slot)

    async def _stop_children(self) -> None:
        lives = [slot.life for slot in self._slots.values() if slot.life]
        for slot in list(self._slots.values()):
            if slot.life is None:
                self._drop(slot)
        for life in lives:
            life.stop()
        for life in lives:
            await life.wait_gone()

    def _exited(self, slot: Slot, life: Incarnation) -> None:
        slot.life = None
        self._log_failure(life)
        never_started = slot.starts == 1 and not life.ready
        unwanted = self._life.ending or slot in self._leaving
        if never_started or unwanted or not slot.spec.restarts_after(life.error):
            self._drop(slot)
            return
        try:
            delay = self._charge(slot, life)
        except GaveUp as error:
            self._drop(slot)
            self.fail(error)
            return
        slot.pending = life
        self.scope.call_later(delay, lambda: self._restart(slot))

    def _restart(self, slot: Slot) -> None:
        if slot.pending is not None and not self._life.ending:
            slot.start(self._clock())

    def _drop(self, slot: Slot) -> None:
        slot.pending = None
        del self._slots[slot.spec.id]
        self._leaving.discard(slot)
        slot.address._close()
