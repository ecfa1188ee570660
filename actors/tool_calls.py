"""A planner's calls to tools: checked, ordered, retried where that is safe, and recorded."""

import asyncio
from collections.abc import Mapping, Sequence
from contextvars import copy_context
from itertools import groupby
from time import time

import msgspec

from heeler.actors.budget import Pace, milliseconds
from heeler.actors.call import Call
from heeler.actors.context import Ticket
from heeler.actors.events import CallRetrying, CallStarted
from heeler.actors.executor import Abort
from heeler.actors.job import Job
from heeler.actors.ledger import Ledger, may_repeat, outcome_of
from heeler.actors.model import Message, ToolCall
from heeler.actors.records import CallRecord, Residue
from heeler.actors.text import clip
from heeler.actors.toolbox import Station
from heeler.actors.tries import Invoke
from heeler.actors.verdict import Failure, Verdict
from heeler.supervisors.scope import CONFIRM, Leftover, Scope
from heeler.supervisors.timing import wait_until, wake


class ToolCalls:
    """Gives every call exactly one record, however it ends."""

    __slots__ = (
        "_calls",
        "_flying",
        "_halted",
        "_job",
        "_landed",
        "_leftovers",
        "_model_pace",
        "_stations",
        "ledger",
        "short_of_time",
    )

    def __init__(self, job: Job, stations: Mapping[str, Station], model_pace: Pace) -> None:
        self._job = job
        self._stations = stations
        self._model_pace = model_pace
        self._calls: list[Call] = []
        self._flying: dict[Call, Station] = {}
        """Calls with a try at an executor."""
        self._landed: asyncio.Future[None] | None = None
        self._leftovers: list[tuple[Call, Leftover]] = []
        self._halted = False
        self.ledger = Ledger()
        self.short_of_time = False
        """A call was refused because the task's deadline left no room for it."""

    async def run(self, asked: Sequence[ToolCall], scope: Scope) -> list[Message]:
        """Reads that are next to each other run side by side; all else runs in order."""
        calls = [self._open(call, place) for place, call in enumerate(asked)]
        runnable = [(call, call.station) for call in calls if call.station and not call.ended]
        for reading, found in groupby(runnable, lambda pair: pair[1].tool.effect == "read"):
            group = list(found)
            if reading and len(group) > 1:
                await asyncio.gather(*(scope.spawn(self._pursue(*pair)) for pair in group))
            else:
                for pair in group:
                    await self._pursue(*pair)
        if self._halted:
            raise asyncio.CancelledError
        return [
            Message("tool", call.ended.shown, (), call.asked.id) for call in calls if call.ended
        ]

    def refuse(self, asked: Sequence[ToolCall], why: Failure) -> list[Message]:
        calls = [self._number(call) for call in asked]
        return [Message("tool", self._refuse(call, why), (), call.asked.id) for call in calls]

    async def halt(self, why: Failure) -> None:
        """Start nothing more, and wait for the executors to stop the tries that they hold."""
        self._halted = True
        if not self._flying:
            return
        for call, station in self._flying.items():
            if station.executor.alive:
                station.executor.tell(Abort(call.id, why))
        self._landed = asyncio.get_running_loop().create_future()
        budget, now = self._job.budget, self._job.clock()
        # A little longer than an executor takes, so this runs out only if the executor is down.
        latest = max(budget.give_up_at, now + budget.grace * 1.5) + budget.grace / 4
        await wait_until(min(latest, now + 2 * budget.grace + CONFIRM), [self._landed])

    def close(self, why: Failure) -> list[CallRecord]:
        """End the calls that were still waiting, and return every record."""
        for call in self._calls:
            if call.ended is None:
                verdict = Verdict(None, why, started=call in self._flying)
                if call.station is not None:
                    call.outcome = outcome_of(call.station.tool, verdict, call.outcome)
                self._end(call, verdict)
        return [call.ended.record for call in self._calls if call.ended]

    def abandoned(self) -> list[Residue]:
        return [
            Residue(left.kind, left.description, call.asked.name, call.id, call.key)
            for call, left in self._leftovers
        ]

    def _number(self, asked: ToolCall) -> Call:
        station = self._stations.get(asked.name)
        call = Call(asked, self._job.id, len(self._calls) + 1, station, self._job.clock())
        self._calls.append(call)
        return call

    def _open(self, asked: ToolCall, place: int) -> Call:
        call, limit = self._number(asked), self._job.limits.max_calls
        if place >= limit:
            message = f"Not run: a step may make {limit} calls."
            self._refuse(call, Failure("too_many_calls", "validation", message))
        elif call.station is None:
            names = clip(", ".join(self._stations) or "none", 2_000)
            message = f"There is no tool of this name. The tools are: {names}."
            self._refuse(call, Failure("unknown_tool", "validation", message))
        elif mistake := call.check(call.station):
            self._refuse(call, mistake)
        return call

    async def _pursue(self, call: Call, station: Station) -> None:
        call.began, call.started_at = self._job.clock(), time()
        if refusal := self._admit(call, station):
            self._refuse(call, refusal)
            return
        while True:
            verdict = await self._try(call, station)
            wait = self._retry_in(call, station, verdict)
            if wait is None or verdict.failure is None:
                break
            error = call.error(verdict.failure, self._job.clock())
            self._job.log.add(CallRetrying(call.id, error, wait))
            await asyncio.sleep(wait)
        self._end(call, verdict)

    def _admit(self, call: Call, station: Station) -> Failure | None:
        tool, budget = station.tool, self._job.budget
        if self._halted:
            raise asyncio.CancelledError
        if not budget.fits(call.began, station.pace, self._model_pace):
            self.short_of_time = True
            return Failure("no_time", "task", "Not run: the task has too little time left.")
        if call.began >= budget.horizon:
            return Failure("no_time", "step", "Not run: this step's time had run out.")
        for earlier, left in self._leftovers:
            if earlier.station is station and not left.ended.done():
                return Failure(
                    "still_running", "tool", "Not run: an earlier call is still running."
                )
        if tool.effect in ("keyed", "write"):
            intent = self.ledger.admit(
                tool, call.id, msgspec.to_builtins(call.typed, enc_hook=repr)
            )
            if isinstance(intent, Failure):
                return intent
            call.intent, call.key, call.outcome = intent, intent.key, intent.outcome
        return None

    async def _try(self, call: Call, station: Station) -> Verdict:
        job, budget, tool = self._job, self._job.budget, station.tool
        now = job.clock()
        if self._halted:
            raise asyncio.CancelledError
        call.attempts += 1
        window = milliseconds(max(budget.window(now, tool.timeout, "tool")[0] - now, 0))
        job.log.add(CallStarted(call.id, tool.name, call.key, call.args, call.attempts, window))
        if tool.effect != "read":
            await job.log.commit()  # no effect starts without its stored intent
            if self._halted:
                raise asyncio.CancelledError
        invoke = Invoke(
            call.id,
            call.arguments,
            Ticket(call.key, job.id, job.log.version, job.user),
            job.deps,
            budget.horizon,
            budget.horizon_layer,
            budget.grace,
            budget.give_up_at,
            copy_context(),
        )
        self._flying[call] = station
        try:
            verdict: Verdict = await station.executor.ask(invoke)
        except Exception:
            message = f"The executor of {tool.name} crashed."
            verdict = Verdict(None, Failure("crashed", "executor", message, fault=True))
        if call.ended:  # the planner gave up waiting for this verdict
            raise asyncio.CancelledError
        del self._flying[call]
        if not self._flying:
            wake(self._landed)

        call.outcome = outcome_of(tool, verdict, call.outcome)
        if verdict.leftovers:
            self._leftovers += [(call, left) for left in verdict.leftovers]
        if verdict.failure is None:
            station.pace.record(job.clock(), verdict.seconds)
        elif verdict.failure.code == "timeout":
            budget.reached(verdict.failure.stage)
        return verdict

    def _retry_in(self, call: Call, station: Station, verdict: Verdict) -> float | None:
        """The one place that decides on a retry: the wait before it, or None."""
        tool, failure = station.tool, verdict.failure
        if failure is None or not failure.fault or call.attempts > tool.retries or self._halted:
            return None
        if verdict.leftovers or not may_repeat(tool, call.outcome):
            return None
        budget = self._job.budget
        return budget.retry_in(self._job.clock(), call.attempts, station.pace, self._model_pace)

    def _refuse(self, call: Call, why: Failure) -> str:
        return self._end(call, Verdict(None, why, started=False))

    def _end(self, call: Call, verdict: Verdict) -> str:
        if call.intent is not None:
            self.ledger.settle(call.intent, call.outcome, seen=verdict.failure is None)
        ended = call.end(verdict, self._job.clock())
        self._job.log.add(ended)
        return ended.shown
