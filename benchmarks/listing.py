"""Milliseconds to list tasks and to show one, over HTTP and from the command line."""

import statistics
import subprocess
import time
from functools import partial

import uvloop

from benchmarks.filled import FEW, journal_of, rows_of
from benchmarks.harness import rate
from benchmarks.http_client import connected, get
from benchmarks.servers import HEELER, heeler_server
from benchmarks.usual import check

_PAGE = 50
_DEEP = 200
"""The place, from the oldest, of the task that is shown and at which the deep page starts."""


def _store(count):
    """Gives its path, and its ids from the newest."""
    path = journal_of(count)
    tasks = rows_of(path, "SELECT id, status FROM tasks ORDER BY id DESC")
    wanted = ["completed"] * count + ["awaiting_approval"] * FEW + ["failed"] * FEW
    check([status for _, status in tasks], wanted)
    return path, [task_id for task_id, _ in tasks]


def requests(stored):
    path, ids = _store(stored)
    cases = {
        "": ids[:_PAGE],
        "?before=ID": ids[-_DEEP + 1 :][:_PAGE],
        "?status=failed": ids[-FEW:],
        "?unsettled=true": ids[-2 * FEW : -FEW],
        "/ID": [1, 2, 3],
    }

    async def ask(client, target):
        reply = (await client.send(get(f"/v1/tasks{target.replace('ID', ids[-_DEEP])}"))).json()
        if target == "/ID":
            return [call["value"] for call in reply["calls"]]
        return [task["id"] for task in reply["tasks"]]

    async def time_all(port):
        times = {}
        async with connected(port, 1) as client:
            for target, expected in cases.items():
                per_second, _ = await rate(partial(ask, client, target), expected, 1, seconds=0.5)
                times[f"GET /v1/tasks{target}"] = 1000 / per_second
        return times

    with heeler_server("asking", path) as server:
        return uvloop.run(time_all(server.port))


def commands(stored):
    path, ids = _store(stored)
    shown = ids[-_DEEP]
    return {
        "heeler tasks": _time(["tasks", "--store", path], ids[:20]),
        "heeler show ID": _time(["show", shown, "--store", path], [shown, "noop", "done"]),
    }


def _time(arguments, expected):
    times = []
    for _ in range(3):
        began = time.perf_counter()
        printed = subprocess.check_output([HEELER, *arguments], text=True)
        times.append(time.perf_counter() - began)
        check([text for text in expected if text in printed], expected)
    return statistics.median(times) * 1000
