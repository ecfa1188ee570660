"""An OpenAI Agents agent, with tracing off.

Durable, it has a `SQLiteSession`. That stores less than the other sides: only the history, from
which no unfinished task is taken up again. Each caller keeps its session object and gives it a new
id for each task, since a new object would open the file again.
"""

import itertools
from contextlib import asynccontextmanager

from agents import Agent, ModelResponse, RunConfig, Runner, SQLiteSession, Usage, function_tool
from agents.models.interface import Model
from agents.testing import assistant_message, function_call

from benchmarks.usual import check_synchronous

STORED = """
SELECT count(DISTINCT session_id) FROM agent_messages WHERE message_data LIKE '%"done"%'
"""


class _Session(SQLiteSession):
    @staticmethod
    def _configure_connection(conn):
        SQLiteSession._configure_connection(conn)
        check_synchronous(conn)


@asynccontextmanager
async def runner(path, script):
    class Scripted(Model):
        stream_response = None  # nothing is streamed

        async def get_response(self, system_instructions, input, *_more, **_options):  # noqa: A002
            n = await script.reply(sum(it.get("type") == "function_call_output" for it in input))
            if n:
                item = function_call("noop", {"n": n}, call_id=f"call_{n}")
            else:
                item = assistant_message("done")
            return ModelResponse([item], Usage(), None)

    async def run_task(session=None):
        result = await Runner.run(agent, "go", run_config=config, session=session)
        values = [it.output for it in result.new_items if it.type == "tool_call_output_item"]
        return result.final_output, values

    async def run_in_session():
        session = idle.pop() if idle else _Session("", path)
        session.session_id = str(next(ids))
        try:
            return await run_task(session)
        finally:
            idle.append(session)

    agent = Agent("bench", model=Scripted(), tools=[function_tool(script.noop)])
    config, idle, ids = RunConfig(tracing_disabled=True), [], itertools.count()
    yield run_in_session if path else run_task
    for session in idle:
        session.close()
