"""A supervisor for a known, ordered list of children."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Literal, Unpack, get_args

import msgspec

from heeler.supervisors.address import Address
from heeler.supervisors.child import Child
from heeler.supervisors.errors import ActorDeadError, StartFailed
from heeler.supervisors.incarnation import Incarnation
from heeler.supervisors.options import check_choice
from heeler.supervisors.slot import Slot
from heeler.supervisors.supervision import Supervision, SupervisionOptions

Strategy = Literal["one_for_one", "one_for_all", "rest_for_one"]


class _Exited(msgspec.Struct, frozen=True):
    slot: Slot
    life: Incarnation


class _Restart(msgspec.Struct, frozen=True):
    slots: list[Slot]


class _Change(msgspec.Struct, frozen=True):
    supervisor: Supervisor
    apply: Callable[[], Awaitable[None]]


class Supervisor(Supervision):
    """Starts its children in order, restarts them by `strategy`, and stops them in reverse.

    It makes at most `max_restarts` restarts in any `within` seconds, then fails with `GaveUp`.
    """

    def __init__(
        self,
        children: Iterable[Child],
        *,
        strategy: Strategy = "one_for_one",
        **options: Unpack[SupervisionOptions],
    ) -> None:
        super().__init__(**options)
        check_choice("strategy", strategy, get_args(Strategy))
        self._strategy = strategy
        self._specs: dict[str, Child] = {}
        for spec in children:
            self._check_new(spec)
            if spec.id in self._specs:
                raise ValueError(f"Two children have the id {spec.id!r}.")
            self._specs[spec.id] = spec

    async def add_child(self, spec: Child) -> Address:
        """Start a new last child. Raises `StartFailed`, and then it is not added."""

        async def add() -> None:
            self._check_new(spec)
            slot = self._place(spec)
            try:
                await self._start_or_raise(slot)
            except StartFailed:
                self._remove(slot)
                raise

        await self._change(add)
        return self.address[spec.id]

    async def stop_child(self, child: str) -> None:
        """Stop a child. It keeps its place, unless it is temporary."""

        async def stop() -> None:
            slot = self._slot(child)
            await self._stop(slot)
            self._retire(slot)

        await self._change(stop)

    async def restart_child(self, child: str) -> None:
        """Replace a child with a fresh instance, or start a stopped one. Spends no budget."""

        async def restart() -> None:
            slot = self._slot(child)
            await self._stop(slot)
            try:
                await self._start_or_raise(slot)
            except StartFailed:
                self._retire(slot)
                raise

        await self._change(restart)

    async def remove_child(self, child: str) -> None:
        """Stop a child and forget it."""

        async def remove() -> None:
            slot = self._slot(child)
            await self._stop(slot)
            self._remove(slot)

        await self._change(remove)

    async def on_start(self) -> None:
        await super().on_start()
        # Children's addresses hang on ours, so they outlive a restart of this supervisor too.
        self._addresses = self.address._children = self.address._children or {}
        for gone in self._addresses.keys() - self._specs.keys():
            self._addresses.pop(gone)._close()
        for slot in [self._place(spec) for spec in self._specs.values()]:
            if not self._life.ending:
                await self._start_or_raise(slot)

    async def on_receive(self, message: object) -> Exception | None:
        match message:
            case _Exited(slot, life) if slot.life is life:
                await self._handle_exit(slot, life)
            case _Restart():
                await self._start_group(message)
            case _Change(supervisor) if supervisor is not self:
                return ActorDeadError("This supervisor has been replaced.")
            case _Change(_, apply):
                try:
                    await apply()
                except (KeyError, TypeError, ValueError, StartFailed) as mistake:
                    return mistake  # the caller's error must not bring the tree down
            case _Exited():
                pass  # a stop that we caused
            case _:
                return TypeError(f"A supervisor takes no messages; got {message!r}.")
        return None

    async def _change(self, apply: Callable[[], Awaitable[None]]) -> None:
        """Make a change between restarts, never during one."""
        if not hasattr(self, "_life"):
            raise ActorDeadError("This supervisor has not been started.")
        if mistake := await self.address.ask(_Change(self, apply)):
            raise mistake

    async def _handle_exit(self, slot: Slot, life: Incarnation) -> None:
        slot.life = None
        self._log_failure(life)
        if slot.spec.restarts_after(life.error):
            await self._restart(slot, life)
        else:
            self._retire(slot)

    async def _restart(self, slot: Slot, life: Incarnation) -> None:
        delay = self._charge(slot, life)
        restart = _Restart(self._group_of(slot))
        for member in reversed(restart.slots):
            await self._stop(member)
            if member.spec.restart == "temporary":
                self._remove(member)
            else:
                member.pending = restart
        if delay:
            self.tell_later(delay, restart)
        else:
            self.address._mailbox.put_notice(restart)

    def _group_of(self, slot: Slot) -> list[Slot]:
        if self._strategy == "one_for_one":
            return [slot]
        slots = list(self._slots.values())
        return slots if self._strategy == "one_for_all" else slots[slots.index(slot) :]

    async def _start_group(self, restart: _Restart) -> None:
        for slot in restart.slots:
            if slot.pending is restart and not self._life.ending:
                life = await self._start(slot)
                if not life.ready and not self._life.ending:
                    self._log_failure(life)
                    await self._restart(slot, life)
                    return

    async def _start(self, slot: Slot) -> Incarnation:
        life = slot.start(self._clock())
        await life.wait_ready()
        if not life.ready:
            slot.life = None
        return life

    async def _start_or_raise(self, slot: Slot) -> None:
        life = await self._start(slot)
        if not life.ready:
            raise StartFailed(slot.spec.id, life.error or ActorDeadError("It ended at once."))

    async def _stop(self, slot: Slot) -> None:
        slot.pending = None
        if life := slot.life:
            life.stop()
            await life.wait_gone()
            slot.life = None
            self._log_failure(life)

    async def _stop_children(self) -> None:
        for slot in reversed(self._slots.values()):
            await self._stop(slot)

    def _hurry(self) -> None:
        for slot in self._slots.values() if self._life.error is None else ():
            if slot.life is not None and slot.state == "starting":
                slot.life.stop()

    def _place(self, spec: Child) -> Slot:
        if spec.id not in self._addresses:
            self._addresses[spec.id] = self._new_address(spec)
        slot = self._slots[spec.id] = Slot(spec, self._addresses[spec.id], self._notify)
        return slot

    def _notify(self, slot: Slot, life: Incarnation) -> None:
        if not self._life.ending:
            self.address._mailbox.put_notice(_Exited(slot, life))

    def _retire(self, slot: Slot) -> None:
        if slot.spec.restart == "temporary":
            self._remove(slot)
        else:
            slot.address._close()

    def _remove(self, slot: Slot) -> None:
        del self._slots[slot.spec.id]
        self._addresses.pop(slot.spec.id)._close()
