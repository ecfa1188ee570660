"""The actor that carries out one attempt at a task."""

import asyncio
from functools import partial

import msgspec

from heeler.actors import wording
from heeler.actors.brief import Brief
from heeler.actors.compaction import compact_after_overflow, compact_if_near, tokens_of_next_request
from heeler.actors.ending import end_task
from heeler.actors.errors import JournalError
from heeler.actors.events import AttemptStarted, ModelReplied, ToolsOffered
from heeler.actors.job import Job
from heeler.actors.model_calls import OVERFLOW, ModelCalls
from heeler.actors.permissions import allowed_of
from heeler.actors.sessions import take_turn
from heeler.actors.settler import to_undo
from heeler.actors.stops import SUSPENDED, Ending, Halt, journal_failed, no_deps, out_of_time
from heeler.actors.streaming import discard_text
from heeler.actors.text import clean
from heeler.actors.tool_calls import ToolCalls
from heeler.actors.verdict import Failure
from heeler.supervisors.actor import Actor
from heeler.supervisors.timing import Alarm

_LAST_STEP = Failure("last_step", "validation", "Not run: no tool may be called in the last step.")
_CUT_SHORT = Failure("reply_cut_short", "validation", "Not run: the reply was cut off midway.")
_REPAIRS = 2


class Planner(Actor):
    """The conversation runs in a child task, so the planner is always free to end it.

    An answer, a failure, the deadline and a cancel all arrive as an `Ending` message. The planner
    handles the first and exits, which is why a task has exactly one final state.
    """

    def __init__(self, job: Job, brief: Brief, pause: float = 0.0) -> None:
        self._job = job
        self._brief = brief
        self._pause = pause
        self._model = ModelCalls(job, brief.models, brief.instructions)
        self._tools = ToolCalls(job, brief.models[0].pace)
        self._cutoff = Alarm(job.timers, self._time_up)
        self._ending = False

    async def _converse(self) -> Ending:
        job, state, conversation = self._job, self._job.state, self._job.state.conversation
        reply = conversation.reply  # a resumed task may be in the middle of a step
        repair = None
        while True:
            job.budget.begin_step(job.clock())
            while reply is None:
                last = self._must_conclude()
                note = repair or (self._conclusion() if last else None)
                try:
                    reply = await self._model.ask(last, note, repair is not None)
                except Halt as halt:
                    if halt.ending.reason != OVERFLOW or not compact_after_overflow(job):
                        raise

            if conversation.concluding or not reply.message.tool_calls:
                self._tools.refuse(_LAST_STEP)
                if isinstance(judged := self._check_output(self._judge(reply)), Ending):
                    return judged
                reply, repair = None, judged
                continue
            if reply.cut_short:
                self._tools.refuse(_CUT_SHORT)
            else:
                await self._tools.run(self.scope)
            if state.restart is not None:
                message = f"A tool asked for a fresh start: {state.restart}"
                return Ending("failed", "tool", "restart", message, retry_from="start")
            reply = repair = None

    def _must_conclude(self) -> bool:
        """Whether the next step is the last. Raises `Halt` if there are no tokens even for that."""
        job, state, limits = self._job, self._job.state, self._job.limits
        if limits.context is not None:
            compact_if_near(job, limits.context)
        if limits.tokens is not None:
            left, needed = limits.tokens - state.usage.total, tokens_of_next_request(job)
            if needed >= left:
                message = f"The task's {limits.tokens:,} tokens leave too few for another step."
                raise Halt(Ending("failed", "planner", "tokens", message))
            if 2.5 * needed >= left:  # the request after this one would be larger still
                return True
        return state.conversation.step + 1 >= limits.max_steps or state.short_of_time

    def _conclusion(self) -> str | None:
        job = self._job
        if not self._model.specs:
            return None
        undoes = job.state.short_of_time and "deadline_exhausted" in job.state.submitted.undo_on
        return wording.conclusion([intent for intent, _ in to_undo(job)] if undoes else [])

    def _check_output(self, ending: Ending) -> Ending | str:
        """The ending, or what to tell the model about an answer of the wrong shape."""
        if (output := self._brief.output) is None or ending.status != "completed":
            return ending
        json = output.json_in(ending.output or "")
        try:
            output.read(json)
        except ValueError as mistake:
            if self._job.state.repairs < _REPAIRS:
                return wording.repair(str(mistake))
            message = f"The answer does not fit the agent's output type: {mistake}"
            return Ending("failed", "model", "invalid_output", message, ending.output)
        return msgspec.structs.replace(ending, output=json)

    def _judge(self, reply: ModelReplied) -> Ending:
        """How the task ends, given the model's last reply."""
        answer, limits, state = clean(reply.message.content), self._job.limits, self._job.state
        if state.short_of_time:
            return out_of_time(limits, answer or None)
        if reply.cut_short:
            message = f"The model's answer was cut off ({reply.cut_short})."
            return Ending("failed", "model", reply.cut_short, message, answer)
        if reply.message.tool_calls and reply.step < limits.max_steps:
            message = "The model still wanted tools when the task's tokens had run out."
            return Ending("failed", "planner", "tokens", message, answer or None)
        if reply.message.tool_calls:
            message = f"The model still wanted tools in the last of {limits.max_steps} steps."
            return Ending("failed", "planner", "max_steps", message, answer or None)
        if state.conversation.concluding and reply.step < limits.max_steps:
            message = f"The model was made to conclude within {limits.tokens or 0:,} tokens."
            return Ending("completed", "planner", "tokens", message, answer)
        if state.conversation.concluding and limits.max_steps > 1:
            message = f"The model was made to conclude in the last of {limits.max_steps} steps."
            return Ending("completed", "planner", "max_steps", message, answer)
        return Ending("completed", "model", "answered", "The model answered.", answer)

    async def on_start(self) -> None:
        self.spawn(self._work())
        self._job.on_shift = self._set_cutoff
        self._set_cutoff()

    async def on_receive(self, message: Ending) -> None:
        tries = self._tools.retrier.dispatcher
        # A reply that is on its way is worth having if the task is to go on elsewhere.
        if message.after_calls and (tries.busy or (message.status is None and self._model.busy)):
            tries.withdraw(message.failure, unless_started=True)
        else:
            await self._end(message)
            self.stop()

    async def on_stop(self) -> None:
        await self._end(SUSPENDED)

    async def on_failure(self, error: BaseException) -> None:
        message = clean(f"The task's planner failed: {error!r}")
        crash = Ending("failed", "planner", "crashed", message, retry_from="last_step")
        await self._end(SUSPENDED if self._job.went_down_with_the_tree else crash)

    async def _work(self) -> None:
        job = self._job
        try:
            await job.log.commit()  # nothing is done for a task that is not on record
            await self._get_ready()
            ending = await self._converse()
        except Halt as halt:
            ending = halt.ending
        except JournalError as error:
            ending = job.stopping or journal_failed(error)
        if not self._ending:
            self.scope.let_go(asyncio.current_task())
            self.address.tell(ending)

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
            job.record(ToolsOffered(await allowed_of(job, state.tools)))
        self._model.specs = brief.specs_of(state.tools)

    async def _clear_earlier_attempts(self) -> None:
        job = self._job
        await self._tools.retrier.run_hooks()
        if job.premises is not None:
            await job.premises.remove_files(
                last_attempt=job.state.attempt - 1, by=job.budget.cutoff
            )
        await asyncio.sleep(self._pause)

    def _set_cutoff(self) -> None:
        self._cutoff.set(self._job.budget.cutoff)

    def _time_up(self) -> None:
        ending, state = out_of_time(self._job.limits), self._job.state
        if state.submitted.session is not None and not state.began:
            message = f"{ending.message} An earlier turn of its session had not ended."
            ending = msgspec.structs.replace(ending, message=message)
        self.address.tell(ending)

    async def _end(self, ending: Ending) -> None:
        if not self._ending:
            self._ending = True
            self._cutoff.close()
            self._model.halt(ending)
            await end_task(self._job, ending, self._tools, self.scope, self._try_again)

    def _try_again(self, why: Ending) -> bool:
        """Cut the conversation back, and start a new planner on it, if an attempt is left."""
        job, state, to_start = self._job, self._job.state, why.retry_from == "start"
        if state.attempt >= job.limits.attempts or job.log.refusal is not None:
            return False
        planner = partial(Planner, job, self._brief, why.pause)
        if not job.hand_to(planner):
            return False
        note = wording.new_attempt(
            list(state.ledger.standing()) if state.ledger else [],
            cleared=not to_start and job.premises is not None and job.premises.in_use,
        )
        job.log.version += 1
        what = (why.reason, why.message, to_start, note, self._brief.offer())
        job.record(AttemptStarted(state.attempt + 1, *what))
        return True
