"""`heeler serve`, `heeler worker`, and LangGraph behind the same HTTP server, as processes."""

import ctypes
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from benchmarks import peers
from benchmarks.http_client import TOKEN
from benchmarks.usual import Script

HEELER = str(Path(sys.executable).with_name("heeler"))

_PR_SET_PDEATHSIG = 1


class Server(NamedTuple):
    port: int
    pid: int


def heeler_server(app, store):
    """`app` is `module:attribute`, or a name in `apps`."""
    app = app if ":" in app else f"benchmarks.apps:{app}"
    return _serving(HEELER, "serve", app, "--port", "0", "--store", store)


def langgraph_server(store):
    return _serving(sys.executable, "-m", __name__, store)


@contextmanager
def heeler_worker(app, store, slots=100, or_status=0):
    argv = [HEELER, "worker", f"benchmarks.apps:{app}", "--slots", str(slots), "--store", store]
    with running(argv, "Working on ", or_status) as (process, _):
        yield process


@contextmanager
def _serving(*argv):
    with running(argv, r"Listening on http://127.0.0.1:(\d+)\s") as (process, found):
        yield Server(int(found[1]), process.pid)


@contextmanager
def running(argv, ready, or_status=0):
    """Yields the process and the match once its log matches `ready`. Checks how it exits."""
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(
            argv, stderr=log, env=os.environ | {"HEELER_TOKEN": TOKEN}, preexec_fn=die_with_parent
        ) as process,
    ):
        read_log = Path(log.name).read_text
        try:
            while not (found := re.search(ready, read_log())):
                if process.poll() is not None:
                    raise AssertionError(f"The server did not start: {read_log()}")
                time.sleep(0.02)
            yield process, found
        finally:
            process.terminate()
        if (status := process.wait()) not in (0, or_status):
            raise AssertionError(f"The server exited with {status}: {read_log()[-2000:]}")


def die_with_parent(by=signal.SIGKILL):
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, by)


async def _serve_langgraph(store):
    """With no token, validation, metrics or log."""
    import uvicorn
    from starlette.applications import Starlette
    from starlette.responses import JSONResponse
    from starlette.routing import Route

    async def submit(request):
        output, values = await run_task((await request.json())["input"])
        return JSONResponse({"output": output, "calls": [{"value": it} for it in values]})

    app = Starlette(routes=[Route("/v1/tasks", submit, methods=["POST"])])
    quiet = {"log_level": "warning", "access_log": False, "server_header": False}
    config = uvicorn.Config(
        app, http="httptools", lifespan="off", proxy_headers=False, timeout_keep_alive=75, **quiet
    )
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # uvicorn raises it again once it has stopped
    async with peers.load("LangGraph").runner(store, Script()) as run_task:
        listener = socket.create_server(("127.0.0.1", 0), backlog=2048)
        print(f"Listening on http://127.0.0.1:{listener.getsockname()[1]}", file=sys.stderr)
        await uvicorn.Server(config).serve([listener])


if __name__ == "__main__":
    import uvloop

    uvloop.run(_serve_langgraph(sys.argv[1]))
