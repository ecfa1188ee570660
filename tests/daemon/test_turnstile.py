"""Bursts and floods of submissions. The app is called directly, so that all arrive in one turn."""

import asyncio
import json
from collections import Counter

import httpx
import pytest

from heeler import Overloaded, Runtime
from heeler.daemon import Api, turnstile
from heeler.daemon.turnstile import AT_EACH_TURN, Turnstile
from tests.support.agents import scripted
from tests.support.daemon import TOKEN


@pytest.fixture
async def submit():
    async with Runtime([scripted(["done"])], store=":memory:") as runtime:
        transport = httpx.ASGITransport(Api(runtime, token=TOKEN))

        async def submit(**headers):
            request = httpx.Request(
                "POST",
                "http://127.0.0.1/v1/tasks",
                headers={"authorization": f"Bearer {TOKEN}", **headers},
                json={"agent": "test", "input": "go", "wait": True},
            )
            reply = await transport.handle_async_request(request)
            return reply.status_code, json.loads(await reply.aread())

        submit.runtime = runtime
        yield submit


async def test_the_first_tasks_of_a_burst_end_before_the_last_begin_and_none_is_refused(submit):
    replies = await asyncio.gather(*(submit() for _ in range(turnstile.LONG_LINE)))
    assert Counter(status for status, _ in replies) == {200: turnstile.LONG_LINE}
    assert replies[0][1]["ended_at"] < replies[-1][1]["submitted_at"]


@pytest.mark.parametrize(("long_line", "long_wait"), [(10, 3600), (1_000, -1)])
async def test_a_line_that_is_only_long_or_only_old_refuses_nobody(
    submit, monkeypatch, long_line, long_wait
):
    monkeypatch.setattr(turnstile, "LONG_LINE", long_line)
    monkeypatch.setattr(turnstile, "LONG_WAIT", long_wait)
    replies = await asyncio.gather(*(submit() for _ in range(100)))
    assert Counter(status for status, _ in replies) == {200: 100}


async def test_a_long_and_old_line_refuses_newcomers_but_still_finds_a_key(submit, monkeypatch):
    monkeypatch.setattr(turnstile, "LONG_LINE", 10)
    monkeypatch.setattr(turnstile, "LONG_WAIT", -1)
    key, room = {"idempotency-key": "k"}, AT_EACH_TURN + 10
    _, keyed = await submit(**key)
    *replies, again = await asyncio.gather(*(submit() for _ in range(100)), submit(**key))
    assert [status for status, _ in replies] == [200] * room + [429] * (100 - room)
    assert "faster than" in replies[-1][1]["detail"]
    assert again[1]["id"] == keyed["id"]
    assert len(await submit.runtime.tasks()) == 1 + room
    assert (await submit())[0] == 200


async def test_the_line_has_an_end_and_those_who_leave_it_hold_up_nobody(monkeypatch):
    monkeypatch.setattr(turnstile, "LONGEST_LINE", 3 * AT_EACH_TURN)
    gate = Turnstile()
    *entering, one_too_many = [asyncio.Task(gate.enter()) for _ in range(4 * AT_EACH_TURN + 1)]
    await asyncio.sleep(0)
    for leaving in entering[AT_EACH_TURN:-1]:
        leaving.cancel()
    await entering[-1]
    with pytest.raises(Overloaded):
        await one_too_many
