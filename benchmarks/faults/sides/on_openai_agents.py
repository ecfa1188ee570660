"""OpenAI Agents. It runs on DBOS's integration where a task has to resume or to reuse a key."""

import asyncio
from contextlib import asynccontextmanager
from functools import partial

from agents import Agent, MaxTurnsExceeded, Runner, ToolTimeoutError, function_tool
from agents.sandbox.sandboxes.unix_local import UnixLocalSandboxClient
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call

from benchmarks.faults.job import ANSWER, TASK, TOOL

GIVES_UP = (MaxTurnsExceeded, ToolTimeoutError, TimeoutError)


def runner(job):
    return _on_dbos(job) if job.durable or job.effect == "keyed" else _by_itself(job)


@asynccontextmanager
async def _by_itself(job):
    def run_command(argv):
        return sandbox.exec(*argv, timeout=job.limit, shell=False)

    @function_tool(
        name_override=TOOL,
        timeout=job.limit,
        timeout_behavior="raise_exception" if job.effect == "write" else "error_as_result",
    )
    async def work(item: str) -> str:
        return await job.call_async(item, None, run_command)

    agent = Agent("faults", model=_model(job), tools=[work])

    async def run():
        async with asyncio.timeout(job.deadline):
            await Runner.run(agent, TASK, max_turns=job.tries)
        return "answered"

    client = UnixLocalSandboxClient()
    sandbox = await client.create()
    try:
        async with sandbox:
            yield run
    finally:
        await client.delete(sandbox)


def _on_dbos(job):
    from dbos_openai_agents import DBOSRunner

    from benchmarks.faults.sides.on_dbos import launched, tool_step

    work = function_tool(tool_step(job), name_override=TOOL, failure_error_function=None)
    agent = Agent("faults", model=_model(job), tools=[work])
    return launched(job, partial(DBOSRunner.run, agent, TASK))


def _model(job):
    def respond(request):
        results = [it["output"] for it in request.input if it.get("type") == "function_call_output"]
        if item := job.next_item(results):
            return [function_call(TOOL, {"item": item}, call_id=f"call_{len(results)}")]
        return [assistant_message(ANSWER)]

    return ScriptedModel([ModelStep.respond(respond)] * (len(job.items) + job.insists))
