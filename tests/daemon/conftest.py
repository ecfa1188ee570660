import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

from tests.support.hosts import ENV
from tests.support.waiting import PATIENCE, pids_in, until_blocking

HEELER = str(Path(sys.executable).with_name("heeler"))
CONFIG = """
drain = "20s"

[agents.test]
python = "app:agent"

[limits.tools.work]
timeout = "19s"
"""
APP = """
import asyncio, os, subprocess, time
from heeler import Agent, tool
from heeler.testing import Call, ScriptedModel

@tool(effect="read", retries=0)
def work() -> str:
    with open("pids", "a") as pids:
        print(os.getpid(), file=pids)
    for _ in range(1500):
        time.sleep(0 if os.path.exists("release") else 0.01)
    return "worked"

@tool(effect="read")
def environment() -> str:
    return " ".join(os.environ)

@tool(effect="write", approval=True)
async def pay() -> str:
    return "paid"

@tool(effect="write")
async def lose() -> str:
    raise ConnectionResetError

@tool(effect="read")
async def block() -> None:
    open("blocked", "w").close()
    time.sleep(15)

@tool(effect="read")
async def orphan() -> int:
    shell = await asyncio.create_subprocess_exec("sh", "-c", "(sleep 0.05 &); exit 7")
    return await shell.wait()

def model(request):
    last = request.messages[-1]
    return Call(last.content) if last.role == "user" else last.content

tools = [work, environment, pay, lose, block, orphan]
agent = Agent("test", model=ScriptedModel(model), tools=tools)
"""


class Shop:
    """A folder with an app, in which the real command is run."""

    def __init__(self, folder):
        self.folder = folder
        self.env = {name: it for name, it in ENV.items() if not name.startswith("HEELER_")}
        (folder / "app.py").write_text(APP)
        (folder / "heeler.toml").write_text(CONFIG)

    def start(self, *args, wrapper=(), **options):
        argv = [*wrapper, HEELER, *args]
        return subprocess.Popen(argv, cwd=self.folder, env=self.env, text=True, **options)

    def cli(self, *args):
        options = {"cwd": self.folder, "env": self.env, "timeout": 3 * PATIENCE}
        return subprocess.run([HEELER, *args], capture_output=True, text=True, **options)

    @contextmanager
    def serving(self, *args, port=0, wrapper=()):
        log = self.folder / f"{os.urandom(4).hex()}.log"
        args = "serve", *(args or ["heeler.toml"]), "--port", str(port)
        with log.open("w") as file, self.start(*args, wrapper=wrapper, stderr=file) as process:
            try:
                yield Daemon(self, process, log)
            finally:
                process.kill()

    def until_at_work(self, count=1):
        until_blocking(lambda: len(pids_in(self.folder / "pids")) >= count)
        return pids_in(self.folder / "pids")

    def release(self):
        (self.folder / "release").touch()


class Daemon:
    def __init__(self, shop, process, log):
        self.process, self.log = process, log.read_text
        self.url = self.logs(r"Listening on (http://[\d.:]+)")[1]
        self.token = shop.env.get("HEELER_TOKEN") or (shop.folder / ".heeler/token").read_text()

    def logs(self, pattern):
        def look():
            ended = self.process.poll() is not None
            found = re.search(pattern, self.log())
            assert found or not ended, self.log()
            return found

        return until_blocking(look, 3 * PATIENCE)

    def request(self, method, path, **options):
        headers = {"authorization": f"Bearer {self.token.strip()}"}
        options |= {"headers": headers, "timeout": PATIENCE, "trust_env": False}
        return httpx.request(method, self.url + path, **options)

    def submit(self, prompt, **fields):
        return self.request("POST", "/v1/tasks", json={"agent": "test", "input": prompt, **fields})

    def ended(self, task_id):
        self.request("GET", f"/v1/tasks/{task_id}/events")
        return self.request("GET", f"/v1/tasks/{task_id}").json()

    def exit_status(self):
        return self.process.wait(PATIENCE)


@pytest.fixture
def shop(tmp_path):
    return Shop(tmp_path)
