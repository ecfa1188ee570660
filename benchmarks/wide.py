"""Milliseconds for one durable task of a `Shape`, through each interface, one task at a time.

The figure is the median of at least three tasks and a second, after one task that warms up. Each
task's answer and whole results are checked, outside the time. All is on its default but
`max_steps`. The daemon has its token, metrics and log, and its client's decoding is counted. The
command is `heeler run --json`, timed whole: with Python's start, and that of any worker or server.
That start hides a small growth, which the other interfaces show.
"""

import asyncio
import json
import os
import statistics
import subprocess
import tempfile
import time
from contextlib import contextmanager, redirect_stderr
from pathlib import Path

import msgspec

from benchmarks import filled, process_work, wide_app
from benchmarks.http_client import connected, submission
from benchmarks.servers import HEELER, heeler_server
from benchmarks.shapes import Shape
from benchmarks.usual import check
from heeler import Runtime, SyncRuntime

_APP = "benchmarks.wide_app:agent"


def milliseconds(interface, *shape):
    shape = Shape(*shape)
    os.environ[wide_app.VARIABLE] = json.dumps(shape)
    expected = "done", [process_work.page(n, shape.size) for n in range(shape.steps)]
    times = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "journal.db")
        if shape.full:
            filled.copy(100_000, path)
            check(filled.events_in(path) >= 1_000_000, True)
        with _THROUGH[interface](shape, path) as timed_task:
            while len(times) < 4 or sum(times[1:]) < 1:
                seconds, task = timed_task()
                values = [call["value"] for call in task["calls"]]
                if shape.kind == "command":
                    values = [value["stdout"] for value in values]
                check((task["output"], values), expected)
                times.append(seconds)
    return 1000 * statistics.median(times[1:])


def _timed(run_task):
    began = time.perf_counter()
    task = run_task()
    return time.perf_counter() - began, msgspec.to_builtins(task)


@contextmanager
def _on_a_loop(manager, run_task):
    """Enters an async context manager, and times `run_task(its value)` from inside the loop."""

    async def timed_task():
        began = time.perf_counter()
        task = await run_task(entered)
        return time.perf_counter() - began, msgspec.to_builtins(task)

    loop = asyncio.new_event_loop()
    entered = loop.run_until_complete(manager.__aenter__())
    try:
        yield lambda: loop.run_until_complete(timed_task())
    finally:
        loop.run_until_complete(manager.__aexit__(None, None, None))
        loop.close()


@contextmanager
def _async(shape, path):
    with open(path.with_name("log"), "w") as log:
        observers = _daemon_observers(log) if shape.observed else []
        runtime = Runtime([wide_app.agent_of(shape)], store=path, observers=observers)
        with _on_a_loop(runtime, lambda _: runtime.run("bench", "go")) as timed_task:
            yield timed_task
        check(log.tell() > 0, shape.observed)


def _daemon_observers(log):
    from heeler import telemetry

    with redirect_stderr(log):
        telemetry.log_to_stderr()
    return [telemetry.Metrics(), telemetry.EventLog()]


@contextmanager
def _sync(shape, path):
    with SyncRuntime([wide_app.agent_of(shape)], store=path) as runtime:
        yield lambda: _timed(lambda: runtime.run("bench", "go"))


@contextmanager
def _http(_shape, path):
    async def run_task(client):
        return (await client.send(submission(wait=True))).json()

    with heeler_server(_APP, path) as server, _on_a_loop(connected(server.port, 1), run_task) as it:
        yield it


@contextmanager
def _command_line(_shape, path):
    argv = [HEELER, "run", _APP, "go", "--json", "--store", path]
    yield lambda: _timed(lambda: msgspec.json.decode(subprocess.check_output(argv)))


_THROUGH = {"async": _async, "sync": _sync, "HTTP": _http, "command line": _command_line}
