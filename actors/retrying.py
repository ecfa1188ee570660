"""Sees one call through at one tool. This is the only place that decides on a retry."""

import asyncio
from math import inf

from heeler.actors.budget import NO_CALL, Pace, milliseconds
from heeler.actors.call import CALL_CANCELLED, Call
from heeler.actors.command import Command
from heeler.actors.dispatch import Dispatcher
from heeler.actors.events import CallEnded, CallRetrying, EffectSettled
from heeler.actors.job import PARK_AFTER, Job
from heeler.actors.ledger import Intent, may_repeat
from heeler.actors.model import ToolCall
from heeler.actors.records import CallRecord
from heeler.actors.station import Station
from heeler.actors.stops import Ending
from heeler.actors.text import clip
from heeler.actors.tool import BaseTool, Role
from heeler.actors.tries import circuit_open
from heeler.actors.values import encode_value, to_json
from heeler.actors.verdict import Failure, Verdict

_HOOKS: dict[str, Role] = {
    "completed": "on_success",
    "degraded": "on_success",
    "cancelled": "on_cancel",
}
"""By status. Any other is a failure."""


class Retrier:
    __slots__ = ("_after", "_companions", "_job", "dispatcher")

    def __init__(self, job: Job, after: Pace = NO_CALL) -> None:
        """`after` is the call that has to fit behind any wait: the model's."""
        self._job = job
        self._after = after
        self._companions: tuple[Call, ...] = ()
        self.dispatcher = Dispatcher(job)

    async def pursue(self, call: Call, station: Station) -> Verdict:
        """Try while that is safe, allowed and in time. An unknown outcome is checked."""
        job = self._job
        untroubled = call.verdict is None and not (job.state.caps or job.state.strikes)
        if untroubled and self._wait_before(call, station) == 0:  # as nearly always
            first = await self.dispatcher.try_once(call, station)
            if first.failure is None:
                return first
        while True:
            verdict = call.verdict
            if verdict is None or self._may_retry(call, station, verdict):
                if job.state.strikes and job.suspects(station.tool.name):
                    async with job.facilities.trial:
                        refusal = await self._take_turn(call, station)
                else:
                    refusal = await self._take_turn(call, station)
                if refusal is None:
                    if call.verdict is not None and call.verdict.failure is None:
                        return call.verdict
                    continue
                if verdict is None or refusal is CALL_CANCELLED:
                    verdict = Verdict(None, refusal, started=False)

            ledger = job.state.ledger
            intent = ledger.intents.get(call.key) if ledger and not call.serves else None
            if intent is None or call.outcome != "unknown":
                return verdict
            await self.check(intent, station, at_once=call.verdict is not None)
            call.outcome = intent.outcome
            if call.outcome == "done":
                call.source = call.source or "check"
                return Verdict(encode_value(intent.value), None)
            if call.outcome == "unknown" or station.tool.effect == "keyed":
                return verdict

    async def check(
        self, intent: Intent, station: Station, *, at_once: bool, name: str = "check"
    ) -> None:
        """Try to settle an unknown outcome. Finding nothing counts only after the settle time."""
        job, checker, key = self._job, station.companions.get("check"), intent.started.key
        while checker is not None and intent.outcome == "unknown" and not job.stopping:
            alive = intent.abandoned or (intent.cut_off and self._may_wake(station.tool))
            wait = inf if alive else intent.quiet_at + station.tool.settle - job.now()
            wait = 0 if station.tool.checks_are_final else wait
            if wait > 0 and not at_once:
                if wait == inf or not self.can_wait(wait, checker):
                    return
                await asyncio.sleep(wait)
            looked = await self._run(checker, intent.record(), f"{key}.{name}")
            if looked is None or looked.error is not None:
                return
            # A value that could not be kept was still a find.
            if looked.value is None or looked.value["found"]:
                value = looked.value and looked.value["value"]
                job.log.record(EffectSettled(key, "done", "check", value))
            elif wait <= 0 or not at_once:
                job.log.record(EffectSettled(key, "none", "check"))
            at_once = False

    def _may_wake(self, tool: BaseTool) -> bool:
        """A worker that is only frozen looks dead, and its wardens can kill only processes."""
        in_a_process = tool.isolation == "process" or isinstance(tool, Command)
        return self._job.facilities.in_cluster and not in_a_process

    async def undo(self, intent: Intent, station: Station) -> None:
        key = intent.started.key
        await self._run(station.companions["undo"], intent.record(), f"{key}.undo", f"{key}-undo")

    def owe_hook(self, call: Call, verdict: Verdict) -> None:
        """Once for each tool that was really tried."""
        if call.station and call.station.companions and call.verdict is not None:
            record = call.record(verdict, self._job.clock())
            if hook := call.station.companions.get(_HOOKS.get(record.status, "on_failure")):
                self._job.owed_hooks += ((hook, record),)
        call.verdict = None

    async def run_hooks(self) -> None:
        job = self._job
        while job.owed_hooks and not job.stopping:
            (hook, record), job.owed_hooks = job.owed_hooks[0], job.owed_hooks[1:]
            await self._run(hook, record, f"{record.call_id}.{hook.tool.name}")

    def close(self, ending: Ending) -> None:
        """Log what was cut off, once the dispatcher's tries have been aborted."""
        if self.dispatcher.busy:
            self.dispatcher.collect(ending.failure)
        cut_off, self._companions = self._companions, ()
        for call in reversed(cut_off):
            self._end(call, call.verdict or Verdict(None, ending.failure, started=False))

    def forget(self) -> None:
        """Leave the companions that were cut off without a record, to be taken up again."""
        self._companions = ()

    def left_open(self, verdict: Verdict) -> bool:
        """Whether a call is to get no record, because the next owner goes on with it."""
        failure = verdict.failure
        return (
            self._job.suspending
            and self._job.facilities.can_suspend
            and failure is not None
            and (failure.fault or failure.code == "cancelled")
        )

    def _may_retry(self, call: Call, station: Station, verdict: Verdict) -> bool:
        tool, failure = station.tool, verdict.failure
        if failure is None or not failure.fault or call.faults > tool.retries or verdict.leftovers:
            return False
        return may_repeat(tool, call.outcome)

    async def _take_turn(self, call: Call, station: Station) -> Failure | None:
        """Wait for as long as the rules say, and make one try. Or say why there is none."""
        job, failure = self._job, call.verdict.failure if call.verdict else None
        wait = self._wait_before(call, station)
        if failure is not None and not isinstance(wait, Failure):
            job.log.record(CallRetrying(call.id, call.error(failure, job.clock()), wait))
            if hook := station.companions.get("before_retry"):
                record = call.record(Verdict(None, failure), job.clock())
                cleared = await self._run(hook, record, f"{call.id}.{hook.tool.name}")
                if cleared is None or cleared.error is not None:
                    return failure  # the next try would start on what this one left
                wait = self._wait_before(call, station)
        while not isinstance(wait, Failure):
            if wait > 0.001:  # timers may fire a shade early
                await job.rest(wait)
            elif job.state.caps and (rival := self._rival(call, station)):
                await asyncio.wait([rival])
            else:
                await self.dispatcher.try_once(call, station)
                return None
            wait = self._wait_before(call, station)
        return wait

    def _wait_before(self, call: Call, station: Station) -> float | Failure:
        job, tool, state = self._job, station.tool, self._job.state
        if job.stopping:
            return job.stopping.failure
        if call.id in job.cancelled_calls:
            return CALL_CANCELLED
        for left, listed in job.leftovers:
            in_the_way = listed.call_id == call.id if call.serves else listed.tool == tool.name
            if in_the_way and not left.ended.done():
                return Failure(
                    "still_running", "tool", "Not run: an earlier call is still running."
                )
        if state.strikes and state.strikes.get(tool.name, 0) >= PARK_AFTER:
            return Failure("parked", "recovery", f"Not run: hosts keep dying in {tool.name}.")
        if station.withdrawn:
            message = f"Not run: {tool.name} is failing its health check. {station.withdrawn}"
            return Failure("withdrawn", "health", message)
        wait = 0.0
        if state.caps and (streak := state.caps.get(call.id if call.serves else tool.name)):
            ruling = streak.wait_before(tool, call.digest, job.now())
            if isinstance(ruling, Failure):
                return ruling
            wait = ruling
        if not station.circuit.closed and station.circuit.open_for(job.clock() + wait):
            return circuit_open(tool)
        if (wait or call.verdict) and not self.can_wait(wait, station):
            message = (
                f"Not run: {tool.name} must be left alone for {wait:.3g} s, which is too long."
            )
            return Failure("backing_off", "cap", message)
        return wait

    def _rival(self, call: Call, station: Station) -> asyncio.Future[None] | None:
        """Once a tool has failed, a task tries it one call at a time, so that the cap holds."""
        streak = self._job.state.caps.get(station.tool.name)
        if streak is None or not streak.faults:
            return None
        busy = self.dispatcher.busy.items()
        return next((reply.arrival for other, reply in busy if other.station is station), None)

    def can_wait(self, wait: float, station: Station) -> bool:
        return self._job.budget.can_wait(self._job.clock(), wait, station.pace, self._after)

    async def _run(
        self, station: Station, about: CallRecord, call_id: str, key: str | None = None
    ) -> CallRecord | None:
        """Run a companion. None if it is left to the next owner."""
        arguments = to_json({"call": about}).decode()
        call = Call(self._job, ToolCall("", station.tool.name, arguments), call_id, 0, station)
        call.key, call.serves = key or about.key, about.key
        call.resume(self._job)
        self._companions += (call,)
        verdict = await self.pursue(call, station)
        self._companions = tuple(other for other in self._companions if other is not call)
        return self._end(call, verdict)

    def _end(self, call: Call, verdict: Verdict) -> CallRecord | None:
        job = self._job
        if self.left_open(verdict) and call.outcome != "done":
            return None
        record = call.record(verdict, job.clock())
        shown = record.error.message if record.error else verdict.value and verdict.value.text
        job.log.record(
            CallEnded(
                record, clip(shown or "", 1_000), "", call.serves, milliseconds(verdict.seconds)
            )
        )
        if call.serves is not None and call.key != call.serves and call.outcome == "done":
            job.log.record(EffectSettled(call.serves, "undone", "undo"))
            job.log.hurry()
        return record
