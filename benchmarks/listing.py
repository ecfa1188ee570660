"""The time to list tasks and to show one, over HTTP and from the command line."""

import asyncio
import os
import sqlite3
import statistics
import subprocess
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

from benchmarks import apps
from benchmarks.harness import rate
from benchmarks.http_client import connected, get
from benchmarks.recovery import fill
from benchmarks.servers import HEELER, heeler_server
from heeler import Limits, Runtime

_FEW = 10
_PAGE = 50
_DEEP = 200
"""The place, from the oldest, of the task that is shown and at which the deep page starts."""


async def _make(path, count):
    """The odd tasks are the oldest, so that a search from the newest would pass all others."""
    async with Runtime([apps.usual, apps.asking], store=path) as runtime:
        for _ in range(_FEW):
            await runtime.run(apps.usual, "go", limits=Limits(max_steps=1))
        for _ in range(_FEW):
            task = await runtime.submit(apps.asking, "go")
            await anext(it async for it in task.events() if it.kind == "approval_asked")
    await fill(path, count)


async def _store(count):
    """Gives its path, and its ids from the newest. The runs share it, since it is slow to make."""
    path = Path(os.environ["BENCHMARK_SCRATCH"], f"listed-{count}.db")
    if not path.exists():  # noqa: ASYNC240
        await _make(path, count)
        os.sync()
    with closing(sqlite3.connect(path)) as journal:
        tasks = journal.execute("SELECT id, status FROM tasks ORDER BY id DESC").fetchall()
    wanted = ["completed"] * count + ["awaiting_approval"] * _FEW + ["failed"] * _FEW
    if [status for _, status in tasks] != wanted:
        raise AssertionError(f"The store holds {Counter(status for _, status in tasks)}")
    return path, [task_id for task_id, _ in tasks]


async def request(what, stored):
    path, ids = await _store(stored)
    target, expected = {
        "first page": ("", ids[:_PAGE]),
        "deep page": (f"?before={ids[-_DEEP - 1]}", ids[-_DEEP:][:_PAGE]),
        "failed": ("?status=failed", ids[-_FEW:]),
        "unsettled": ("?unsettled=true", ids[-2 * _FEW : -_FEW]),
        "one task": (f"/{ids[-_DEEP]}", [1, 2, 3]),
    }[what]

    async def ask():
        reply = (await client.send(get(f"/v1/tasks{target}"))).json()
        if what == "one task":
            return [call["value"] for call in reply["calls"]]
        return [task["id"] for task in reply["tasks"]]

    with heeler_server("asking", path) as server:
        async with connected(server.port, 1) as client:
            per_second, _ = await rate(ask, expected, 1, seconds=1.0)
    return 1000 / per_second


def command(name, stored):
    path, ids = asyncio.run(_store(stored))
    shown = ids[-_DEEP]
    arguments, expected = {"tasks": ([], ids[:20]), "show": ([shown], [shown, "noop", "done"])}[
        name
    ]
    times = []
    for _ in range(5):
        began = time.perf_counter()
        printed = subprocess.check_output([HEELER, name, *arguments, "--store", path], text=True)
        times.append(time.perf_counter() - began)
        if not all(text in printed for text in expected):
            raise AssertionError(f"Expected {expected}, got {printed}")
    return statistics.median(times) * 1000
