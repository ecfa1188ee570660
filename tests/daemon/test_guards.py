"""What the HTTP API refuses, and how it says so."""

import asyncio
import sqlite3
import time
from contextlib import closing

import httpx
import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

from heeler import Runtime, tool
from heeler.daemon import Api, http_server, reading
from heeler.desk.routes import ROUTES
from heeler.testing import Call
from tests.support.agents import scripted
from tests.support.daemon import TOKEN, Client, daemon_of, serving_app
from tests.support.shop import Acts
from tests.support.waiting import forever, now, until

GUARDED = [
    *((route.method, route.path.format(id="1")) for route in ROUTES.values()),
    *(("GET", path) for path in ("/", "/metrics", "/openapi.json", "/nowhere")),
]


def refusal(reply):
    problem = reply.json()
    assert reply.headers["content-type"] == "application/problem+json"
    assert (problem["status"], problem["title"]) == (reply.status_code, reply.reason_phrase)
    return reply.status_code, problem["detail"]


async def test_all_but_the_two_probes_need_the_token():
    async with daemon_of(["done"]) as (api, runtime):
        del api.headers["authorization"]
        for given in (None, "Bearer", f"Bearer {TOKEN}x", f"Basic {TOKEN}", "Bearer \xe9".encode()):
            for method, path in GUARDED:
                headers = {} if given is None else {"authorization": given}
                reply = await api.request(method, path, headers=headers, params={"token": TOKEN})
                assert (refusal(reply)[0], reply.headers["www-authenticate"]) == (401, "Bearer")
        assert [(await api.get(it)).status_code for it in ("/healthz", "/readyz")] == [200, 200]
        assert await runtime.tasks() == []


def test_there_is_no_way_to_leave_the_token_out_by_accident(monkeypatch):
    monkeypatch.delenv("HEELER_TOKEN", raising=False)
    with pytest.raises(TypeError, match="needs a bearer token"):
        Api(Runtime(), token=None)
    monkeypatch.setenv("HEELER_TOKEN", "")
    with pytest.raises(ValueError, match="not be empty"):
        Api(Runtime())


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"origin": "http://127.0.0.1:1"}, 403),
        ({"origin": "null"}, 403),
        ({"sec-fetch-site": "same-site"}, 403),
        ({"sec-fetch-site": "same-origin", "origin": "https://the-name-of-a-proxy"}, 202),
        ({}, 202),
    ],
)
async def test_mounted_behind_a_hosts_own_login_other_origins_can_still_do_nothing(headers, status):
    runtime = Runtime([scripted(["done"])], store=":memory:")
    host = Starlette(routes=[Mount("/agents", Api(runtime, host_authenticates=True))])
    async with runtime, serving_app(host) as url, Client(f"{url}/agents") as api:
        del api.headers["authorization"]
        reply = await api.submit(headers=headers)
        preflight = await api.options("/v1/tasks", headers=headers)
        assert (reply.status_code, len(await runtime.tasks())) == (status, status == 202)
        assert not [name for name in (*reply.headers, *preflight.headers) if "access-" in name]
        if status == 202:
            assert reply.headers["location"] == f"/agents/v1/tasks/{reply.json()['id']}"
            assert (await api.get("/openapi.json")).json()["servers"] == [{"url": "/agents"}]
            assert refusal(await api.get("/nowhere"))[0] == 404


MISTAKES = [
    (b"", 422, "missing required field `agent`"),
    (b"agent=test", 400, "must be JSON"),
    ('{"agent": "test", "input": "\xe9"}'.encode("latin-1"), 400, "UTF-8"),
    (b'{"agent": "tset", "input": ""}', 422, "Did you mean 'test'?"),
    (b'{"agent": "test", "inptu": ""}', 422, "Did you mean 'input'?"),
    (b'{"agent": "test", "input": 5}', 422, "Expected `str`, got `int` - at `$.input`"),
    (b'{"agent": "test", "input": "", "limits": {"dedline": 1}}', 422, "Did you mean 'deadline'?"),
    (b'{"agent": "test", "input": "", "limits": {"reserve": 900}}', 422, "leaves no time"),
    (b'{"agent": "test", "input": "", "history": [{"role": "user"}]}', 422, "Message 1"),
    (b'{"agent": "test", "input": "", "data": %s}' % (b"[" * 200 + b"]" * 200), 422, "nested"),
    (b'{"agent": "test", "input": "", "data": ' + b"[" * 100_000, 422, "nested"),
]


