"""Tasks over HTTP, on a real socket."""

import asyncio
import dataclasses

import pytest

from heeler import Runtime
from heeler.testing import Call
from tests.support.agents import echo, scripted
from tests.support.daemon import daemon_of, serving_api
from tests.support.shop import HANG, Acts
from tests.support.waiting import forever, until


async def test_a_task_is_submitted_streamed_and_read(where):
    async with daemon_of([Call("order"), echo], [Acts().tool("keyed")], store=where) as (api, _):
        reply = await api.submit("one A-1", user="u-1")
        assert (reply.status_code, reply.json()["input"]) == (202, "one A-1")
        events = await api.events(path := reply.headers["location"])
        task = (await api.get(path)).json()
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    assert (events[0]["kind"], events[-1]["kind"]) == ("task_submitted", "task_ended")
    assert (task["id"], task["status"], task["output"]) == (
        reply.json()["id"],
        "completed",
        "ordered",
    )
    assert (task["user"], task["needs"], task["calls"][0]["outcome"]) == ("u-1", "nothing", "done")


async def test_a_waiting_submission_gives_the_result_and_a_typed_answer_as_json():
    @dataclasses.dataclass
    class Total:
        cents: int

    agent = scripted(['{"cents": 5}']).replace(output=Total)
    async with Runtime([agent], store=":memory:") as runtime, serving_api(runtime) as api:
        reply = await api.submit(wait=True)
        again = await api.get(reply.headers["location"])
    assert (reply.status_code, reply.json()["output"]) == (200, {"cents": 5})
    assert again.json() == reply.json()


async def test_limits_history_and_sessions_come_through():
    def count(request):
        return str(len(request.messages))

    earlier = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    async with daemon_of(count, max_steps=3) as (api, _):
        turns = [(await api.submit(wait=True, session="s")).json()["output"] for _ in range(2)]
        told = await api.submit(wait=True, history=earlier, limits={"deadline": 7})
        limits = (await api.events(told.headers["location"]))[0]["limits"]
    assert (turns, told.json()["output"]) == (["1", "3"], "3")
    assert (limits["deadline"], limits["max_steps"]) == (7, 3)


async def test_an_idempotency_key_gives_one_task_however_many_ask_at_once(where):
    order = Acts()
    async with daemon_of([Call("order"), echo], [order.tool("write")], store=where) as (api, _):
        spellings = [{"idempotency-key": key} for key in ("k-1", '"k-1"') * 10]
        replies = await asyncio.gather(*(api.submit(wait=True, headers=it) for it in spellings))
        other = await api.submit("something else", headers=spellings[0])
    assert len({(it.status_code, it.json()["id"], it.json()["output"]) for it in replies}) == 1
    assert (len(order), other.status_code) == (1, 422)
    assert replies[0].json()["id"] in other.json()["detail"]


async def test_a_stream_goes_on_from_last_event_id_which_beats_the_query():
    async with daemon_of([Call("order"), echo], [Acts().tool("read")]) as (api, _):
        events = await api.events(path := await api.started())
        resumed = await api.events(path, params={"after": 1}, headers={"last-event-id": "4"})
        text = (await api.get(f"{path}/events", params={"after": len(events) - 1})).text
    assert resumed == events[4:]
    assert f"id: {len(events)}\nevent: task_ended\ndata: {{" in text


async def test_a_stream_can_stop_at_what_is_stored(where):
    async with daemon_of([lambda _: forever()], store=where) as (api, _):
        await api.events(path := await api.started(), until="model_started")
        events = await api.events(path, params={"follow": "false"})
        assert (len(events), (await api.get(path)).json()["status"]) == (2, "running")


async def hang_up_on(api, order, **options):
    waiting = asyncio.create_task(api.submit(wait=True, **options))
    await until(lambda: len(order))
    await until(lambda: api.app.open_requests)
    waiting.cancel()
    await until(lambda: not api.app.open_requests)
    [task] = (await api.get("/v1/tasks")).json()["tasks"]
    return f"/v1/tasks/{task['id']}"


async def test_a_waiting_client_that_goes_away_cancels_its_task(where):
    order = Acts(HANG)
    async with daemon_of([Call("order")], [order.tool("read", timeout=60)], store=where) as (
        api,
        _,
    ):
        task = await api.ended(await hang_up_on(api, order))
    assert (task["status"], task["stop"]["reason"]) == ("cancelled", "caller_cancelled")


async def test_one_that_only_joined_an_earlier_task_or_its_stream_cancels_nothing():
    order, key = Acts(HANG), {"idempotency-key": "k"}
    async with daemon_of([Call("order")], [order.tool("read", timeout=60)]) as (api, _):
        await api.events(path := await api.started(headers=key), until="call_started")
        await until(lambda: not api.app.open_requests)
        assert await hang_up_on(api, order, headers=key) == path
        cancelled = await api.post(f"{path}/cancel")
    assert (cancelled.status_code, cancelled.json()["stop"]["reason"]) == (200, "cancelled")


@pytest.mark.parametrize(("body", "undos"), [({}, 1), ({"undo": False}, 0)])
async def test_cancel_undoes_unless_told_not_to(body, undos):
    undo = Acts()
    script = [Call("order"), lambda _: forever()]
    async with daemon_of(script, [Acts().tool("write", undo=undo)]) as (api, _):
        await api.events(path := await api.started(), until="call_ended")
        assert (await api.post(f"{path}/cancel?undo=false")).status_code == 422
        first, again = [(await api.post(f"{path}/cancel", json=body)).json() for _ in range(2)]
    assert (first["status"], len(undo), again) == ("cancelled", undos, first)


