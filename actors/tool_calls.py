"""A task's calls to tools: checked, ordered, retried where that is safe, and recorded."""

import asyncio
from collections.abc import Mapping, Sequence
from contextvars import copy_context
from itertools import groupby
from time import time

import msgspec

from heeler.actors.budget import Pace, milliseconds
from heeler.actors.call import Call
from heeler.actors.context import Ticket
from heeler.actors.events import CallEnded, CallRetrying, CallStarted
from heeler.actors.executor import Abort
from heeler.actors.job import SHUTDOWN, Job
from heeler.actors.ledger import Ledger, may_repeat, outcome_of
from heeler.actors.model import Message, ToolCall
from heeler.actors.records import CallRecord, Residue
from heeler.actors.text import clip
from heeler.actors.toolbox import Station
from heeler.actors.tries import Invoke
from heeler.actors.verdict import Awaited, Failure, Verdict
from heeler.supervisors.scope import Leftover, Scope
from heeler.supervisors.timing import wait_until

_NO_TIME = Failure("no_time", "task", "Not run: the task has too little time left.")


class ToolCalls:
    """Gives every call exactly one record, however it ends.

    To stop them: cancel the tasks that are in `run`, await `abort`, then call `close`.
    """

    __slots__ = (
        "_calls",
        "_job",
        "_ledger",
        "_leftovers",
        "_model_pace",
        "_stations",
        "busy",
        "short_of_time",
    )

    def __init__(self, job: Job, stations: Mapping[str, Station], model_pace: Pace) -> None:
        self._job = job
        self._stations = stations
        self._model_pace = model_pace
        self._calls: list[Call] = []
        self._leftovers: list[tuple[Call, Leftover]] = []
        self._ledger: Ledger | None = None
        self.busy: dict[Call, Awaited] = {}
        """The calls that have a try at an executor."""
        self.short_of_time = False
        """A call was refused because the task's deadline left no room for it."""

    async def run(self, asked: Sequence[ToolCall], scope: Scope) -> list[Message]:
        """Reads that are next to each other run side by side; all else runs in order."""
        if self._ledger is not None:
            self._ledger.begin_step()
        calls = [self._open(call, place) for place, call in enumerate(asked)]
        runnable = [(call, call.station) for call in calls if call.station and not call.ended]
        for reading, found in groupby(runnable, lambda pair: pair[1].tool.effect == "read"):
            group = list(found)
            if reading and len(group) > 1:
                await asyncio.gather(*(scope.spawn(self._pursue(*pair)) for pair in group))
            else:
                for pair in group:
                    await self._pursue(*pair)
        return [call.message() for call in calls]

    async def run_one(
        self, name: str, arguments: str, station: asyncio.Future[Station]
    ) -> CallRecord:
        """`station` may still be getting ready, which counts against the deadline."""
        call = self._number(ToolCall("", name, arguments), None)
        if not station.done():
            await wait_until(self._job.budget.cutoff, [station])
            if not station.done():
                return self._refuse(call, _NO_TIME).record
        call.station = station.result()
        if mistake := call.check(call.station):
            return self._refuse(call, mistake).record
        return (await self._pursue(call, call.station)).record

    def refuse(self, asked: Sequence[ToolCall], why: Failure) -> list[Message]:
        calls = [self._number(call, self._stations.get(call.name)) for call in asked]
        for call in calls:
            self._refuse(call, why)
        return [call.message() for call in calls]

    def withdraw(self, why: Failure, *, unless_started: bool = False) -> None:
        """Take back the tries that no executor has yet, and have the executors stop the others."""
        for call, reply in self.busy.items():
            held = reply.verdict is None and not reply.withdraw(why)
            if held and call.station and call.station.executor.alive:
                call.station.executor.tell(Abort(call.id, why, unless_started))

    async def abort(self, why: Failure) -> None:
        """Stop every try, and wait for the verdicts."""
        job = self._job
        self.withdraw(why)
        for reply in self.busy.values():
            if reply.verdict is None:
                reply.arrival = job.loop.create_future()  # the first was cancelled with its waiter
        # A little longer than an executor takes, so this runs out only if the executor is down.
        by = job.budget.stop_by(job.clock()) + job.budget.grace / 4
        await wait_until(by, [reply.arrival for reply in self.busy.values()])

    def close(self, why: Failure) -> list[CallRecord]:
        """End the calls that are still open, and return every record."""
        records = []
        for call in self._calls:
            ended = call.ended
            if ended is None:
                reply = self.busy.pop(call, None)
                verdict = (reply and reply.verdict) or Verdict(None, why, started=bool(reply))
                if call.station is not None:
                    self._note(call, call.station, verdict)
                ended = self._end(call, verdict)
            records.append(ended.record)
        return records

    @property
    def has_unknown_effect(self) -> bool:
        return self._ledger is not None and self._ledger.has_unknown

    def residue(self, *, completed: bool) -> list[Residue]:
        residue = self._ledger.residue(completed=completed) if self._ledger else []
        for call, left in self._leftovers:
            residue.append(Residue(left.kind, left.description, call.asked.name, call.id, call.key))
        return residue

    def _number(self, asked: ToolCall, station: Station | None) -> Call:
        call = Call(asked, self._job.id, len(self._calls) + 1, station, self._job.clock())
        self._calls.append(call)
        return call

    def _open(self, asked: ToolCall, place: int) -> Call:
        call = self._number(asked, self._stations.get(asked.name))
        if place >= self._job.limits.max_calls:
            message = f"Not run: a step may make {self._job.limits.max_calls} calls."
            self._refuse(call, Failure("too_many_calls", "validation", message))
        elif call.station is None:
            names = clip(", ".join(self._stations) or "none", 2_000)
            message = f"There is no tool of this name. The tools are: {names}."
            self._refuse(call, Failure("unknown_tool", "validation", message))
        elif mistake := call.check(call.station):
            self._refuse(call, mistake)
        return call

    async def _pursue(self, call: Call, station: Station) -> CallEnded:
        job, tool = self._job, station.tool
        call.began = now = job.clock()
        call.started_at = time()
        if refusal := self._admit(call, station):
            return self._refuse(call, refusal)
        while True:
            call.attempts += 1
            window = milliseconds(max(min(tool.timeout, job.budget.horizon - now), 0))
            job.log.add(CallStarted(call.id, tool.name, call.key, call.args, call.attempts, window))
            if tool.effect != "read":
                await job.log.commit()  # no effect starts without its stored intent
            reply = self.busy[call] = self._dispatch(call, station)
            await reply.arrival
            verdict = self.busy.pop(call).verdict
            assert verdict is not None
            self._note(call, station, verdict)

            failure = verdict.failure
            if failure is None or (wait := self._retry_in(call, station, verdict)) is None:
                return self._end(call, verdict)
            job.log.add(CallRetrying(call.id, call.error(failure, job.clock()), wait))
            await asyncio.sleep(wait)
            if job.stopping:
                return self._end(call, verdict)
            now = job.clock()

    def _admit(self, call: Call, station: Station) -> Failure | None:
        tool, budget = station.tool, self._job.budget
        if ending := self._job.stopping:
            return ending.failure
        # Once one call has been skipped, the rest must be too: they may be halves of one action.
        if self.short_of_time or not budget.fits(call.began, station.pace, self._model_pace):
            self.short_of_time = True
            return _NO_TIME
        if call.began >= budget.horizon:
            return Failure("no_time", "step", "Not run: this step's time had run out.")
        for earlier, left in self._leftovers:
            if earlier.station is station and not left.ended.done():
                message = "Not run: an earlier call is still running."
                return Failure("still_running", "tool", message)
        if tool.effect in ("keyed", "write"):
            self._ledger = self._ledger or Ledger()
            arguments = msgspec.to_builtins(call.typed, enc_hook=repr)
            intent = self._ledger.admit(tool, call.id, arguments)
            if isinstance(intent, Failure):
                return intent
            call.intent, call.key, call.outcome = intent, intent.key, intent.outcome
        return None

    def _dispatch(self, call: Call, station: Station) -> Awaited:
        job, budget = self._job, self._job.budget
        premises = ticket = None
        if station.tool.signature.context:
            premises = job.open_premises()
            ticket = Ticket(call.key, job.id, job.log.version, job.user, premises.tmp)
        reply = Awaited(job.loop)
        invoke = Invoke(
            job.id,
            call.id,
            call.arguments,
            budget.horizon,
            budget.horizon_layer,
            budget.grace,
            budget.stop_by,
            ticket,
            premises,
            job.deps,
            copy_context(),
            reply,
        )
        if job.stopping is None and station.executor.alive:
            station.executor.tell(invoke)
        else:
            reply.withdraw((job.stopping or SHUTDOWN).failure)
        return reply

    def _note(self, call: Call, station: Station, verdict: Verdict) -> None:
        call.outcome = outcome_of(station.tool, verdict, call.outcome)
        if verdict.leftovers:
            self._leftovers += [(call, left) for left in verdict.leftovers]
        if verdict.failure is None:
            station.pace.record(self._job.clock(), verdict.seconds)
        elif verdict.failure.code == "timeout":
            self._job.budget.reached(verdict.failure.stage)

    def _retry_in(self, call: Call, station: Station, verdict: Verdict) -> float | None:
        """The one place that decides on a retry: the wait before it, or None."""
        job, tool, failure = self._job, station.tool, verdict.failure
        if failure is None or not failure.fault or call.attempts > tool.retries or job.stopping:
            return None
        if verdict.leftovers or not may_repeat(tool, call.outcome):
            return None
        return job.budget.retry_in(job.clock(), call.attempts, station.pace, self._model_pace)

    def _refuse(self, call: Call, why: Failure) -> CallEnded:
        return self._end(call, Verdict(None, why, started=False))

    def _end(self, call: Call, verdict: Verdict) -> CallEnded:
        if call.intent is not None and self._ledger is not None:
            self._ledger.settle(call.intent, call.outcome, seen=verdict.failure is None)
        ended = call.end(verdict, self._job.clock())
        self._job.log.add(ended)
        return ended
