"""DBOS: a workflow in which each model call and each tool call is a step. It uses SQLite.

Pydantic AI and OpenAI Agents get their durability from `tool_step` and `launched` too.
"""

from contextlib import asynccontextmanager

from dbos import DBOS, SetWorkflowID, SetWorkflowTimeout
from dbos import error as errors

from benchmarks.faults.job import TASK

GIVES_UP = (
    errors.DBOSStepTimeoutError,
    errors.DBOSMaxStepRetriesExceeded,
    errors.DBOSAwaitedWorkflowCancelledError,
)


@asynccontextmanager
async def runner(job):
    work = tool_step(job)

    @DBOS.step()
    async def model(results):
        return job.next_item(results)

    async def converse():
        results = []
        while item := await model(results):
            results.append(await work(item))

    async with launched(job, converse) as run:
        yield run


def tool_step(job):
    @DBOS.step(
        timeout_seconds=job.limit,
        retries_allowed=job.effect != "write" and job.tries > 1,
        max_attempts=job.tries,
        preemptible=True,
    )
    async def work(item: str) -> str:
        return await job.call_async(item, f"{DBOS.workflow_id}/{DBOS.step_id}")

    return work


@asynccontextmanager
async def launched(job, converse):
    @DBOS.workflow()
    async def task():
        await converse()
        return "answered"

    async def run():
        if job.resuming:  # launching has recovered it
            return await (await DBOS.retrieve_workflow_async(TASK)).get_result()
        with SetWorkflowID(TASK), SetWorkflowTimeout(job.deadline):
            return await task()

    url = f"sqlite:///{job.world.folder / 'dbos.db'}"
    quiet = {"enable_otlp": False, "log_level": "WARNING"}
    DBOS(config={"name": "faults", "system_database_url": url, **quiet})
    DBOS.launch()
    try:
        yield run
    finally:
        DBOS.destroy()
