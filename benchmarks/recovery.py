"""The time from starting a runtime until it has finished the tasks that a killed host left."""

import asyncio
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import apps, filled
from heeler import Runtime, tool

_UNFINISHED = "SELECT task_id FROM unsettled WHERE agent = 'bench'"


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

    agent = apps.keyed.replace(tools=[noop])
    async with Runtime([agent], store=path) as runtime:
        await asyncio.gather(*(runtime.run(agent, "go") for _ in range(count)))


async def _recover(path, left):
    began = time.perf_counter()
    async with Runtime([apps.keyed], store=path) as runtime:
        tasks = [await runtime.task(task_id) for (task_id,) in left]
        results = [await task.result() for task in tasks]
        return time.perf_counter() - began, results


def milliseconds(unfinished, finished):
    with tempfile.TemporaryDirectory() as folder:
        filled.copy(finished, path := Path(folder, "journal.db"))
        subprocess.run([sys.executable, "-m", __name__, path, str(unfinished)])
        os.sync()
        elapsed, results = asyncio.run(_recover(path, filled.rows_of(path, _UNFINISHED)))
    tries = [[call.attempts for call in result.calls] for result in results]
    if tries != [[1, 2, 1]] * unfinished or {it.status for it in results} != {"completed"}:
        raise AssertionError("The tasks did not go on from where they were")
    return elapsed * 1000


if __name__ == "__main__":
    asyncio.run(_die_in_the_second_call(sys.argv[1], int(sys.argv[2])))