async def test_a_mistake_is_named_and_starts_nothing():
    async with daemon_of(["done"]) as (api, runtime):
        for body, status, words in MISTAKES:
            found, detail = refusal(await api.post("/v1/tasks", content=body))
            assert (found, words in detail) == (status, True), detail
        assert refusal(await api.get("/v1/tasks?limit=0"))[0] == 422
        assert "Did you mean 'status'" in refusal(await api.get("/v1/tasks?statsu=failed"))[1]
        for method, path in GUARDED:
            if "/1" in path:
                body = {"outcome": "done"} if path.endswith("resolve") else None
                assert refusal(await api.request(method, path, json=body))[0] == 404
        wrong = await api.delete("/v1/tasks")
        assert (refusal(wrong)[0], wrong.headers["allow"]) == (405, "POST, GET, HEAD")
        assert await runtime.tasks() == []
        saved_on_windows = '\ufeff{"agent": "test",\r\n"input": ""}\r\n'.encode()
        assert (await api.post("/v1/tasks", content=saved_on_windows)).status_code == 202


async def test_a_large_body_is_refused_whether_or_not_it_says_so():
    async def in_chunks():
        for _ in range(20):
            yield b" " * 100

    async with daemon_of(["done"], api={"max_body": 1000}) as (api, _):
        for body in (b" " * 1001, in_chunks()):
            assert refusal(await api.post("/v1/tasks", content=body)) == (
                413,
                "The body is over the limit of 1,000 bytes.",
            )
        assert (await api.submit("x" * 900)).status_code == 202


async def test_a_full_queue_sheds_new_tasks_but_still_finds_a_key_and_takes_a_cancel(path):
    key = {"idempotency-key": "k"}
    async with daemon_of([lambda _: forever()], store=path) as (api, runtime):
        runtime.set_limits(max_tasks=2)
        first, _ = await api.started(headers=key), await api.started()
        for headers in (None, {"idempotency-key": "another"}):
            shed = await api.submit(headers=headers)
            assert (refusal(shed)[0], shed.headers["retry-after"]) == (429, "1")
        assert await api.started(headers=key) == first
        await api.post(f"{first}/cancel")
        await api.started()
        assert len(await runtime.tasks()) == 3


async def test_a_cluster_sheds_once_its_queue_is_full_too(database):
    async with daemon_of([lambda _: forever()], store=database) as (api, runtime):
        runtime.set_limits(max_tasks=2)
        replies = [await api.submit() for _ in range(5)]
        assert [reply.json().get("needs") for reply in replies[:4]] == ["owner"] * 2 + [
            "adoption"
        ] * 2
        assert (refusal(replies[4])[0], replies[4].headers["retry-after"]) == (429, "1")


async def test_open_streams_are_limited_and_give_their_places_back():
    async with daemon_of([lambda _: forever()], api={"max_requests": 2}) as (api, _):
        path = await api.started()
        streams = [asyncio.create_task(api.events(path)) for _ in range(2)]
        await until(lambda: api.app.open_requests == 2)
        assert refusal(await api.get(f"{path}/events"))[0] == 429
        assert (await api.get("/readyz")).status_code == 200
        assert (await api.post(f"{path}/cancel")).status_code == 200  # or nobody could help
        await asyncio.gather(*streams)
        await until(lambda: not api.app.open_requests)


