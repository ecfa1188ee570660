"""What the daemon does when it is offered five times the tasks that it can finish."""

import asyncio
import gc
import resource
import sqlite3
import statistics
import tempfile
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import psutil

from benchmarks.harness import rate
from benchmarks.http_client import connected, get, submission
from benchmarks.over_http import wait
from benchmarks.servers import heeler_server
from benchmarks.usual import EXPECTED

_TIMES_CAPACITY = 5
_CONNECTIONS = 19_000
"""More than the daemon takes tasks. With fewer, slow replies would hold the client back."""
_SUBMISSION = submission(wait=False)
_ANY_UNSETTLED = get("/v1/tasks?unsettled=true&limit=1")
_OUTCOMES = {"usual": EXPECTED, "slow": ("done", [1])}


class _Load:
    """Submits by the clock, whether or not earlier submissions have been answered."""

    def __init__(self, client):
        self._client = client
        self._unanswered = set()
        self.sent = 0
        self.accepted, self.refusal_times, self.others = [], [], []

    async def offer(self, per_second, seconds):
        """A submission that finds no free connection when it is due is never sent."""
        began, past = time.perf_counter(), 0
        while past < int(per_second * seconds):
            await asyncio.sleep(0.001)
            due = int(per_second * min(time.perf_counter() - began, seconds))
            for number in range(past, min(due, past + len(self._client.idle))):
                answer = self._client.send(_SUBMISSION)
                answer.add_done_callback(partial(self._note, began + number / per_second))
                self._unanswered.add(answer)
                self.sent += 1
            past = due

    async def settle(self):
        """Waits for every reply, and then for every task."""
        await asyncio.gather(*self._unanswered, return_exceptions=True)
        while (await self._client.send(_ANY_UNSETTLED)).json()["tasks"]:  # noqa: ASYNC110
            await asyncio.sleep(0.5)

    def _note(self, due_at, answered):
        self._unanswered.remove(answered)
        if (reply := not answered.exception() and answered.result()) and reply.status == 202:
            self.accepted.append(reply.json(202)["id"])
        elif reply and reply.status == 429 and b"retry-after" in reply.headers:
            self.refusal_times.append(time.perf_counter() - due_at)
        else:
            self.others.append(reply)


async def figures(app, seconds=42):
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # the daemon's too
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "journal.db")
        with heeler_server(app, path) as server:
            async with connected(server.port, 100) as client:
                capacity, _ = await rate(partial(wait, client), _OUTCOMES[app], 100)
            async with connected(server.port, _CONNECTIONS) as client:
                gc.freeze()  # or the client's pauses would count as the daemon's
                load, memory, began = _Load(client), [_resident(server)], time.time()
                for _ in range(3):
                    await load.offer(_TIMES_CAPACITY * capacity, seconds / 3)
                    memory.append(_resident(server))
                elapsed = time.time() - began
                async with asyncio.timeout(300):
                    await load.settle()
        with closing(sqlite3.connect(path)) as journal:
            query = "SELECT id, ended_at FROM tasks WHERE status = 'completed'"
            ended_at = dict(journal.execute(query))
    if len(set(load.accepted)) < len(load.accepted):
        raise AssertionError("Two submissions were given the same id")
    finished = sum(began < at < began + elapsed for at in ended_at.values())
    return {
        "capacity, tasks/s": capacity,
        "offered, tasks/s": load.sent / elapsed,
        "offered, times capacity": load.sent / elapsed / capacity,
        "finished meanwhile, tasks/s": finished / elapsed,
        "offered": load.sent,
        "accepted": len(load.accepted),
        "shed with 429 and Retry-After": len(load.refusal_times),
        "any other reply": len(load.others),
        "lost": len(set(load.accepted) - ended_at.keys()),
        **_percentiles(load.refusal_times),
        "RSS with idle connections, MiB": memory[0],
        "RSS after the first third, MiB": memory[1],
        "RSS after the second, MiB": memory[2],
        "RSS after the last, MiB": memory[3],
        "RSS, last third over second": memory[3] / memory[2],
    }


def _resident(server):
    return psutil.Process(server.pid).memory_info().rss / 2**20


def _percentiles(times):
    if len(times) < 2:
        return {}
    cuts = statistics.quantiles(times, n=100, method="inclusive")
    return {f"p{n} of a 429, ms": cuts[n - 1] * 1000 for n in (50, 99)}
