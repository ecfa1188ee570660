"""Every fragment of Python in the manual runs. (Whole programs are in test_transcripts.)

A fragment gets the names of `heeler` and the stand-ins. If it needs more, or only declares
something that then has to be called, the section that it is in has a scene here.
"""

import ast
import asyncio
import inspect
import logging
import re
import socket
import subprocess
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import httpx
import pykka
import pytest
from aiohttp import web

import heeler
from heeler import Agent, Runtime
from heeler.models import OpenAIChat
from heeler.testing import LOST_REPLY, Call, ScriptedModel, with_faults
from tests.docs.pages import blocks
from tests.docs.stand_ins import CONFIG, Shop, asking_for, stand_ins
from tests.support.web import serving

FRAGMENTS = [it for it in blocks("python") if not it.file and "asyncio.run(" not in it.text]
SCENES = {}


class Sample:
    """Awaiting a call runs it with those further names, and gives all its names afterwards."""

    def __init__(self, block, origin):
        # Whatever host it names, it reaches the test's server. Tracebacks name the page's line.
        source = "\n" * (block.line - 1) + re.sub(r"https?://[^/\"]+", origin, block.text)
        flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        self._code = compile(source, f"{block.page}.md", "exec", flags)
        self.requests, self.has_run = [], False

    async def __call__(self, **more):
        names = {name: getattr(heeler, name) for name in heeler.__all__}
        names |= {"__name__": "__main__", **stand_ins(), **more}
        if self._code.co_flags & inspect.CO_COROUTINE:
            await eval(self._code, names)
        else:  # as in a program that has no event loop
            await asyncio.to_thread(exec, self._code, names)
        self.has_run = True
        return SimpleNamespace(**names)


@pytest.fixture(autouse=True)
def _only_loopback(monkeypatch):
    """A client whose host is its provider's by default may be built, but not used."""
    look_up = socket.getaddrinfo

    def only_loopback(host, *rest, **options):
        assert host == "127.0.0.1", f"a sample tried to reach {host}"
        return look_up(host, *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)


@pytest.mark.timeout(600)
@pytest.mark.parametrize("block", FRAGMENTS, ids=str)
async def test_a_fragment_runs(block, request):
    async def answer(asked):
        sample.requests.append((asked.path, asked.headers, await asked.json()))
        return web.json_response({"id": 7})

    async with serving(answer) as origin:
        sample = Sample(block, origin)
        if play := SCENES.get((block.page, block.heading)):
            _, *fixtures = inspect.signature(play).parameters
            await play(sample, *map(request.getfixturevalue, fixtures))
        else:
            await sample()
    assert sample.has_run


def test_every_scene_has_its_fragment():
    assert SCENES.keys() <= {(block.page, block.heading) for block in FRAGMENTS}


def scene(page, heading):
    return lambda play: SCENES.setdefault((page, heading), play)


async def call(tool, deps=None, **args):
    async with Runtime(store=":memory:", deps=deps) as runtime:
        record = await runtime.call(tool, args)
    assert record.status == "completed", record.error
    return record


async def run(agent, deps=None):
    async with Runtime([agent], store=":memory:", deps=deps) as runtime:
        return await runtime.run(agent, "Go.")


@scene("actors", "Threads and processes as children")
async def _(sample):
    class Legacy(pykka.ThreadingActor):
        def __init__(self, config):
            super().__init__()
            self._config = config

        def on_receive(self, message):
            return self._config[message]

    ran = await sample(SomePykkaActor=Legacy, config={"colour": "blue"})
    async with heeler.Supervisor(ran.children[1:]) as tree:  # the first needs Redis
        assert await tree["legacy"].ask("colour") == "blue"


@scene("advice", "From Python")
async def _(sample):
    agent = stand_ins()["agent"]
    async with Runtime([agent]) as runtime:
        await runtime.run(agent, "Go.")
    assert "Tasks read: 1." in (await sample()).text


@scene("agents", "Typed answers")
async def _(sample):
    ran = await sample(model=ScriptedModel(['{"sku": "A-1", "cents": 250}']))
    assert ran.quote == ran.Quote("A-1", 250)


@scene("agents", "Sessions")
async def _(sample):
    heard = []
    agent = Agent("shop", model=ScriptedModel(lambda it: heard.append(len(it.messages)) or "Yes."))
    async with Runtime([agent]) as runtime:
        await sample(runtime=runtime, agent=agent)
    assert heard == [1, 3]


@scene("agents", "Users and their data")
async def _(sample):
    ran = await sample(Shop=Shop, shops=Shop(), model=asking_for("refund", order="A-1"))
    assert ran.result.output == "refunded"


@scene("agents", "Approvals")
async def _(sample):
    ran = await sample(model=asking_for("refund", order="A-1", cents=9000))
    assert (ran.asked.args["cents"], ran.shop.done) == (9000, [("refund", "A-1", 9000)])


@scene("agents", "Child agents")
async def _(sample):
    buyer = Agent("buyer", model=ScriptedModel(["Bought."]))
    ran = await sample(buyer=buyer, model=asking_for("buyer", task="Buy A-1."))
    assert (await run(ran.boss)).output == "Bought."


