"""A child's place under its supervisor, which lasts across restarts."""

import logging
from collections.abc import Callable, Sequence

from heeler.supervisors.address import Address, Exit
from heeler.supervisors.child import Child, State
from heeler.supervisors.incarnation import Incarnation
from heeler.supervisors.scope import Leftover

logger = logging.getLogger("heeler")


class Slot:
    __slots__ = (
        "_on_exit",
        "address",
        "in_a_row",
        "last_error",
        "leftovers",
        "life",
        "pending",
        "spec",
        "started_at",
        "starts",
    )

    def __init__(
        self, spec: Child, address: Address, on_exit: Callable[[Slot, Incarnation], None]
    ) -> None:
        self.spec = spec
        self.address = address
        self.life: Incarnation | None = None
        self.pending: object = None
        """The restart that this child waits for, if any."""
        self.starts = 0
        self.started_at = 0.0
        self.in_a_row = 0
        self.last_error: BaseException | None = None
        self.leftovers: Sequence[Leftover] = ()
        self._on_exit = on_exit

    @property
    def state(self) -> State:
        if self.life is None:
            return "stopped" if self.pending is None else "restarting"
        if self.life.ending:
            return "stopping"
        return "running" if self.life.ready else "starting"

    def start(self, now: float) -> Incarnation:
        self.pending = None
        self.starts += 1
        self.started_at = now
        self.address._mailbox.open()
        self.life = Incarnation(self)
        return self.life

    def exited(self, life: Incarnation) -> None:
        abandoned: tuple[str, ...] = ()
        if life.leftovers:
            abandoned = tuple(leftover.description for leftover in life.leftovers)
            logger.error("Actor %r abandoned: %s", self.spec.id, "; ".join(abandoned))
            earlier = [leftover for leftover in self.leftovers if not leftover.ended.done()]
            self.leftovers = [*earlier, *life.leftovers]
        if life.error is not None:
            self.last_error = life.error
        self.address._announce(Exit(self.spec.id, life.error, abandoned))
        self._on_exit(self, life)
