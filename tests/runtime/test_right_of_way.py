import asyncio
import threading

from heeler.stores import open_store, right_of_way
from tests.support.waiting import until


async def test_the_loop_stands_aside_only_while_the_databases_thread_is_at_work(path, monkeypatch):
    pauses, may_answer = [], threading.Event()
    monkeypatch.setattr(right_of_way, "time", type("Time", (), {"sleep": pauses.append}))
    store = await open_store(path)
    try:
        await store._reader.create_function("slowly", 0, lambda: may_answer.wait(20))
        pauses.clear()
        reading = asyncio.create_task(store._select("SELECT slowly()"))
        await until(lambda: len(pauses) >= 3)
        may_answer.set()
        assert await reading == [(1,)]
        pauses.clear()
        await asyncio.sleep(10 * right_of_way._EVERY)
        assert pauses == []
    finally:
        may_answer.set()
        await store.aclose()
