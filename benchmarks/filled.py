"""Journals of many finished tasks. They are slow to make, so the probes of a run share them."""

import asyncio
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from benchmarks import apps
from heeler import Limits, Runtime

FEW = 10
"""So many tasks failed, and as many wait for approval. They are the oldest, so that a search from
the newest would pass all others."""


def journal_of(count):
    """The path of one with `count` completed tasks of three `keyed` calls. Add no task to it."""
    path = Path(os.environ["BENCHMARK_SCRATCH"], f"finished-{count}.db")
    if not path.exists():
        asyncio.run(_fill(path.with_suffix(".new"), count))
        path.with_suffix(".new").rename(path)
        os.sync()
    return path


def copy(count, to):
    shutil.copy(journal_of(count), to)
    os.sync()


def rows_of(path, query):
    with closing(sqlite3.connect(path)) as journal:
        return journal.execute(query).fetchall()


def events_in(path):
    return rows_of(path, "SELECT sum(last_seq - first_seq + 1) FROM events")[0][0]


async def _fill(path, count):
    async with Runtime([apps.keyed, apps.asking], store=path) as runtime:
        for _ in range(FEW):
            await runtime.run(apps.keyed, "go", limits=Limits(max_steps=1))
        for _ in range(FEW):
            task = await runtime.submit(apps.asking, "go")
            await anext(it async for it in task.events() if it.kind == "approval_asked")
        for _ in range(count // 500):
            await asyncio.gather(*(runtime.run(apps.keyed, "go") for _ in range(500)))