@scene("config", "HTTP tools")
async def _(sample):
    await call((await sample()).order, customer="ann", sku="A-1")
    [(path, _, body)] = sample.requests
    assert (path, body) == ("/customers/ann/orders", {"sku": "A-1", "units": 1})


@scene("config", "From Python")
async def _(sample, tmp_path):
    (tmp_path / "heeler.toml").write_text(CONFIG)
    ran = await sample()
    assert (ran.result.output, list(ran.reloaded.changed)) == ("Done.", [])


@scene("effects", "Effects and undo")
async def _(sample):
    ran = await sample()
    unlucky = with_faults(ran.order, LOST_REPLY)
    model = ScriptedModel([Call("order", {"sku": "A-1"})])  # which then fails
    agent = Agent("shop", model=model, tools=[unlucky])
    async with Runtime([agent], store=":memory:", deps=ran.shop) as runtime:
        runtime.set_limits(tools={"order": {"retries": 0}})
        [record] = (await runtime.run(agent, "Go.")).calls
    assert (record.source, record.outcome) == ("check", "undone")
    assert ran.shop.done == [("refund", "ordered")]


@scene("effects", "Locks")
async def _(sample):
    ran = await sample()
    await call(ran.debit, ran.shop, account="A", cents=5)
    assert ran.shop.done == [("debit", "A", 5)]


@scene("frameworks", "Other frameworks")
async def _(sample):
    ran = await sample(model="test")  # Pydantic AI's own stand-in, which calls each tool
    assert "the text of" in ran.result.output


@scene("http", "In your own app")
async def _(sample, monkeypatch):
    monkeypatch.setenv("HEELER_TOKEN", "a-token-for-tests-only")
    ran = await sample()
    headers = {"Authorization": "Bearer a-token-for-tests-only"}
    client = httpx.AsyncClient(transport=httpx.ASGITransport(ran.app), headers=headers)
    async with ran.lifespan(ran.app), client:
        body = {"agent": "shop", "input": "Go.", "wait": True}
        reply = await client.post("http://127.0.0.1/agents/v1/tasks", json=body)
    assert reply.json()["output"] == "Done."


@scene("limits", "Changing limits while it runs")
async def _(sample):
    runtime = Runtime([stand_ins()["agent"]])
    await sample(runtime=runtime)
    assert runtime.max_tasks == 500


@scene("mcp", "MCP servers")
async def _(sample):
    subprocess.run(["git", "init", "-q"], check=True)
    patient = partial(heeler.MCPServer, startup=300)  # a starved machine starts it slowly
    ran = await sample(MCPServer=patient, token="a-token-for-tests-only")
    assert hasattr(ran, "docs") or "No commits yet" in str(ran.record.value)


@scene("models", "Your own client")
async def _(sample):
    assert (await run(Agent("echo", model=(await sample()).Parrot()))).output == "Go."


@scene("recovery", "Submission keys")
async def _(sample):
    agent = stand_ins()["agent"]
    async with Runtime([agent]) as runtime:
        given = {"runtime": runtime, "agent": agent, "request_id": "7", "customer": "ann"}
        assert (await sample(**given)).task.id == (await sample(**given)).task.id


@scene("tasks", "SyncRuntime")
async def _(sample):
    ran = await sample()
    with ran.runtime:
        assert await asyncio.to_thread(ran.view, SimpleNamespace(body=b"Go.")) == "Done."


@scene("telemetry", "Telemetry")
async def _(sample, monkeypatch, caplog):
    monkeypatch.setattr(logging.root, "handlers", list(logging.root.handlers))
    for logger in (None, "heeler"):
        caplog.set_level(logging.WARNING, logger)  # which puts the level back afterwards
    assert b"heeler_breaker" in (await sample()).body


@scene("testing", "Scripted models")
async def _(sample):
    real_agent = stand_ins()["agent"].replace(model=OpenAIChat("some-model"))
    assert (await run((await sample(real_agent=real_agent)).agent)).output == "Ten left."


@scene("testing", "Faults and virtual time")
async def _(sample):
    ran = await sample()
    assert (ran.record.status, ran.record.attempts, len(ran.shop.orders)) == ("completed", 3, 1)
    assert ran.record.elapsed_ms > 300_000


@scene("tools", "Tools")
async def _(sample):
    ran = await sample()
    record = await call(ran.order, ran.shop, sku="A-1")
    assert ran.shop.orders == {record.key: "A-1"}


@scene("tools", "Context")
async def _(sample):
    assert "Serving HTTP" in (await call((await sample()).preview)).value


@scene("tools", "HTTP")
async def _(sample):
    record = await call((await sample()).charge, cents=5)
    [(_, headers, _)] = sample.requests
    assert (record.value, headers["Idempotency-Key"]) == ({"id": 7}, record.key)


@scene("tools", "Commands")
async def _(sample):
    Path("docs").mkdir()
    Path("docs/page").write_text("-v is no flag here")
    assert "no flag" in (await call((await sample()).grep, pattern="-v")).value["stdout"]


@scene("tools", "Pools")
async def _(sample):
    assert (await call((await sample(load_model=Shop)).classify, text="A-1")).value == "shopping"
