"""Tasks as the turns of one conversation."""

import asyncio

import pytest

from heeler import Agent, Runtime
from heeler.actors import sessions, turns
from heeler.actors.store import read_log
from heeler.testing import Call
from tests.support.agents import events_of, everything, in_turn, scripted
from tests.support.journals import sql
from tests.support.model_server import SILENCE, calls, chunk, says
from tests.support.shop import HANG, Acts
from tests.support.waiting import first, forever, until


async def prompts(request):
    await asyncio.sleep(0.001)
    return " ".join(it.content for it in request.messages if it.role == "user")


async def test_turns_run_in_order_and_see_only_their_own_session(where):
    agent = scripted(prompts)
    async with Runtime([agent], store=where) as runtime:
        ended = await asyncio.gather(*(runtime.run(agent, it, session="s") for it in "abcd"))
        others = [{"session": "t"}, {"session": "s", "user": "u"}, {}]
        apart = [await runtime.run(agent, "x", **options) for options in others]
    assert [it.output for it in ended] == ["a", "a b", "a b c", "a b c d"]
    assert [it.output for it in apart] == ["x"] * 3


async def test_a_session_goes_on_in_another_runtime_and_its_logs_grow_linearly(shared):
    agent = scripted(lambda request: f"{len(request.messages):1000}")
    async with Runtime([agent], store=shared) as one, Runtime([agent], store=shared) as other:
        ended = [await each.submit(agent, "go", session="s") for each in [one, other] * 10]
        assert [int((await it.result()).output) for it in ended] == list(range(1, 40, 2))
    sizes = [
        size for (size,) in sql(shared, "SELECT sum(length(lines)) FROM events GROUP BY task_id")
    ]
    assert max(sizes) < 1.1 * min(sizes)


@pytest.mark.parametrize(
    ("kept", "expected"), [(turns.MAX_KEPT, sum(range(9)) + 21), (0, sum(range(30)))]
)
async def test_a_turn_reads_only_the_logs_that_are_not_at_hand(monkeypatch, kept, expected):
    reads = []
    monkeypatch.setattr(turns, "MAX_KEPT", kept)
    monkeypatch.setattr(sessions, "read_log", lambda *it: reads.append(it) or read_log(*it))
    agent, said = scripted(prompts), [str(n) for n in range(30)]
    async with Runtime([agent], store=":memory:") as runtime:
        results = [await runtime.run(agent, it, session="s") for it in said]
    assert (results[-1].output.split(), len(reads)) == (said, expected)


async def test_a_turn_that_is_cancelled_while_it_waits_lets_no_later_one_overtake(where):
    agent = scripted(in_turn(lambda _: forever(), prompts))
    async with Runtime([agent], store=where) as runtime:
        a, b, c = [await runtime.submit(agent, it, session="s") for it in "abc"]
        await first(a, "model_started")
        await b.cancel()
        ended = (await a.cancel()).stop.at
        assert (await first(c, "model_started")).at >= ended
        output = (await c.result()).output
    assert output == "a [The turn before this one ended as cancelled. Tools can be called again.] c"


async def test_the_next_turn_is_told_what_was_undone_and_what_is_unknown():
    tools = [Acts().tool("keyed", undo=Acts()), Acts(HANG).tool("write", "mail", timeout=60)]
    agent = scripted(in_turn(Call("order"), Call("mail"), everything), tools)
    async with Runtime([agent], store=":memory:") as runtime:
        task = await runtime.submit(agent, "go", session="s")
        await anext(it async for it in task.events() if getattr(it, "tool", "") == "mail")
        await asyncio.sleep(0.01)
        await task.cancel()
        seen = (await runtime.run(agent, "and now?", session="s")).output
    assert "- order {} has been undone\n- mail {} may have taken effect]\nand now?" in seen


@pytest.mark.parametrize("point", ["reply", "approval", "first call", "second call", "last reply"])
async def test_m1_after_a_cancel_at_any_point_each_call_has_one_result(server, point):
    acts = Acts(*{"first call": [HANG], "second call": ["fine", HANG]}.get(point, []))
    order = acts.tool("keyed", timeout=60, approval=point == "approval")
    both = calls(("order", {}), ("order", {"units": 2}), ("nothing", "{"))
    replies = {
        "reply": [[*both[:5], SILENCE]],
        "last reply": [both, [chunk({"content": "A"}), SILENCE]],
    }
    model = server.model(*replies.get(point, [both]), says("Hello again."))
    agent = Agent("shop", model=model, tools=[order])
    async with Runtime([agent], store=":memory:") as runtime:
        task = await runtime.submit(agent, "go", session="s")
        if point == "approval":
            await first(task, "approval_asked")
        else:
            wanted = {"first call": 1, "second call": 2}.get(point)
            await until(lambda: len(acts) == wanted if wanted else server.silent.is_set())
        await task.cancel()
        await events_of(task)
        assert (await runtime.run(agent, "Hello?", session="s")).output == "Hello again."
    roles = [message["role"] for message in server.requests[-1]["messages"]]
    assert roles.count("tool") == (0 if point == "reply" else 3)
