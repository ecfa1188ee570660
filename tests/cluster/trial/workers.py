"""Runs `heeler worker` and `heeler serve` as processes, so that they can be signalled."""

import asyncio
import re
import signal
import sys
from contextlib import asynccontextmanager, contextmanager, suppress

import psutil

from tests.support.daemon import TOKEN, Client
from tests.support.hosts import ENV
from tests.support.waiting import until


class Daemon:
    client: Client

    def __init__(self, process, log):
        self.process, self.log = process, log

    def family(self):
        return [it.pid for it in psutil.Process(self.process.pid).children(recursive=True)]

    @contextmanager
    def frozen(self, *, with_keeper=False):
        host = psutil.Process(self.process.pid)
        keepers = [it for it in host.children() if "keeper_main" in " ".join(it.cmdline())]
        assert keepers or not with_keeper
        stopped = [host, *keepers] if with_keeper else [host]
        try:
            for process in stopped:
                process.suspend()
            yield
        finally:
            for process in reversed(stopped):
                with suppress(psutil.NoSuchProcess):
                    process.resume()

    async def terminate(self, patience=60):
        """Returns its exit status."""
        self.process.send_signal(signal.SIGTERM)
        return await asyncio.wait_for(self.process.wait(), patience)

    def _url(self):
        assert self.process.returncode is None, self.log.read_text()
        found = re.search(r"Listening on (http://[\d.:]+)", self.log.read_text())
        return found and found[1]


@asynccontextmanager
async def daemon(folder, app, store, *, verb="worker", slots, **env):
    """`app` is a module of this package. `env` is for it to read."""
    folder.mkdir(exist_ok=True)
    argv = [sys.executable, "-m", "heeler", verb, f"{__package__}.{app}:runtime", "--port", "0"]
    argv += ["--store", store, "--slots", str(slots)]
    env = ENV | {"HEELER_TOKEN": TOKEN} | {name: str(value) for name, value in env.items()}
    with (log := folder / "log").open("w") as file:
        process = await asyncio.create_subprocess_exec(*argv, cwd=folder, env=env, stderr=file)
    try:
        started = Daemon(process, log)
        async with Client(await until(started._url)) as started.client:
            yield started
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()
