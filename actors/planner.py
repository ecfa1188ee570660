"""The actor that carries out one attempt at a task."""

import asyncio
from collections.abc import Mapping
from functools import partial

import msgspec

from heeler.actors import wording
from heeler.actors.ending import end_task
from heeler.actors.errors import JournalError
from heeler.actors.events import AttemptStarted, ModelReplied
from heeler.actors.job import Job
from heeler.actors.model import ToolSpec
from heeler.actors.model_calls import Line, ModelCalls
from heeler.actors.settler import to_undo
from heeler.actors.station import Station
from heeler.actors.stops import SUSPENDED, Ending, Halt, journal_failed, out_of_time
from heeler.actors.text import clean
from heeler.actors.tool_calls import ToolCalls
from heeler.actors.verdict import Failure
from heeler.supervisors.actor import Actor
from heeler.supervisors.timing import Alarm

_LAST_STEP = Failure("last_step", "validation", "Not run: no tool may be called in the last step.")
_CUT_SHORT = Failure("reply_cut_short", "validation", "Not run: the reply was cut off midway.")


class Brief(msgspec.Struct, frozen=True):
    """An agent, made ready to run."""

    instructions: str
    names: tuple[str, ...]
    specs: tuple[ToolSpec, ...]
    stations: Mapping[str, Station]
    watched: tuple[Station, ...]
    """Those that have a health check."""
    model: Line

    def offer(self) -> tuple[str, ...]:
        """The tools for an attempt that starts now."""
        if not self.watched:
            return self.names
        return tuple(name for name in self.names if self.stations[name].of_use)

    def specs_of(self, names: tuple[str, ...]) -> tuple[ToolSpec, ...]:
        if names == self.names:
            return self.specs
        by_name = {spec.name: spec for spec in self.specs}
        return tuple(by_name[name] for name in names if name in by_name)


class Planner(Actor):
    """The conversation runs in a child task, so the planner is always free to end it.

    An answer, a failure, the deadline and a cancel all arrive as an `Ending` message. The planner
    handles the first and exits, which is why a task has exactly one final state.
    """

    def __init__(self, job: Job, brief: Brief, pause: float = 0.0) -> None:
        self._job = job
        self._brief = brief
        self._pause = pause
        self._specs = brief.specs_of(job.state.tools)
        self._model = ModelCalls(job, brief.model, brief.instructions, self._specs)
        self._tools = ToolCalls(job, brief.model.pace)
        self._cutoff = Alarm(job.timers, self._time_up)
        self._ending = False

    async def _converse(self) -> Ending:
        job, state, conversation = self._job, self._job.state, self._job.state.conversation
        reply = conversation.reply  # a resumed task may be in the middle of a step
        while True:
            job.budget.begin_step(job.clock())
            if reply is None:
                last = conversation.step + 1 >= job.limits.max_steps or state.short_of_time
                reply = await self._model.ask(last, self._conclusion() if last else None)

            if conversation.concluding or not reply.message.tool_calls:
                self._tools.refuse(_LAST_STEP)
                return self._judge(reply)
            if reply.cut_short:
                self._tools.refuse(_CUT_SHORT)
            else:
                await self._tools.run(self.scope)
            if state.restart is not None:
                message = f"A tool asked for a fresh start: {state.restart}"
                return Ending("failed", "tool", "restart", message, retry_from="start")
            reply = None

    def _conclusion(self) -> str | None:
        job = self._job
        if not self._specs:
            return None
        return wording.conclusion([it for it, _ in to_undo(job)] if job.state.short_of_time else [])

    def _judge(self, reply: ModelReplied) -> Ending:
        """How the task ends, given the model's last reply."""
        answer, limits, state = clean(reply.message.content), self._job.limits, self._job.state
        if state.short_of_time:
            return out_of_time(limits, answer or None)
        if reply.cut_short:
            message = f"The model's answer was cut off ({reply.cut_short})."
            return Ending("failed", "model", reply.cut_short, message, answer)
        if reply.message.tool_calls:
            message = f"The model still wanted tools in the last of {limits.max_steps} steps."
            return Ending("failed", "planner", "max_steps", message, answer or None)
        if state.conversation.concluding and reply.step > 1:
            message = f"The model was made to conclude in the last of {limits.max_steps} steps."
            return Ending("completed", "planner", "max_steps", message, answer)
        return Ending("completed", "model", "answered", "The model answered.", answer)

    async def on_start(self) -> None:
        self.spawn(self._work())
        self._cutoff.set(self._job.budget.cutoff)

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
            if job.state.attempt > 1:
                await self._clear_earlier_attempts()
            ending = await self._converse()
        except Halt as halt:
            ending = halt.ending
        except JournalError as error:
            ending = job.stopping or journal_failed(error)
        if not self._ending:
            self.scope.disown(asyncio.current_task())  # it ends here, and needs no stopping
            self.address.tell(ending)

    async def _clear_earlier_attempts(self) -> None:
        job = self._job
        await self._tools.retrier.run_hooks()
        if job.premises is not None:
            await job.premises.remove_files(
                last_attempt=job.state.attempt - 1, by=job.budget.cutoff
            )
        await asyncio.sleep(self._pause)

    def _time_up(self) -> None:
        self.address.tell(out_of_time(self._job.limits))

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
