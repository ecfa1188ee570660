"""The actor that carries out one task."""

import asyncio

import msgspec

from heeler.actors import wording
from heeler.actors.budget import Pace
from heeler.actors.ending import end_task
from heeler.actors.errors import JournalError
from heeler.actors.job import SHUTDOWN, Ending, Halt, Job, out_of_time
from heeler.actors.model import Message, Reply, Request, Respond, ToolSpec
from heeler.actors.model_calls import ModelCalls
from heeler.actors.text import clean
from heeler.actors.tool_calls import ToolCalls
from heeler.actors.toolbox import Station
from heeler.actors.verdict import Failure
from heeler.supervisors.actor import Actor
from heeler.supervisors.timing import Alarm

_LAST_STEP = Failure("last_step", "validation", "Not run: no tool may be called in the last step.")
_CUT_SHORT = Failure("reply_cut_short", "validation", "Not run: the reply was cut off midway.")


class Brief(msgspec.Struct, frozen=True):
    """An agent, made ready to run."""

    instructions: str
    specs: tuple[ToolSpec, ...]
    stations: dict[str, Station]
    respond: Respond
    model_pace: Pace


class Planner(Actor):
    """The conversation runs in a child task, so the planner is always free to end it.

    An answer, a failure, the deadline and a cancel all arrive as an `Ending` message. The planner
    handles the first and exits, which is why a task has exactly one final state.
    """

    def __init__(self, job: Job, brief: Brief, conversation: list[Message]) -> None:
        self._job = job
        self._brief = brief
        self._conversation = conversation
        self._model = ModelCalls(job, brief.respond, brief.model_pace)
        self._tools = ToolCalls(job, brief.stations, brief.model_pace)
        self._cutoff = Alarm(job.timers, self._time_up)
        self._ending = False

    async def _converse(self) -> Ending:
        job, brief, conversation = self._job, self._brief, self._conversation
        step = 0
        while True:
            step += 1
            job.budget.begin_step(job.clock())
            last = step == job.limits.max_steps or self._tools.short_of_time
            if last and brief.specs:
                conversation.append(wording.CONCLUDE)

            request = Request(brief.instructions, tuple(conversation), brief.specs, not last)
            reply = await self._model.ask(request, step)
            conversation.append(reply.message)

            calls = reply.message.tool_calls
            if last or not calls:
                self._tools.refuse(calls, _LAST_STEP)
                return self._judge(reply, forced=last and step > 1)
            if reply.cut_short:
                conversation += self._tools.refuse(calls, _CUT_SHORT)
            else:
                conversation += await self._tools.run(calls, self.scope)

    def _judge(self, reply: Reply, *, forced: bool) -> Ending:
        """How the task ends, given the model's last reply."""
        answer, limits = clean(reply.message.content), self._job.limits
        if self._tools.short_of_time:
            return out_of_time(limits, answer or None)
        if reply.cut_short:
            message = f"The model's answer was cut off ({reply.cut_short})."
            return Ending("failed", "model", reply.cut_short, message, answer)
        if reply.message.tool_calls:
            message = f"The model still wanted tools in the last of {limits.max_steps} steps."
            return Ending("failed", "planner", "max_steps", message, answer or None)
        if forced:
            message = f"The model was made to conclude in the last of {limits.max_steps} steps."
            return Ending("completed", "planner", "max_steps", message, answer)
        return Ending("completed", "model", "answered", "The model answered.", answer)

    async def on_start(self) -> None:
        self.spawn(self._work())
        self._cutoff.set(self._job.budget.cutoff)

    async def on_receive(self, message: Ending) -> None:
        if message.after_calls and self._tools.busy:
            self._tools.withdraw(message.failure, unless_started=True)
        else:
            await self._end(message)
            self.stop()

    async def on_stop(self) -> None:
        await self._end(SHUTDOWN)

    async def on_failure(self, error: BaseException) -> None:
        message = clean(f"The task's planner failed: {error!r}")
        await self._end(self._job.stopping or Ending("failed", "planner", "crashed", message))

    async def _work(self) -> None:
        try:
            await self._job.log.commit()  # nothing is done for a task that is not on record
            ending = await self._converse()
        except Halt as halt:
            ending = halt.ending
        except JournalError as error:
            ending = Ending("failed", "journal", "write_failed", str(error))
        if not self._ending:
            self.scope.disown(asyncio.current_task())  # it ends here, and needs no stopping
            self.address.tell(ending)

    def _time_up(self) -> None:
        self.address.tell(out_of_time(self._job.limits))

    async def _end(self, ending: Ending) -> None:
        if not self._ending:
            self._ending = True
            self._cutoff.close()
            self._model.halt(ending)
            await end_task(self._job, ending, self._tools, self._model.usage, self.scope)