async def test_approvals_are_listed_and_decided_once(where):
    order = Acts()
    script = [Call("order", {"units": 3}), echo]
    async with daemon_of(script, [order.tool("write", approval=True)], store=where) as (api, _):
        paths = [await api.started() for _ in range(2)]
        for path in paths:
            await api.events(path, until="approval_asked")
        newer, older = (await api.get("/v1/approvals")).json()["approvals"]
        assert (await api.get(paths[0])).json()["awaiting"] == older
        assert (older["tool"], older["args"]) == ("order", {"units": 3})
        wrong = await api.post(f"{paths[0]}/approve", json={"call": newer["call_id"]})
        yes = await api.post(
            f"{paths[0]}/approve", json={"call": older["call_id"], "by": "a clerk"}
        )
        no = await api.post(f"{paths[1]}/deny", json={"note": "Too many."})
        late = await api.post(f"{paths[1]}/approve")
        approved, denied = [await api.ended(path) for path in paths]
        assert (await api.get("/v1/approvals")).json() == {"approvals": [], "next": None}
    assert [it.status_code for it in (wrong, yes, no, late)] == [409, 200, 200, 409]
    assert (yes.json(), approved["output"], len(order)) == (older, "ordered", 1)
    assert "Too many." in denied["output"]


async def test_residue_is_listed_and_resolved(where):
    tools = [Acts(ConnectionResetError()).tool("write")]
    async with daemon_of([Call("order"), "done"], tools, store=where) as (api, _):
        task = (await api.submit(wait=True)).json()
        await api.submit(wait=True)
        listed = [
            (await api.get("/v1/tasks", params=only)).json()["tasks"]
            for only in ({"needs": "person"}, {"status": "needs_review"}, {"unsettled": True})
        ]
        path = f"/v1/tasks/{task['id']}/resolve"
        resolved, again = [await api.post(path, json={"outcome": "none"}) for _ in range(2)]
    assert [[it["id"] for it in tasks] for tasks in listed] == [[task["id"]]] * 3
    assert (task["needs"], task["residue"][0]["kind"]) == ("person", "unknown_effect")
    assert (resolved.json()["residue"], resolved.json()["needs"], again.status_code) == (
        [],
        "nothing",
        409,
    )


async def test_pages_hold_every_task_once_while_new_ones_come(where):
    async with daemon_of(["done"], store=where) as (api, _):
        ids = [(await api.submit(wait=True)).json()["id"] for _ in range(6)]
        pages, query = [], {"limit": 3, "status": "completed"}
        while query.get("before", "") is not None:
            page = (await api.get("/v1/tasks", params=query)).json()
            pages.append([task["id"] for task in page["tasks"]])
            query["before"] = page["next"]
            await api.submit(wait=True)
    assert pages == [ids[:2:-1], ids[2::-1]]


async def test_the_tree_shows_restarts_and_the_tools_their_breakers(path):
    down = Acts(then=ConnectionError()).tool("read", retries=0)
    async with daemon_of([Call("order"), "done"], [down], store=path) as (api, runtime):
        for _ in range(5):
            await api.submit(wait=True)
        runtime.tree.subtree("executors").kill_child("order")
        await until(lambda: runtime.tree.subtree("executors").children()[0].restarts)
        tree, tools = [(await api.get(f"/v1/{it}")).json() for it in ("tree", "tools")]
    [executor] = next(it for it in tree["root"]["children"] if it["id"] == "executors")["children"]
    assert (executor["id"], executor["restarts"]) == ("order", 1)
    assert executor["last_error"].startswith("ActorKilled")
    assert [(it["id"], it["gone"]) for it in tree["runtimes"]] == [(tree["self"], False)]
    assert [(it["name"], it["breaker"]) for it in tools["tools"]] == [("order", "open")]
    assert [it["breaker"] for it in tools["models"]] == ["closed"]


async def test_a_crowd_of_planners_is_counted_and_not_listed():
    async with daemon_of([lambda _: forever()]) as (api, runtime):
        for _ in range(510):
            await runtime.submit("test", "go")
        tree = (await api.get("/v1/tree")).json()
    planners = next(it for it in tree["root"]["children"] if it["id"] == "planners")
    assert (tree["tasks"], len(planners["children"]), planners["more"]) == (510, 500, 10)


async def test_leaving_the_runtime_answers_waiting_clients_and_cancels_nothing(path):
    order = Acts(HANG)
    agent = scripted([Call("order"), echo], [order.tool("read", timeout=60)])
    runtime = Runtime([agent], store=path, drain=0)
    async with serving_api(runtime) as api:
        assert (await api.submit()).status_code == 503
        async with runtime:
            waiting = asyncio.create_task(api.submit(wait=True))
            await until(lambda: len(order))
        reply, refused = await waiting, await api.submit()
        assert (reply.status_code, reply.json()["needs"]) == (202, "adoption")
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
        assert (await api.events(reply.headers["location"]))[-1]["kind"] == "task_suspended"
    async with Runtime([agent], store=path) as runtime, serving_api(runtime) as api:
        assert (await api.ended(reply.headers["location"]))["output"] == "ordered"


async def test_one_daemon_streams_and_cancels_the_task_of_another(path):
    async with daemon_of([lambda _: forever()], store=path) as (first, _):
        task = await first.started()
        async with Runtime(store=path) as runtime, serving_api(runtime) as second:
            streaming = asyncio.create_task(second.events(task))
            assert (await second.post(f"{task}/cancel")).json()["status"] == "cancelled"
            assert (await streaming)[-1]["status"] == "cancelled"
