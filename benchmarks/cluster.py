"""Heeler on PostgreSQL: tasks a second, and how long a worker's tasks are without an owner."""

import asyncio
import signal
import time
from contextlib import ExitStack, asynccontextmanager
from functools import partial

import psycopg

from benchmarks import apps
from benchmarks.harness import rate
from benchmarks.postgres import check_count, fresh_database
from benchmarks.servers import heeler_worker
from benchmarks.usual import EXPECTED
from heeler import Runtime

COMPLETED = "SELECT count(*) FROM heeler.tasks WHERE status = 'completed'"

_BUSIEST = """
SELECT owner, array_agg(id) FROM heeler.tasks WHERE owner IS NOT NULL
GROUP BY owner ORDER BY count(*) DESC LIMIT 1
"""
_HEARTBEAT = """
SELECT last_heartbeat, (convert_from(about, 'UTF8')::json ->> 'pid')::integer FROM heeler.owners
JOIN heeler.procrastinate_workers AS workers ON workers.id = worker WHERE owners.id = %s
"""
_NOT_TAKEN_OVER = """
SELECT count(*) FROM heeler.tasks
WHERE id = ANY(%s) AND ended_at IS NULL AND (owner IS NULL OR owner = %s)
"""


def outcome_of(result):
    return result.output, [call.value for call in result.calls]


async def run_task(runtime):
    return outcome_of(await runtime.run("bench", "go"))


@asynccontextmanager
async def submitter(url, app):
    async with Runtime([getattr(apps, app)], store=url, slots=0) as runtime:
        yield runtime


async def in_one_process(app, at_once):
    with fresh_database() as url:
        async with Runtime([getattr(apps, app)], store=url) as runtime:
            per_second, count = await rate(partial(run_task, runtime), EXPECTED, at_once)
        check_count(url, COMPLETED, count)
    return per_second


async def queued(app, at_once, workers=1, slots=100):
    with fresh_database() as url, ExitStack() as running:
        for _ in range(workers):
            running.enter_context(heeler_worker(app, url, slots))
        async with submitter(url, app) as runtime:
            per_second, count = await rate(partial(run_task, runtime), EXPECTED, at_once)
        check_count(url, COMPLETED, count)
    return per_second


async def takeover(signal_name):
    """Two workers share 100 tasks, and the busier one gets the signal just after a heartbeat."""
    number, app = signal.Signals[signal_name], "pondering"
    with (
        fresh_database() as url,
        heeler_worker(app, url, or_status=-signal.SIGKILL) as one,
        heeler_worker(app, url, or_status=-signal.SIGKILL) as other,
    ):
        async with submitter(url, app) as runtime:
            tasks = await asyncio.gather(*(runtime.submit("bench", "go") for _ in range(100)))
            await asyncio.gather(*(task.next_events(after=1) for task in tasks))
            held, seconds = await asyncio.to_thread(_signal_and_time, url, (one, other), number)
            for task in tasks:
                outcome = outcome_of(await task.result())
                owners = {it.owner async for it in task.events() if it.kind == "task_resumed"}
                if (outcome, len(owners)) != (EXPECTED, 2 if task.id in held else 1):
                    raise AssertionError(f"{task.id} had {len(owners)} owners, and gave {outcome}")
    return {"tasks handed on": len(held), "seconds until all are resumed": seconds}


def _signal_and_time(url, workers, number):
    with psycopg.connect(url, autocommit=True) as database:

        def row(query, *values):
            time.sleep(0.005)
            return database.execute(query, values).fetchone()

        owner, held = row(_BUSIEST)
        _, pid = earlier = row(_HEARTBEAT, owner)
        [worker] = (it for it in workers if it.pid == pid)
        while row(_HEARTBEAT, owner) == earlier:
            pass
        began = time.perf_counter()
        worker.send_signal(number)
        while row(_NOT_TAKEN_OVER, held, owner) != (0,):
            if time.perf_counter() - began > 60:
                raise AssertionError("The tasks were not taken over within a minute")
        seconds = time.perf_counter() - began
        worker.wait()  # or the signal that ends every worker would be its second, which forces
        return held, seconds
