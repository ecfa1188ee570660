"""A DBOS workflow over plain dicts, in which each model call and each tool call is a step.

It always stores. The usual task runs in threads, and few of them, which measured cheaper than its
async form or larger pools: on SQLite, which has one writer, a single one. Tasks that wait take the
async form, since each would hold a thread.
"""

import asyncio
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing, contextmanager

from dbos import DBOS
from sqlalchemy import Engine, event

from benchmarks.usual import Script, check_synchronous

STORED = "SELECT count(*) FROM workflow_status WHERE status = 'SUCCESS'"
THREADS = 4


def _reply(n):
    return {"role": "assistant", **({"call": {"n": n}} if n else {"content": "done"})}


def _results(messages):
    return [message["content"] for message in messages if message["role"] == "tool"]


@DBOS.step()
def model(messages):
    turn = 1 + len(_results(messages))
    return _reply(turn if turn <= 3 else None)


@DBOS.step()
def noop(n):
    return n


@DBOS.workflow(name="task")
def task(prompt):
    messages = [{"role": "user", "content": prompt}]
    while "call" in (reply := model(messages)):
        messages += [reply, {"role": "tool", "content": noop(**reply["call"])}]
    return reply["content"], _results(messages)


def _async_task(script):
    tool = DBOS.step()(script.noop)

    @DBOS.step()
    async def ask(messages):
        return _reply(await script.reply(len(_results(messages))))

    @DBOS.workflow()
    async def async_task():
        messages = [{"role": "user", "content": "go"}]
        while "call" in (reply := await ask(messages)):
            messages += [reply, {"role": "tool", "content": await tool(**reply["call"])}]
        return reply["content"], _results(messages)

    return async_task


@asynccontextmanager
async def runner(path, script):
    def in_a_thread():
        return asyncio.get_running_loop().run_in_executor(threads, task, "go")

    run_task = in_a_thread if script == Script() else _async_task(script)
    with on_sqlite(path), ThreadPoolExecutor(1) as threads:
        yield run_task


@asynccontextmanager
async def submitter(path, script):
    workflow = _async_task(script)
    with on_sqlite(path):
        yield lambda: DBOS.start_workflow_async(workflow), lambda handle: handle.get_result()


@contextmanager
def on_sqlite(path):
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA journal_mode = WAL")  # its own choice is slower
    event.listen(Engine, "engine_connect", _check_once, once=True)
    launch(f"sqlite:///{path}")
    try:
        yield
    finally:
        DBOS.destroy()


def _check_once(connection):
    check_synchronous(connection.connection.driver_connection)


def launch(url):
    config = {
        "name": "bench",
        "system_database_url": url,
        "max_executor_threads": THREADS,
        "sys_db_pool_size": 2 * THREADS,
        "db_engine_kwargs": {"pool_pre_ping": False},
        "enable_otlp": False,
        "log_level": "WARNING",
    }
    DBOS(config=config)
    DBOS.launch()
