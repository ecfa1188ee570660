"""The HTTP API on a loopback port, with a client that has its token."""

import asyncio
import json
import socket
from contextlib import asynccontextmanager

import httpx

from heeler import Runtime
from heeler.daemon import Api
from heeler.daemon.http_server import serving
from tests.support.agents import scripted
from tests.support.waiting import PATIENCE

TOKEN = "a-token-for-tests-only"


class Client(httpx.AsyncClient):
    def __init__(self, url, token=TOKEN):
        headers = {"authorization": f"Bearer {token}"}
        super().__init__(base_url=url, headers=headers, timeout=30, trust_env=False)
        self.url, self.token = url, token

    async def submit(self, prompt="go", *, headers=None, **fields):
        body = {"agent": "test", "input": prompt, **fields}
        return await self.post("/v1/tasks", json=body, headers=headers)

    async def started(self, prompt="go", **fields):
        """The path of a new task."""
        reply = await self.submit(prompt, **fields)
        assert reply.status_code == 202, reply.text
        return f"/v1/tasks/{reply.json()['id']}"

    async def events(self, path, until=None, **options):
        found = []
        async with self.stream("GET", f"{path}/events", **options) as reply:
            assert reply.status_code == 200
            async for line in reply.aiter_lines():
                if line.startswith("data: "):
                    found.append(json.loads(line[6:]))
                    if found[-1]["kind"] == until:
                        break
        return found

    async def ready(self):
        async with asyncio.timeout(PATIENCE):
            while (await self.get("/readyz")).status_code != 200:
                await asyncio.sleep(0.05)

    async def ended(self, path):
        await self.events(path)
        return (await self.get(path)).json()


@asynccontextmanager
async def serving_app(app):
    """Yields its URL."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        async with serving(app, listener):
            yield url


@asynccontextmanager
async def serving_api(runtime, **options):
    api = Api(runtime, token=TOKEN, **options)
    async with serving_app(api) as url, Client(url) as client:
        client.app = api
        try:
            yield client
        finally:
            api.hang_up()


@asynccontextmanager
async def daemon_of(script, tools=(), *, store=":memory:", observers=(), api=None, **limits):
    """Yields a client, and the runtime behind it."""
    agent = scripted(script, tools, **limits)
    runtime = Runtime([agent], store=store, drain=0, observers=observers)
    async with runtime, serving_api(runtime, **api or {}) as client:
        yield client, runtime
