"""The one way in which a task ends: stop its work, clear up, write the final state."""

import msgspec

from heeler.actors.job import Ending, Job
from heeler.actors.model import Usage
from heeler.actors.records import Residue, Stop
from heeler.actors.tool_calls import ToolCalls
from heeler.supervisors.scope import Scope


async def end_task(
    job: Job, ending: Ending, tools: ToolCalls, usage: Usage, scope: Scope | None = None
) -> None:
    """`scope` holds the tasks that make the model and tool calls, if they still run."""
    stop = job.stop_now(ending)
    residue: list[Residue] = []
    try:
        if job.premises is not None:
            job.premises.warn_services()
        if scope is not None and not scope.empty:
            leftovers = await scope.close(job.budget.grace)
            residue += [Residue(left.kind, left.description) for left in leftovers]
        if tools.busy:
            await tools.abort(ending.failure)
        if job.premises is not None:
            residue += await job.premises.clear()
    finally:  # even if we are killed here, there is a final state
        calls = tools.close(ending.failure)
        status = ending.status
        residue += tools.residue(completed=status == "completed")
        if status == "completed" and tools.has_unknown_effect:
            status, stop = "needs_review", _for_review(stop)
        job.end(status, ending.output, stop, calls, residue, usage)


def _for_review(stop: Stop) -> Stop:
    message = "Whether one of the task's actions took effect is unknown."
    return msgspec.structs.replace(stop, layer="ledger", reason="unknown_effect", message=message)
