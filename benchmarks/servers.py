"""`heeler serve`, and LangGraph behind the same HTTP server, each in a process of its own."""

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

from benchmarks.http_client import TOKEN
from benchmarks.tasks import langgraph_runner

HEELER = str(Path(sys.executable).with_name("heeler"))

_PR_SET_PDEATHSIG = 1


class Server(NamedTuple):
    port: int
    pid: int


def heeler_server(app, store):
    return _running(HEELER, "serve", f"benchmarks.apps:{app}", "--port", "0", "--store", store)


def langgraph_server(store):
    return _running(sys.executable, "-m", __name__, store)


@contextmanager
def _running(*argv):
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(
            argv, stderr=log, env=os.environ | {"HEELER_TOKEN": TOKEN}, preexec_fn=_die_with_parent
        ) as process,
    ):
        read_log = Path(log.name).read_text
        try:
            while not (found := re.search(r"Listening on http://127.0.0.1:(\d+)\s", read_log())):
                if process.poll() is not None:
                    raise AssertionError(f"The server did not start: {read_log()}")
                time.sleep(0.02)
            yield Server(int(found[1]), process.pid)
        finally:
            process.terminate()
        if status := process.wait():
            raise AssertionError(f"The server exited with {status}: {read_log()[-2000:]}")


def _die_with_parent():
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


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
    async with langgraph_runner(store) as run_task:
        listener = socket.create_server(("127.0.0.1", 0), backlog=2048)
        print(f"Listening on http://127.0.0.1:{listener.getsockname()[1]}", file=sys.stderr)
        await uvicorn.Server(config).serve([listener])


if __name__ == "__main__":
    import uvloop

    uvloop.run(_serve_langgraph(sys.argv[1]))
