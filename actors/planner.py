"""The actor that carries out one attempt at a task."""

import asyncio

import msgspec

from heeler.actors import wording
from heeler.actors.attendant import Attendant
from heeler.actors.brief import Brief
from heeler.actors.conclusion import judge
from heeler.actors.ending import end_task
from heeler.actors.events import AttemptStarted, ToolsOffered
from heeler.actors.job import Job
from heeler.actors.model_calls import ModelCalls
from heeler.actors.permissions import allowed_of
from heeler.actors.sessions import take_turn
from heeler.actors.stops import (
    Ending,
    Halt,
    fresh_start,
    no_deps,
    out_of_time,
)
from heeler.actors.streaming import discard_text
from heeler.actors.tool_calls import ToolCalls
from heeler.actors.verdict import Failure

_LAST_STEP = Failure("last_step", "validation", "Not run: no tool may be called in the last step.")
_CUT_SHORT = Failure("reply_cut_short", "validation", "Not run: the reply was cut off midway.")


class NewPlanner(msgspec.Struct, frozen=True):
    """A factory. Its supervisor keeps one for each task, and a `partial` is thrice the size."""

    job: Job
    brief: Brief
    pause: float = 0.0

    def __call__(self) -> Planner:
        return Planner(self.job, self.brief, self.pause)


class Planner(Attendant):
    def __init__(self, job: Job, brief: Brief, pause: float) -> None:
        super().__init__(job)
        self._brief = brief
        self._pause = pause
        self._model = ModelCalls(job, brief.models, brief.instructions)
        self._tools = ToolCalls(job, brief.models[0].pace)

    async def _work(self) -> Ending:
        """Ask the model, run its calls, and ask again, until it answers."""
        job, model, tools = self._job, self._model, self._tools
        conversation = job.state.conversation
        await job.log.commit()  # nothing is done for a task that is not on record
        await self._get_ready()
        job.budget.begin_step(job.clock())
        if conversation.exchange.reply is None:  # a resumed task may be within a step
            await model.ask()
        while True:
            repair = None
            if conversation.concluding:
                tools.refuse(_LAST_STEP)
            if conversation.concluding or not conversation.exchange.asked:
                if isinstance(judged := judge(job, self._brief.output), Ending):
                    return judged
                repair = judged
            elif conversation.exchange.cut_short:
                tools.refuse(_CUT_SHORT)
            else:
                await tools.run(self.scope)
            if job.state.restart is not None:
                return fresh_start(job.state.restart)
            job.budget.begin_step(job.clock())
            await model.ask(repair)

    async def _get_ready(self) -> None:
        job, state, brief = self._job, self._job.state, self._brief
        if state.streaming:
            discard_text(job)
        if state.submitted.session is not None:
            await take_turn(job)
        if job.facilities.task_deps is not None and (why := await job.build_deps()):
            raise Halt(no_deps(why))
        if state.attempt > 1:
            await self._clear_earlier_attempts()
        if brief.has_allow_rules and not state.vetted:
            job.log.record(ToolsOffered(await allowed_of(job, state.tools)))
        self._model.specs = brief.specs_of(state.tools)

    async def _clear_earlier_attempts(self) -> None:
        job = self._job
        await self._tools.retrier.run_hooks()
        if job.premises is not None:
            await job.premises.remove_files(
                last_attempt=job.state.attempt - 1, by=job.budget.cutoff
            )
        await asyncio.sleep(self._pause)

    def _out_of_time(self) -> Ending:
        ending, state = out_of_time(self._job.limits), self._job.state
        if state.submitted.session is not None and not state.began:
            message = f"{ending.message} An earlier turn of its session had not ended."
            ending = msgspec.structs.replace(ending, message=message)
        return ending

    def _halt(self, ending: Ending) -> bool:
        tries = self._tools.retrier.dispatcher
        # A reply that is on its way is worth having if the task is to go on elsewhere.
        if ending.after_calls and (tries.busy or (ending.status is None and self._model.busy)):
            tries.withdraw(ending.failure, unless_started=True)
            return False
        self._model.halt(ending)
        return True

    async def _end(self, ending: Ending, since: float | None) -> None:
        self._model.halt(ending)
        await end_task(self._job, ending, self._tools, self.scope, self._try_again, since)

    def _try_again(self, why: Ending) -> bool:
        """Cut the conversation back, and start a new planner on it, if an attempt is left."""
        job, state, to_start = self._job, self._job.state, why.retry_from == "start"
        if state.attempt >= job.limits.attempts or job.log.refusal is not None:
            return False
        if not job.hand_to(NewPlanner(job, self._brief, why.pause)):
            return False
        note = wording.new_attempt(
            list(state.ledger.standing()) if state.ledger else [],
            cleared=not to_start and job.premises is not None and job.premises.in_use,
        )
        job.log.version += 1
        what = (why.reason, why.message, to_start, note, self._brief.offer())
        job.log.record(AttemptStarted(state.attempt + 1, *what))
        return True
