import json
import socket
import subprocess
import sys
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from contextvars import ContextVar

import pytest

from heeler import Context, JournalError, SyncRuntime, UnknownTask, tool
from heeler.stores import is_postgres
from heeler.testing import Call
from tests.support.agents import echo, kinds, scripted
from tests.support.hosts import ENV, output_of
from tests.support.journals import sql
from tests.support.waiting import PATIENCE, forever, until_blocking


@tool(effect="read")
def double(n: int):
    return 2 * n


AGENT = scripted([lambda request: Call("double", {"n": echo(request)}), echo], [double])


def stored(shared):
    assert is_postgres(shared) or sql(shared, "PRAGMA integrity_check") == [("ok",)]
    return dict(sql(shared, "SELECT id, status FROM tasks"))


def test_it_does_what_the_async_runtime_does(shared):
    threads = set(threading.enumerate())
    waiter = scripted([lambda _: forever()]).replace(name="waiter")
    with SyncRuntime([AGENT, waiter], store=shared) as runtime:
        assert runtime.run(AGENT, "21").output == "42"
        assert runtime.call(double, {"n": 2}).value == 4
        task = runtime.submit(waiter, "go")
        events = task.events(after=1)
        assert next(events).kind == "model_started"
        assert task.cancel() == runtime.task(task.id).result()
        assert kinds(events) == ["model_failed", "task_ended"]
        with pytest.raises(UnknownTask):
            runtime.task("missing")
        with pytest.raises(TypeError, match="Did you mean 'history'"):
            runtime.run(AGENT, "1", histroy=[])
    assert (task.result().status, len(list(task.events()))) == ("cancelled", 4)
    with pytest.raises(RuntimeError, match="closed"):
        runtime.run(AGENT, "1")
    until_blocking(lambda: set(threading.enumerate()) <= threads)


def test_many_threads_share_one_runtime_and_each_keeps_its_context(shared):
    request_id = ContextVar("request_id")

    @tool(effect="read")
    async def whose():
        return request_id.get()

    def view(n):
        request_id.set(n)
        return runtime.run(AGENT, str(n)).output, runtime.call(whose).value

    runtime = SyncRuntime([AGENT], store=shared)  # starts on first use
    with closing(runtime), ThreadPoolExecutor(16) as threads:
        assert list(threads.map(view, range(200))) == [(str(2 * n), n) for n in range(200)]


def test_a_failed_start_is_raised_to_the_caller(tmp_path):
    (tmp_path / "notes").write_text("Not a database.\n" * 50)
    with closing(SyncRuntime(store=tmp_path / "notes")) as runtime, pytest.raises(JournalError):
        runtime.task("1")


def test_an_async_tool_that_calls_back_gets_an_error_and_no_deadlock():
    @tool(effect="read")
    async def nested(ctx: Context):
        return runtime.run(AGENT, "1")

    with SyncRuntime([AGENT], store=":memory:") as runtime:
        assert "would block the loop" in runtime.call(nested).error.message


def test_a_fork_gets_its_own_runtime_and_both_keep_their_records(shared, tmp_path):
    code = """
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)  # about forking with threads

        @tool(effect="read")
        def work(wait_for: str):
            until_blocking(lambda: os.path.exists(wait_for))
            return os.getpid()

        agent = scripted([lambda r: Call("work", {"wait_for": echo(r)}), echo], [work])
        runtime = SyncRuntime([agent], store=sys.argv[1])
        spanning = runtime.submit(agent, "release")
        if os.fork() == 0:
            runtime.run(agent, ".").raise_for_status()
            sys.exit()  # with every finalizer and exit hook
        assert os.wait()[1] == 0
        if os.fork() == 0:
            runtime.run(agent, ".").raise_for_status()
            open("release", "w").close()
            print(spanning.result().calls[0].attempts)
            until_blocking(lambda: os.path.exists("parent closed"))
            runtime.run(agent, ".").raise_for_status()
            os._exit(0)
        spanning.result()
        runtime.close()
        open("parent closed", "w").close()
        assert os.wait()[1] == 0
    """
    assert output_of(tmp_path, code, str(shared)) == "1\n"
    assert list(stored(shared).values()) == ["completed"] * 4


def test_tasks_drain_at_exit_without_a_close(shared, tmp_path):
    code = """
        async def model(_):
            await asyncio.sleep(0.2)
            return await asyncio.to_thread(str, "done")

        agent = scripted([lambda _: asyncio.to_thread(Call, "warm_up"), model])
        task = SyncRuntime([agent], store=sys.argv[1]).submit(agent, "go")
        next(event for event in task.events() if event.kind == "call_ended")
    """
    output_of(tmp_path, code, str(shared))
    assert list(stored(shared).values()) == ["completed"]


FLASK_APP = """
import os
from flask import Flask
from heeler import SyncRuntime
from tests.runtime.test_sync import AGENT

app = Flask(__name__)
runtime = SyncRuntime([AGENT], store=os.environ["STORE"])
runtime.run(AGENT, "0")  # so it is already running when the server forks

@app.get("/<n>")
def view(n):
    result = runtime.run(AGENT, n)
    return [result.task_id, result.output]
"""


def test_flask_under_a_forking_threaded_server(shared, tmp_path):
    (tmp_path / "web.py").write_text(FLASK_APP)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        options = f"--preload --workers 2 --threads 4 --bind fd://{listener.fileno()} web:app"
        argv = [sys.executable, "-m", "gunicorn", *options.split()]
        env = {**ENV, "HOME": str(tmp_path), "STORE": str(shared)}
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

        def get(n):
            url = f"http://127.0.0.1:{listener.getsockname()[1]}/{n}"
            with direct.open(url, timeout=PATIENCE) as response:
                return json.load(response)

        with subprocess.Popen(argv, cwd=tmp_path, env=env, pass_fds=[listener.fileno()]) as server:
            try:
                with ThreadPoolExecutor(8) as clients:
                    answers = list(clients.map(get, range(60)))
            finally:
                server.terminate()
    assert [output for _, output in answers] == [str(2 * n) for n in range(60)]
    statuses = stored(shared)
    assert {statuses[task_id] for task_id, _ in answers} == {"completed"}


def test_windows_gets_a_clear_refusal(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        with pytest.raises(RuntimeError, match="On Windows, use WSL"):
            SyncRuntime()
