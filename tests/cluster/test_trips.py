import pytest

from heeler import Breaker
from heeler.actors.breaker import Circuit
from heeler.actors.trips import Trips
from heeler.stores.postgres import PostgresStore


@pytest.mark.parametrize(("since_last_look", "shared"), [(0.25, True), (10, False)])
async def test_a_breaker_that_opens_just_after_a_stall_is_not_shared(
    database, since_last_look, shared
):
    store, now = await PostgresStore.open(database, create=True), 0
    try:
        here, there = Circuit(Breaker(faults=1)), Circuit(Breaker(faults=1))
        ours = Trips(store, lambda: [("pay", here)], lambda: now)
        now += since_last_look
        here.leave(here.phase, now, True, None)
        await ours.share()
        await Trips(store, lambda: [("pay", there)], lambda: now).share()
    finally:
        await store.aclose()
    assert (here.closed, there.closed) == (False, not shared)
