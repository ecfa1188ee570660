"""The support agent example, under a real uvicorn with two workers."""

import asyncio
import json
import os
import socket
import subprocess
import sys
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection
from typing import NamedTuple

import psutil
import pytest

from heeler.stores import DEFAULT_STORE
from tests.support.hosts import ROOT
from tests.support.journals import sql
from tests.support.model_server import KEY, calls, says
from tests.support.waiting import PATIENCE, until_blocking

OWNERS_PIDS = "SELECT json_extract(CAST(about AS TEXT), '$.pid') FROM owners"


class Sent(NamedTuple):
    id: str
    event: str
    data: dict


class Worker:
    """Connections that one worker has accepted. Which one accepts is the kernel's choice."""

    def __init__(self, pid, port):
        self.pid, self._port = pid, port

    @contextmanager
    def request(self, method, path, user, body=None, headers=None):
        with closing(until_blocking(self._connect)) as connection:
            headers = {"X-Demo-User": user, "Content-Type": "application/json", **(headers or {})}
            connection.request(method, path, body and json.dumps(body), headers)
            with connection.getresponse() as response:
                yield response

    def status(self, *request, **options):
        with self.request(*request, **options) as response:
            return response.status

    def send(self, user, text, key):
        headers = {"Idempotency-Key": key}
        with self.request("POST", "/messages", user, {"text": text}, headers) as response:
            assert response.status == 202
            return json.load(response)["task"]

    @contextmanager
    def follow(self, task, user, after=None):
        headers = after and {"Last-Event-ID": after}
        with self.request("GET", f"/tasks/{task}/events", user, headers=headers) as response:
            assert response.headers.get_content_type() == "text/event-stream"
            yield events_in(response)

    def events(self, task, user, after=None):
        with self.follow(task, user, after) as events:
            return list(events)

    def answer(self, task, user):
        return text_of(self.events(task, user))

    def asked(self, task, user):
        with self.follow(task, user) as events:
            return next(it for it in events if it.event == "approval_asked")

    def decide(self, task, asked, verdict, user):
        return self.status("POST", f"/tasks/{task}/calls/{asked.data['call_id']}/{verdict}", user)

    def _connect(self):
        with ExitStack() as stack:
            connection = HTTPConnection("127.0.0.1", self._port, timeout=PATIENCE)
            stack.callback(connection.close)
            connection.request("GET", "/nothing")
            connection.getresponse().read()
            peers = [it.raddr for it in psutil.Process(self.pid).net_connections("tcp4")]
            if connection.sock.getsockname() in peers:
                stack.pop_all()
                return connection


def events_in(response):
    fields = {}
    for line in response:
        name, _, value = line.decode().rstrip("\n").partition(": ")
        if name:
            fields[name] = json.loads(value) if name == "data" else value
        elif fields:
            yield Sent(**fields)
            fields = {}


def text_of(events):
    return "".join(it.data["text"] for it in events if it.event == "model_text")


@contextmanager
def uvicorn(folder, **settings):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    argv = [sys.executable, "-m", "uvicorn", "support_agent:app", "--app-dir", ROOT / "examples"]
    argv += ["--workers", "2", "--host", "127.0.0.1", "--port", str(port), "--no-access-log"]
    argv += ["--timeout-graceful-shutdown", "5", "--timeout-worker-healthcheck", "60"]
    env = {name: value for name, value in os.environ.items() if not name.startswith("MODEL_")}
    log = folder / "uvicorn.log"
    with (
        log.open("w") as file,
        subprocess.Popen(argv, cwd=folder, env=env | settings, stderr=file) as server,
    ):
        try:
            until_blocking(lambda: log.read_text().count("startup complete") == 2, 3 * PATIENCE)
            pids = sql(folder / DEFAULT_STORE, OWNERS_PIDS)
            yield [Worker(pid, port) for (pid,) in pids]
        finally:
            server.terminate()
            server.wait()
            print(log.read_text())
    assert "Traceback" not in log.read_text()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("support")


@pytest.fixture(scope="module")
def workers(folder):
    with uvicorn(folder) as both:
        yield both


@pytest.fixture
def refunds(folder):
    (file := folder / "refunds.txt").write_text("")
    return lambda: file.read_text().splitlines()


def test_a_refund_is_streamed_and_approved_through_the_other_worker_and_happens_once(
    workers, folder, refunds
):
    one, other = workers
    task = one.send("ann", "Please refund A-1.", key="refund")
    assert other.send("ann", "Please refund A-1.", key="refund") == task
    asked = other.asked(task, "ann")
    assert (asked.data["args"], refunds()) == ({"order": "A-1"}, [])
    runs_it = f"{OWNERS_PIDS} JOIN unsettled ON owner = id WHERE task_id = '{task}'"
    assert sql(folder / DEFAULT_STORE, runs_it) == [(one.pid,)] != [(other.pid,)]

    with other.follow(task, "ann", after=asked.id) as live:
        assert other.decide(task, asked, "approve", "sam") == 204
        rest = list(live)
    assert text_of(rest) == "Refunded A-1."
    assert rest[-1].data == {"status": "completed", "output": "Refunded A-1."}
    whole = one.events(task, "ann")
    assert whole[whole.index(asked) + 1 :] == rest

    assert one.decide(task, asked, "approve", "sam") == 204
    assert one.decide(task, asked, "deny", "sam") == 409
    assert one.answer(one.send("ann", "Please refund A-1.", key="refund"), "ann") == "Refunded A-1."
    assert refunds() == ["ann A-1"]


def test_customers_see_only_their_own_tasks_and_only_staff_decide(workers, refunds):
    one, other = workers
    task = one.send("bob", "Please refund B-2.", key="refund")
    asked = other.asked(task, "sam")
    assert [other.status("GET", f"/tasks/{it}/events", "ann") for it in (task, "no")] == [404, 404]
    assert [other.decide(task, asked, "approve", it) for it in ("ann", "bob")] == [404, 403]
    assert other.decide(task, asked, "deny", "sam") == 204
    assert (other.answer(task, "bob"), refunds()) == ("I could not refund that.", [])


def test_not_even_an_approval_refunds_the_order_of_another_customer(workers, refunds):
    one, _ = workers
    task = one.send("eve", "Please refund A-1.", key="refund")
    assert one.decide(task, one.asked(task, "sam"), "approve", "sam") == 204
    assert (one.answer(task, "eve"), refunds()) == ("I could not refund that.", [])


def test_each_customer_has_one_conversation_across_the_workers_and_keys_of_their_own(workers):
    one, other = workers
    for user in ("cat", "dan"):
        one.send(user, f"I am {user}.", key="1")
    for user in ("cat", "dan"):
        task = other.send(user, "Who am I?", key="2")
        assert one.answer(task, user) == f"You began with: I am {user}."
    changed = {"text": "I am not."}
    assert other.status("POST", "/messages", "cat", changed, {"Idempotency-Key": "1"}) == 409


async def test_with_a_model_url_it_asks_that_model(server, tmp_path):
    def talk():
        with uvicorn(tmp_path, MODEL_URL=server.url, MODEL_KEY=KEY) as (one, other):
            task = one.send("ann", "My kettle leaks.", key="1")
            other.decide(task, other.asked(task, "sam"), "approve", "sam")
            return other.answer(task, "ann")

    server.replies += [calls(("refund", {"order": "A-1"})), says("Your money is on its way.")]
    assert await asyncio.to_thread(talk) == "Your money is on its way."
    assert (tmp_path / "refunds.txt").read_text() == "ann A-1\n"
