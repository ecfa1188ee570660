"""What a queued task with three `keyed` calls, and an idle worker, cost the database."""

import asyncio
import os
import time

from benchmarks.cluster import COMPLETED, run_task, submitter
from benchmarks.postgres import ask, check_count, fresh_database, server_cpu_seconds
from benchmarks.servers import heeler_worker
from benchmarks.usual import EXPECTED, check

# Only a transaction that writes or locks a row is given an id.
_COUNTS = """
SELECT coalesce(sum(calls) FILTER (WHERE toplevel), 0)::float8,
    pg_snapshot_xmax(pg_current_snapshot())::text::float8,
    coalesce(sum(calls) FILTER (WHERE NOT toplevel), 0)::float8,
    (pg_current_wal_insert_lsn() - '0/0')::float8
FROM pg_stat_statements
"""
_COUNTED = "client statements", "commits that write", "statements within functions", "WAL bytes"
_SIZE = """
SELECT sum(pg_total_relation_size(oid))::float8 FROM pg_class
WHERE relnamespace = 'heeler'::regnamespace AND relkind = 'r'
"""


async def per_task(at_once, count):
    async def run_in_turn(count):
        for _ in range(count):
            check(await run_task(runtime), EXPECTED)

    async def run(count):
        await asyncio.gather(*(run_in_turn(count // at_once) for _ in range(at_once)))

    warm_up = count // 10
    with fresh_database(counted=True) as url, heeler_worker("keyed", url):
        async with submitter(url, "keyed") as runtime:
            await run(warm_up)
            size, before = _stored_bytes(url), _counts()
            await run(count)
            used = _since(before) | {"stored bytes": _stored_bytes(url) - size}
        check_count(url, COMPLETED, warm_up + count)
    return {name: amount / count for name, amount in used.items()}


def idle_worker(seconds=4):
    """By default, for as long as two heartbeats take."""
    with fresh_database(counted=True) as url, heeler_worker("keyed", url):
        time.sleep(0.5)  # its connections open at their first use
        before, began = _counts(), time.perf_counter()
        time.sleep(seconds)
        used, elapsed = _since(before), time.perf_counter() - began
    return {name: used[name] / elapsed for name in _COUNTED}


def _counts():
    """They are read in another database, where the reading is not counted."""
    counts = ask(f"{os.environ['BENCHMARK_POSTGRES']}/postgres", _COUNTS)
    cpu = {"database's CPU time, ms": server_cpu_seconds() * 1000}
    return dict(zip(_COUNTED, counts, strict=True)) | cpu


def _since(before):
    return {name: amount - before[name] for name, amount in _counts().items()}


def _stored_bytes(url):
    ask(url, "VACUUM")
    return ask(url, _SIZE)[0]
