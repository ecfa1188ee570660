"""Durable tasks a second through an HTTP server. The task is that of `tasks`."""

import tempfile
from functools import partial
from pathlib import Path

import msgspec

from benchmarks import peers
from benchmarks.harness import rate
from benchmarks.http_client import connected, get, submission
from benchmarks.servers import heeler_server, langgraph_server
from benchmarks.usual import COMPLETED, EXPECTED, check_stored

_WAITING, _NOT_WAITING = submission(wait=True), submission(wait=False)


async def wait(client):
    task = (await client.send(_WAITING)).json()
    return task["output"], [call["value"] for call in task["calls"]]


async def stream(client):
    task = (await client.send(_NOT_WAITING)).json(202)
    lines = (await client.send(get(f"/v1/tasks/{task['id']}/events"))).checked().splitlines()
    events = [msgspec.json.decode(line[6:]) for line in lines if line.startswith(b"data: ")]
    values = [event["record"]["value"] for event in events if event["kind"] == "call_ended"]
    return events[-1]["output"], values


async def heeler(at_once, manner):
    run_task = {"wait": wait, "stream": stream}[manner]
    return await _rate(partial(heeler_server, "usual"), run_task, at_once, COMPLETED)


async def langgraph(at_once):
    return await _rate(langgraph_server, wait, at_once, peers.load("LangGraph").STORED)


async def _rate(serving, run_task, at_once, stored):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "store.db")
        with serving(path) as server:
            async with connected(server.port, at_once) as client:
                per_second, count = await rate(partial(run_task, client), EXPECTED, at_once)
        check_stored(path, stored, count)
    return per_second
