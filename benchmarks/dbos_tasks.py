"""The usual task on DBOS and PostgreSQL, in one process and through its queue."""

import asyncio
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

from dbos import DBOS, DBOSClient

from benchmarks.harness import rate
from benchmarks.peers.dbos import THREADS, launch, task
from benchmarks.postgres import check_count, fresh_database
from benchmarks.servers import running
from benchmarks.usual import EXPECTED

_POLL = 0.05
_SUCCEEDED = "SELECT count(*) FROM dbos.workflow_status WHERE status = 'SUCCESS'"
_STEPS = "SELECT count(*) FROM dbos.operation_outputs"


async def in_one_process(at_once):
    def start_and_wait():
        return DBOS.start_workflow(task, "go").get_result()

    loop = asyncio.get_running_loop()
    with fresh_database() as url, ThreadPoolExecutor(at_once) as callers:
        launch(url)
        try:
            return await _rate(url, lambda: loop.run_in_executor(callers, start_and_wait), at_once)
        finally:
            DBOS.destroy()


async def queued(at_once):
    """One query looks for all results. A `get_result` for each would poll, and slow DBOS down."""
    waiting = {}
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(THREADS))

    async def run_task():
        handle = await client.enqueue_async({"workflow_name": "task", "queue_name": "tasks"}, "go")
        waiting[handle.workflow_id] = result = asyncio.Future()
        return await result

    async def look_for_results():
        ended = {"status": ["SUCCESS", "ERROR"], "load_input": False}
        while True:
            await asyncio.sleep(_POLL)
            if waiting:  # with no ids, it would list every workflow
                for it in await client.list_workflows_async(workflow_ids=[*waiting], **ended):
                    waiting.pop(it.workflow_id).set_result(it.error or it.output)

    worker = [sys.executable, "-m", __name__]
    with fresh_database() as url, running([*worker, url], "Working", or_status=-signal.SIGTERM):
        client = DBOSClient(system_database_url=url)
        async with asyncio.TaskGroup() as group:
            looking = group.create_task(look_for_results())
            per_second = await _rate(url, run_task, at_once)
            looking.cancel()
        client.destroy()
    return per_second


async def _rate(url, run_task, at_once):
    per_second, count = await rate(run_task, EXPECTED, at_once)
    check_count(url, _SUCCEEDED, count)
    check_count(url, _STEPS, 7 * count)
    return per_second


if __name__ == "__main__":
    launch(sys.argv[1])
    DBOS.register_queue("tasks", polling_interval_sec=_POLL)
    print("Working", file=sys.stderr)
    signal.pause()
