"""What may be tried again, and what is reported when nobody knows whether it happened."""

import asyncio
from dataclasses import dataclass, field
from decimal import Decimal
from typing import NewType
from uuid import uuid4

import pytest

from heeler import Context, Reject, Retry, tool
from heeler.testing import Call
from tests.support.agents import call_once, echo, play, started, told
from tests.support.puppet import defy
from tests.support.shop import HANG, Acts, shop
from tests.support.waiting import first

pytestmark = pytest.mark.looptime


@pytest.mark.parametrize(
    ("effect", "behaviour", "tries", "outcome"),
    [
        ("read", HANG, 2, "done"),
        ("read", ConnectionError(), 2, "done"),
        ("read", ValueError(), 1, "none"),
        ("keyed", HANG, 2, "done"),
        ("keyed", ValueError(), 1, "unknown"),
        ("write", HANG, 1, "unknown"),
        ("write", ConnectionError(), 1, "unknown"),
        ("write", Retry(), 2, "done"),
        ("write", Reject(), 1, "none"),
        ("workspace", HANG, 1, "unknown"),
    ],
)
async def test_the_effect_decides_what_is_retried(effect, behaviour, tries, outcome):
    order, keys = shop(effect, behaviour)
    result = await call_once(order)
    assert (len(keys), result.calls[0].outcome) == (tries, outcome)
    assert set(keys) == {result.calls[0].key}
    review = outcome == "unknown" and effect != "workspace"
    assert result.status == ("needs_review" if review else "completed")


@pytest.mark.parametrize(("kind", "tries"), [("local", 2), ("external", 3), ("internal", 4)])
async def test_retries_are_capped_by_kind(kind, tries):
    order, keys = shop("read", *[HANG] * 9, kind=kind)
    assert told(await call_once(order))["attempt"] == len(keys) == tries


async def test_a_write_with_an_unknown_outcome_is_not_repeated_however_the_model_words_it():
    order, keys = shop("write", HANG)
    result = await play([Call("order"), Call("order"), Call("order", {"units": 2}), echo], [order])
    assert len(keys) == 1
    assert [call.status for call in result.calls] == ["timed_out", "refused", "refused"]
    assert not result.calls[0].error.retryable
    assert [(left.kind, left.key) for left in result.residue] == [("unknown_effect", keys[0])]
    assert (result.status, result.stop.layer) == ("needs_review", "ledger")


async def test_a_keyed_call_asked_again_reuses_its_key_until_it_is_settled():
    order, keys = shop("keyed", ValueError())
    asks = [{}, {"units": 2}, {"units": "1"}, {}]
    result = await play([*(Call("order", args) for args in asks), "done"], [order])
    statuses = [call.status for call in result.calls]
    assert statuses == ["failed", "refused", "completed", "completed"]
    assert keys[0] == keys[1] != keys[2]
    assert (result.status, result.residue) == ("completed", [])


async def test_a_harmless_try_does_not_clear_an_earlier_unknown_one():
    order, _ = shop("keyed", HANG, Reject("Out of stock."))
    assert (await call_once(order)).status == "needs_review"


async def test_a_value_returned_after_a_cancellation_is_kept_but_settles_nothing():
    @tool(effect="write", timeout=1)
    async def pay():
        await defy(1.1)()
        return "gave up"

    result = await call_once(pay)
    assert (result.calls[0].outcome, result.calls[0].value) == ("unknown", "gave up")
    assert (result.status, "gave up" in result.output) == ("needs_review", False)


@pytest.mark.parametrize("way", ["group", "gather", "spawn"])
async def test_retry_from_one_task_does_not_vouch_for_the_others(way):
    charges = []

    async def charge():
        charges.append(1)
        await asyncio.sleep(1)

    async def notify():
        raise Retry

    @tool(effect="write")
    async def pay(ctx: Context):
        if way == "group":
            async with asyncio.TaskGroup() as group:
                group.create_task(charge())
                group.create_task(notify())
        elif way == "gather":
            await asyncio.gather(charge(), notify())
        else:
            ctx.spawn(notify())
            await charge()

    assert ((await call_once(pay)).status, charges) == ("needs_review", [1])


