"""The time from starting a runtime until it has finished the tasks that a killed host left."""

import asyncio
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from benchmarks.tasks import heeler_agent
from heeler import Runtime, tool

AGENT = heeler_agent("keyed")


async def fill(path, count):
    async with Runtime([AGENT], store=path) as runtime:
        for _ in range(count // 500):
            await asyncio.gather(*(runtime.run(AGENT, "go") for _ in range(500)))


async def _die_in_the_second_call(path, count):
    waiting = 0

    @tool(effect="keyed", timeout=300)
    async def noop(n: int) -> int:
        nonlocal waiting
        if n == 2:
            if (waiting := waiting + 1) == count:
                os.kill(os.getpid(), signal.SIGKILL)
            await asyncio.Event().wait()
        return n

    agent = AGENT.replace(tools=[noop])
    async with Runtime([agent], store=path) as runtime:
        await asyncio.gather(*(runtime.run(agent, "go") for _ in range(count)))


async def milliseconds(unfinished, finished):
    # The finished tasks take long to make, so the rounds share them.
    template = Path(os.environ["BENCHMARK_SCRATCH"], f"finished-{finished}.db")
    if not template.exists():
        await fill(template, finished)
    with tempfile.TemporaryDirectory() as folder:
        path = shutil.copy(template, folder)
        subprocess.run([sys.executable, "-m", __name__, path, str(unfinished)])
        with closing(sqlite3.connect(path)) as journal:
            left = journal.execute("SELECT task_id FROM unsettled").fetchall()
        os.sync()
        began = time.perf_counter()
        async with Runtime([AGENT], store=path) as runtime:
            tasks = [await runtime.task(task_id) for (task_id,) in left]
            results = [await task.result() for task in tasks]
            elapsed = time.perf_counter() - began
    tries = [[call.attempts for call in result.calls] for result in results]
    if tries != [[1, 2, 1]] * unfinished or {it.status for it in results} != {"completed"}:
        raise AssertionError("The tasks did not go on from where they were")
    return elapsed * 1000


if __name__ == "__main__":
    asyncio.run(_die_in_the_second_call(sys.argv[1], int(sys.argv[2])))
