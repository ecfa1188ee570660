"""A tool as a plain function, for other frameworks."""

import asyncio
import inspect
import json
from contextvars import ContextVar

import pytest

from heeler import Context, Runtime, SyncRuntime, tool
from tests.support import faulty
from tests.support.shop import HANG, Acts
from tests.support.waiting import existing, pids_in

virtual = pytest.mark.looptime


def code(text):
    return json.loads(text)["error"]["code"]


async def test_the_function_has_the_tools_name_docstring_and_parameters():
    @tool(effect="read")
    async def stock(ctx: Context, sku: str, *, shelf: int = 1, room: str) -> list:
        """Units in stock."""
        return [ctx.user, sku, shelf, room]

    runtime = Runtime(store=":memory:")
    wrapped = runtime.wrap(stock, user=lambda: "ann")
    assert (wrapped.__name__, wrapped.__doc__) == ("stock", "Units in stock.")
    assert str(inspect.signature(wrapped)) == "(sku: str, shelf: int = 1, *, room: str) -> Any"
    async with runtime:
        assert await wrapped("A", room="b") == ["ann", "A", 1, "b"]
        assert code(await wrapped(7, room="b")) == "invalid_arguments"


def test_a_hung_tool_dies_behind_a_plain_function(pids):
    with SyncRuntime(store=":memory:") as runtime:
        hang = runtime.wrap(tool(effect="read", timeout=1, retries=0)(faulty.hang_with_daemon))
        assert (code(hang(pids)), len(pids_in(pids)), existing(pids_in(pids))) == ("timeout", 2, [])


@virtual
async def test_the_cap_holds_across_the_calls_of_one_conversation():
    acts, thread = Acts(then=HANG), ContextVar("thread", default="a")
    async with Runtime(store=":memory:") as runtime:
        look = runtime.wrap(acts.tool("read", breaker=None), session=thread.get)
        assert [code(await look(n)) for n in range(3)] == ["timeout", *["retries_spent"] * 2]
        thread.set("b")
        assert (code(await look()), len(acts)) == ("timeout", 6)


@virtual
@pytest.mark.parametrize(("outcome", "runs"), [("none", 2), ("done", 1)])
async def test_a_write_in_doubt_is_closed_until_a_person_resolves_it(outcome, runs):
    acts = Acts(HANG)
    async with Runtime(store=":memory:") as runtime:
        order = runtime.wrap(acts.tool("write"))
        assert [code(await order(n)) for n in (1, 1, 2)] == ["timeout", *["unsettled_effect"] * 2]
        await (await runtime.task(acts.keys[0].removesuffix("-1"))).resolve(outcome=outcome)
        assert (await order(1)).startswith("ordered" if outcome == "none" else "[Not run again")
        assert (len(acts), await order(2)) == (runs, "ordered")


@virtual
async def test_a_keyed_call_in_doubt_is_repeated_with_its_key_and_that_settles_it():
    acts = Acts(KeyError())
    async with Runtime(store=":memory:") as runtime:
        order = runtime.wrap(acts.tool("keyed"))
        assert [code(await order(n)) for n in (1, 2)] == ["tool_error", "unsettled_effect"]
        assert [await order(1), await order(1)] == ["ordered"] * 2
        assert (await (await runtime.task(acts.keys[0].removesuffix("-1"))).result()).residue == []
    assert acts.keys[0] == acts.keys[1] != acts.keys[2]


async def test_a_replayed_key_returns_the_stored_result_after_a_restart(shared):
    acts = Acts("first", "second")
    for _ in range(2):
        async with Runtime(store=shared) as runtime:
            order = runtime.wrap(acts.tool("write"), key=lambda args: f"order {args['units']}")
            assert await order(units=1) == "first"


@virtual
async def test_what_stands_in_is_labelled():
    async with Runtime(store=":memory:") as runtime:
        said = await runtime.wrap(Acts(then=HANG).tool("read", default=0))()
    assert said.endswith("a fixed default, and not a real result.]\n0")


@virtual
async def test_neither_a_cancelled_caller_nor_an_equal_call_beside_it_repeats_a_write():
    acts = Acts(HANG)
    async with Runtime(store=":memory:") as runtime:
        order = runtime.wrap(acts.tool("write"))
        impatient = asyncio.wait_for(order(), 0.5)

        async def again():
            await asyncio.sleep(0.1)
            return await order()

        gave_up, said = await asyncio.gather(impatient, again(), return_exceptions=True)
    assert (type(gave_up), code(said), len(acts)) == (TimeoutError, "unsettled_effect", 1)
