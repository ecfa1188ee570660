"""The tool that `heeler demo` runs."""

import os
import signal
import time
from pathlib import Path

from heeler.actors.function_tool import tool

# Should anything go wrong, the demo still leaves nothing behind for long.
_HANG = 10


@tool(effect="read", timeout=1, retries=1)
def convert(path: str) -> str:
    """Turn a document into text."""
    document = Path(path)
    workers = document.with_suffix(".workers")
    first_try = not workers.exists()
    with workers.open("a") as log:
        print(os.getpid(), file=log)
    if first_try:
        _start_daemon(document.with_suffix(".daemon"))
        time.sleep(_HANG)
    return document.read_text()


def _start_daemon(pid_file: Path) -> None:
    if os.fork() == 0:
        os.setsid()
        if os.fork() == 0:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            pid_file.write_text(str(os.getpid()))
            time.sleep(_HANG)
        os._exit(0)
