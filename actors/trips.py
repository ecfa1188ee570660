"""Shares open breakers among the workers of a cluster. Each then probes for itself."""

from collections.abc import Callable, Iterable
from math import inf

from heeler.actors.breaker import Circuit
from heeler.actors.store import ClusterStore
from heeler.supervisors.timing import Clock

_STALL = 3.0


class Trips:
    def __init__(
        self,
        store: ClusterStore,
        circuits: Callable[[], Iterable[tuple[str, Circuit]]],
        clock: Clock,
    ) -> None:
        self._store = store
        self._circuits = circuits
        self._clock = clock
        self._told: dict[Circuit, int] = {}
        """The phase in which each was last open, with all the workers knowing of that."""
        self._heard: dict[str, float] = {}
        self._shared_at, self._silent_until = clock(), -inf

    async def share(self) -> None:
        named, clock, now = list(self._circuits()), self._clock(), self._store.now()
        if clock - self._shared_at > _STALL:  # its calls have timed out by this host's own fault
            self._silent_until = clock + _STALL
        self._shared_at = clock
        opened = {
            circuit: circuit.phase
            for _, circuit in named
            if circuit.open_for(clock) and self._told.get(circuit) != circuit.phase
        }
        ours = {name: now + it.open_for(clock) for name, it in named if it in opened}
        theirs = await self._store.share_trips(ours if clock > self._silent_until else {})
        self._told |= opened
        for name, circuit in named:
            if (until := theirs.get(name, 0)) > self._heard.get(name, 0):
                self._heard[name] = until
                if circuit.open_until(self._clock() + until - self._store.now(), self._clock()):
                    self._told[circuit] = circuit.phase
