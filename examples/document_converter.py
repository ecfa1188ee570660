"""Threads convert documents, with no model and no `async`. One hangs, and only that one is lost."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import psutil

from heeler import Context, Pool, SyncRuntime, tool

DOCUMENTS = ["invoice.pdf", "corrupt.pdf", "letter.pdf", "manual.pdf", "report.pdf"]


class Converter:
    """A stand-in for a library that is slow to load, and that some files send into a spin."""

    def to_text(self, path: str) -> str:
        if path == "corrupt.pdf":
            time.sleep(10)
        return f"the text of {path}"


converters = Pool(setup=Converter, size=2)  # each worker loads one, and keeps it


@tool(effect="read", pool=converters, timeout=2, retries=0)
def convert(ctx: Context, path: str) -> str:
    """Turn a document into text."""
    print(os.getpid(), flush=True)  # the record keeps what a worker prints, even if it is killed
    return ctx.deps.to_text(path)


with SyncRuntime(store=":memory:") as runtime, ThreadPoolExecutor() as threads:
    for call in threads.map(lambda path: runtime.call(convert, {"path": path}), DOCUMENTS):
        worker = int(call.printed)
        fate = "alive" if psutil.pid_exists(worker) else "gone"
        print(f"{call.args['path']}: {call.status}, {call.value!r}; worker {worker} is {fate}")
