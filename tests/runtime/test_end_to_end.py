"""Whole tasks over real sockets, against a strict model server, with the journal on disk."""

import asyncio
import json
from contextlib import asynccontextmanager

import pytest

from heeler import Agent, Limits, Runtime, tool
from tests.support.agents import events_of, kinds
from tests.support.model_server import SILENCE, calls, chunk, says
from tests.support.waiting import forever


class Shop:
    def __init__(self):
        self.hanging, self.cancelled = asyncio.Event(), asyncio.Event()

    async def stock(self, sku: str) -> int:
        """Units in stock."""
        if sku == "hang":
            self.hanging.set()
            try:
                await forever()
            finally:
                self.cancelled.set()
        return 10


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
def submit(shop, tmp_path):
    """Runs one task, then checks that a new runtime reads the same from the file."""

    @asynccontextmanager
    async def submit(model, /, timeout=30, **limits):
        stock = tool(effect="read", timeout=timeout, retries=0)(shop.stock)
        agent = Agent("shop", model=model, tools=[stock], limits=Limits(**limits))
        async with Runtime([agent], store=tmp_path / "journal.db") as runtime:
            task = await runtime.submit(agent, "How many?")
            yield task
            result, events = await task.result(), await events_of(task)
        async with Runtime(store=tmp_path / "journal.db") as reopened:
            stored = await reopened.task(task.id)
            assert (await stored.result(), await events_of(stored)) == (result, events)

    return submit


async def test_a_model_timeout_marks_no_tool_as_failed(server, submit):
    model = server.model(calls(("stock", {"sku": "A"})), [SILENCE])
    async with submit(model, model=1, model_retries=0, attempts=1) as task:
        result = await task.result()
    assert (result.status, result.stop.layer, result.stop.reason) == ("failed", "model", "timeout")
    assert [(call.status, call.value, call.error) for call in result.calls] == [
        ("completed", 10, None)
    ]
    await server.hung_up.wait()


async def test_a_tool_timeout_is_cancelled_and_the_model_is_told(server, submit, shop):
    model = server.model(calls(("stock", {"sku": "hang"})), says("I could not check."))
    async with submit(model, timeout=0.05) as task:
        result = await task.result()
    shown = json.loads(server.requests[1]["messages"][-1]["content"])
    assert shop.cancelled.is_set()
    assert (shown["success"], shown["error"]["code"]) == (False, "timeout")
    assert (result.status, result.output) == ("completed", "I could not check.")
    assert result.calls[0].status == "timed_out"
    assert result.calls[0].elapsed_ms >= 49


async def test_a_spent_budget_starts_no_new_call_and_stores_its_final_state(server, submit):
    model = server.model(calls(("stock", {"sku": "A"}), ("stock", {"sku": "hang"})))
    async with submit(model, deadline=2, reserve=1) as task:
        result, events = await task.result(), await events_of(task)
    assert (result.status, result.stop.layer) == ("deadline_exhausted", "task")
    assert [(call.status, call.value) for call in result.calls] == [
        ("completed", 10),
        ("timed_out", None),
    ]
    assert len(server.requests) == kinds(events).count("model_started") == 1


async def listen(task):
    return [asyncio.create_task(events_of(task)) for _ in range(3)]


async def test_a_cancel_reaches_the_model_and_the_listeners(server, submit):
    async with submit(server.model([chunk({"content": "Let me"}), SILENCE])) as task:
        listeners = await listen(task)
        await server.silent.wait()
        assert (await task.cancel()).status == "cancelled"
        await server.hung_up.wait()
        for events in await asyncio.gather(*listeners):
            assert kinds(events) == [
                "task_submitted",
                "model_started",
                "model_failed",
                "task_ended",
            ]


async def test_a_cancel_reaches_the_tool_and_the_listeners(server, submit, shop):
    async with submit(server.model(calls(("stock", {"sku": "hang"})))) as task:
        listeners = await listen(task)
        await shop.hanging.wait()
        result = await task.cancel()
        assert shop.cancelled.is_set()
        for events in await asyncio.gather(*listeners):
            assert kinds(events)[-3:] == ["try_failed", "call_ended", "task_ended"]
            assert events[-1].stop == result.stop
    assert (result.stop.layer, result.calls[0].status) == ("user", "cancelled")
