"""The size of the journal, and the time, for one long durable task with large results."""

import random
import sqlite3
import tempfile
import time
from contextlib import closing
from pathlib import Path

from heeler import Agent, Limits, Runtime, tool
from heeler.testing import Call, ScriptedModel

_SIZE = 50_000


def _size_of(path):
    """By its pages, since a write-ahead log that is still there holds copies of some."""
    query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
    with closing(sqlite3.connect(path)) as journal:
        return journal.execute(query).fetchone()[0]


async def long_task(steps):
    pages = [random.Random(n).randbytes(_SIZE // 2).hex() for n in range(steps)]  # no two alike

    @tool(effect="read", max_output=_SIZE)
    async def page(n: int) -> str:
        return pages[n]

    def answer(request):
        return str([it.content for it in request.messages if it.role == "tool"] == pages)

    model = ScriptedModel([*(Call("page", {"n": n}) for n in range(steps)), answer])
    agent = Agent("bench", model=model, tools=[page], limits=Limits(max_steps=steps + 2))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "journal.db")
        async with Runtime([agent], store=path) as runtime:
            began = time.perf_counter()
            result = await runtime.run(agent, "go")
            elapsed = time.perf_counter() - began
        size = _size_of(path)
        async with Runtime([agent], store=path) as runtime:
            stored = await (await runtime.task(result.task_id)).result()
    if (stored.status, stored.output) != ("completed", "True"):
        raise AssertionError(f"The model did not see every result whole: {stored.stop}")
    if [call.value for call in stored.calls] != pages:
        raise AssertionError("The journal does not hold every result whole")
    return {"KB": size / 1000, "ms": elapsed * 1000}