@pytest.mark.parametrize(
    ("sent", "reply"),
    [
        (b"GET /healthz HTTP/1.1\r\nx: " + b"y" * 70_000, b"over the limit"),
        (b"GET /healthz HTTP/1.1\r\n", b""),
        (b"", b""),
        (
            b"POST /v1/tasks HTTP/1.1\r\nconnection: close\r\ncontent-length: 9\r\nhost: a\r\n"
            b"authorization: Bearer %s\r\n\r\n{" % TOKEN.encode(),
            b"408",
        ),
    ],
    ids=["endless headers", "half the headers", "silence", "half the body"],
)
async def test_a_request_that_never_becomes_whole_is_hung_up_on(sent, reply, monkeypatch):
    if reply == b"":
        monkeypatch.setattr(http_server, "HEAD_WITHIN", 0.05)
    monkeypatch.setattr(reading, "BODY_WITHIN", 0.05)
    async with daemon_of(["done"]) as (api, _):
        reader, writer = await asyncio.open_connection("127.0.0.1", httpx.URL(api.url).port)
        with closing(writer):
            writer.write(sent)
            assert reply in await asyncio.wait_for(reader.read(), 20)


async def test_readiness_fails_while_the_store_is_stuck_and_liveness_does_not(path):
    async with daemon_of(["done"], store=path) as (api, _):
        with closing(sqlite3.connect(path, isolation_level=None, timeout=20)) as other:
            other.execute("BEGIN IMMEDIATE")
            assert refusal(await api.get("/readyz")) == (503, "The store does not answer.")
            assert (await api.get("/healthz")).status_code == 200
        await api.ready()


async def test_a_probe_that_waited_out_a_blocked_loop_is_told_so():
    @tool(effect="read")
    async def block():
        time.sleep(2.5)

    async with daemon_of([Call("block"), "done"], [block]) as (api, runtime):
        await runtime.run("test", "go")
        assert await runtime.trouble() == "The event loop has just been held up."
        await api.ready()


async def test_a_burst_gets_no_more_places_than_there_are(path):
    async with daemon_of([lambda _: forever()], store=path, api={"max_requests": 3}) as (
        api,
        runtime,
    ):
        waits = [asyncio.create_task(api.submit(wait=True)) for _ in range(20)]
        await until(lambda: sum(wait.done() for wait in waits) == 17)
        await until(lambda: len(runtime._roster.jobs) >= 3)
        for task_id in (tasks := list(runtime._roster.jobs)):
            await api.post(f"/v1/tasks/{task_id}/cancel")
        statuses = sorted(reply.status_code for reply in await asyncio.gather(*waits))
    assert (len(tasks), statuses) == (3, [200] * 3 + [429] * 17)


async def test_those_who_race_for_a_key_share_one_place_in_the_queue(path):
    async with daemon_of([lambda _: forever()], store=path) as (api, runtime):
        runtime.set_limits(max_tasks=1)
        key = {"idempotency-key": "k"}
        paths = await asyncio.gather(*(api.started(headers=key, data={"a": 1}) for _ in range(10)))
        assert len(set(paths)) == 1
        assert refusal(await api.submit(headers=key, data={"a": True}))[0] == 422
        assert "empty" in refusal(await api.submit(headers={"idempotency-key": '""'}))[1]


async def test_a_lease_that_waited_for_the_store_is_renewed_again_at_once(path):
    order = Acts()
    agent = scripted([Call("order"), "done"], [order.tool("write", retries=0)])
    async with Runtime([agent], store=path, lease=3) as runtime:
        lease, renewals = runtime._roster.facilities.lease, []
        renew = lease.renew

        async def note_and_renew():
            renewals.append(now())
            try:
                return await renew()
            finally:
                renewals.append(runtime._roster.facilities.lease.holds)

        lease.renew = note_and_renew
        with closing(sqlite3.connect(path, isolation_level=None, timeout=20)) as other:
            other.execute("BEGIN IMMEDIATE")
            await until(lambda: len(renewals) % 2 and now() > renewals[-1] + 3)
        await until(lambda: False in renewals)
        assert renewals[-1] is not False  # the next began without a turn of the loop in between
        await until(lambda: lease.holds)
        assert (await runtime.run(agent, "go")).calls[0].status == "completed"
