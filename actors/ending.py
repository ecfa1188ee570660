"""The one way in which a task's work stops, and what follows: another attempt, another owner,
the settling of its effects, or its final state."""

from collections.abc import Callable, Coroutine
from functools import partial

from heeler.actors.budget import NO_CALL, milliseconds
from heeler.actors.events import TaskStopping
from heeler.actors.final_state import finish, suspend
from heeler.actors.job import Job
from heeler.actors.records import Stop
from heeler.actors.settler import Settler, stop_work
from heeler.actors.stops import SHUTDOWN, Ending
from heeler.actors.streaming import discard_text
from heeler.actors.tool_calls import ToolCalls
from heeler.actors.unsettled import has_effects_to_settle
from heeler.supervisors.actor import Actor
from heeler.supervisors.scope import Scope
from heeler.supervisors.timing import wake


async def end_task(
    job: Job,
    ending: Ending,
    tools: ToolCalls,
    scope: Scope | None = None,
    try_again: Callable[[Ending], bool] | None = None,
    since: float | None = None,
) -> None:
    """`scope` holds the work, which was told to stop at the time `since`, if not just now."""
    spent = 0.0 if since is None else job.clock() - since
    stop = _stop(job, ending, spent)
    job.on_interrupt = None
    if ending.status is None:
        job.stopping = job.stopping or ending
    elif ending.status != "completed" and not ending.retry_from:
        job.keeps_effects = not _undoes(job, ending)
    if job.state.streaming:
        discard_text(job)
    try:
        await stop_work(job, ending, tools.retrier.dispatcher, scope, job.budget.grace - spent)
    finally:  # even if we are killed here, the task is not left without a state
        asked = job.stopping
        if asked and asked.status is not None and (ending.status is None or ending.retry_from):
            ending, stop = asked, _stop(job, asked, 0.0)
        elif ending.status is None and not job.facilities.can_suspend:
            ending = SHUTDOWN
        # Only a suspension leaves calls open.
        job.stopping = asked if ending.status is None else None
        tools.close(ending)
        job.stopping = job.leaving
        if ending.status is None:
            suspend(job, ending)
        elif not (ending.retry_from and try_again and try_again(ending)):
            _settle(job, TaskStopping(ending.status, ending.output, stop, _undoes(job, ending)))
            wake(job.quiet)


def _stop(job: Job, ending: Ending, ago: float) -> Stop:
    elapsed = milliseconds(job.clock() - ago - job.budget.submitted)
    return Stop(ending.layer, ending.reason, ending.message, job.now() - ago, elapsed)


def _undoes(job: Job, ending: Ending) -> bool:
    return ending.status in job.state.submitted.undo_on if ending.undo is None else ending.undo


class Closer(Actor):
    """Ends a task that has been adopted only to be ended."""

    def __init__(self, job: Job, ending: Ending) -> None:
        self._end: partial[Coroutine[None, None, None]] | None = partial(
            end_task, job, ending, ToolCalls(job, NO_CALL)
        )

    async def on_start(self) -> None:
        end, self._end = self._end, None
        if end is not None:
            await end()
        self.stop()

    async def on_failure(self, error: BaseException) -> None:
        await self.on_start()  # it may have been killed before it started


def _settle(job: Job, stopping: TaskStopping) -> None:
    job.decided = True
    if effects := has_effects_to_settle(job, stopping):
        job.log.record(stopping)
        job.log.hurry()
    busy = effects or job.owed_hooks or (job.premises and job.premises.files_left())
    if not (busy and job.hand_to(partial(Settler, job, stopping))):
        finish(job, stopping, hand_on=True)