async def test_equal_calls_in_one_reply_run_once():
    order, keys = shop("keyed")
    result = await play([[Call("order"), Call("order")], Call("order"), "done"], [order])
    assert [call.status for call in result.calls] == ["completed", "refused", "completed"]
    assert len(set(keys)) == 2


async def test_when_one_call_is_skipped_for_time_so_is_the_rest_of_its_step():
    @tool(effect="write")
    async def debit(seconds: int):
        await asyncio.sleep(seconds)

    credit, keys = shop("write")
    script = [Call("debit", {"seconds": 6}), [Call("debit", {"seconds": 1}), Call("order")], "no"]
    result = await play(script, [debit, credit], deadline=10)
    assert (result.status, keys) == ("deadline_exhausted", [])


async def test_work_that_was_never_awaited_is_no_success():
    @tool(effect="read")
    async def forgetful():
        return asyncio.sleep(0)

    assert "did not await" in told(await call_once(forgetful))["message"]


async def test_an_amount_is_on_record_exactly_and_must_be_a_number():
    @dataclass
    class Note:
        text: str

        def __post_init__(self):
            Decimal(self.text)

    @tool(effect="write")
    async def pay(amount: Decimal, note: Note | None = None):
        return amount

    asks = [
        '{"amount": 12345678901234567.89}',
        {"amount": "NaN"},
        {"amount": 1, "note": {"text": "1,5"}},
    ]
    exact, *wrong = (await play([*(Call("pay", args) for args in asks), "done"], [pay])).calls
    assert exact.args["amount"] == exact.value == "12345678901234567.89"
    assert [call.error.code for call in wrong] == ["invalid_arguments"] * 2


async def test_a_cancelled_task_lists_the_effects_that_stand_and_those_unknown():
    order, keys = shop("write", "ordered", HANG)
    async with started([[Call("order", {"units": n}) for n in (1, 2, 3)]], [order]) as (_, task):
        await first(task, "call_ended")
        await defy(0.5)()
        result = await task.cancel()
    assert [(left.kind, left.key) for left in result.residue] == [
        ("standing_effect", keys[0]),
        ("unknown_effect", keys[1]),
    ]
    assert [call.outcome for call in result.calls] == ["done", "unknown", "none"]


async def test_an_amount_is_the_same_however_it_is_spelled_and_a_check_gets_it_typed():
    check = Acts()

    @tool(effect="write", check=check)
    async def pay(amount: Decimal, cents: int, currency: str = "EUR"):
        raise ConnectionResetError

    asks = ['{"amount": 10.5, "cents": 5}', '{"cents": "5", "amount": "10.50"}']
    result = await play([[Call("pay", args) for args in reversed(asks)], "done"], [pay])
    assert result.calls[1].error.code == "duplicate_call"
    assert check.calls[0].args == {"amount": Decimal("10.5"), "cents": 5, "currency": "EUR"}


@dataclass
class Payment:
    cents: int
    reference: str = field(default_factory=lambda: uuid4().hex)


@dataclass
class PaymentOf[T]:
    cents: T
    reference: str = field(default_factory=lambda: uuid4().hex)


type Due = Payment
type Perhaps[T] = T | Payment


@pytest.mark.parametrize(
    "kind", [Payment, PaymentOf[int], Due | None, Perhaps[int], NewType("Named", Payment)], ids=str
)
async def test_a_default_that_is_made_up_is_the_same_for_every_try_repeat_and_undo(kind):
    seen, undo = [], Acts()

    @tool(effect="keyed", undo=undo)
    async def pay(payment: kind):
        seen.append(payment)
        if len(seen) < 3:
            raise (ConnectionResetError, KeyError)[len(seen) - 1]

    ask = Call("pay", {"payment": {"cents": 5}})
    await play([ask, [ask, ask]], [pay])
    assert seen == [undo.calls[0].args["payment"]] * 3


async def test_an_error_that_is_returned_and_not_raised_is_no_success():
    @tool(effect="write")
    async def pay():
        return Reject("Declined.")

    [call] = (await call_once(pay)).calls
    assert (call.outcome, "should raise it" in call.error.message) == ("unknown", True)
