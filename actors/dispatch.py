"""Hands a task's tries to executors, takes them back, and logs how each went."""

import asyncio
from contextvars import copy_context

from heeler.actors.budget import milliseconds, pause_after
from heeler.actors.call import Call
from heeler.actors.events import CallStarted, EffectSettled, TryFailed
from heeler.actors.executor_messages import Abort, Invoke
from heeler.actors.job import Job
from heeler.actors.ledger import outcome_of
from heeler.actors.records import Residue
from heeler.actors.station import Station
from heeler.actors.stops import SHUTDOWN
from heeler.actors.ticket import Ticket
from heeler.actors.verdict import Awaited, Failure, Verdict
from heeler.supervisors.timing import Alarm, wake


class Dispatcher:
    """To stop its tries: cancel the tasks that are in `try_once`, await `abort`, and `collect`."""

    __slots__ = ("_job", "busy")

    def __init__(self, job: Job) -> None:
        self._job = job
        self.busy: dict[Call, Awaited] = {}
        """The calls that have a try under way."""

    async def try_once(self, call: Call, station: Station) -> Verdict:
        job, tool = self._job, station.tool
        call.attempts += 1
        left = job.budget.horizon - job.clock()
        job.log.record(
            CallStarted(
                call.id,
                tool.name,
                call.key,
                call.args,
                call.attempts,
                milliseconds(tool.timeout if left > tool.timeout else max(left, 0)),
                tool.effect,
                call.number,
                call.digest,
                call.asked.name if call.source == "fallback" else None,
                call.serves,
            )
        )
        reply = self.busy[call] = Awaited(job.loop)
        # No effect starts without its stored intent. And if a host has died under this task, the
        # log has to show which call was at work when the next one does.
        if tool.effect != "read" or job.resumed:
            await job.log.commit()
        self._send(call, station, reply)
        await reply.arrival
        assert reply.verdict is not None
        return self._note(call, station, reply.verdict)

    def withdraw(self, why: Failure, *, unless_started: bool = False, only: str = "") -> None:
        """Take back the tries that no executor has yet, and have the executors stop the others."""
        for call, reply in self.busy.items():
            if only and call.id != only:
                continue
            held = reply.verdict is None and not reply.withdraw(why)
            if held and call.station:
                call.station.executor.tell_if_alive(Abort(call.id, why, unless_started))

    async def abort(self, why: Failure) -> None:
        """Stop every try, and wait for the verdicts."""
        job = self._job
        self.withdraw(why)
        unanswered = [reply for reply in self.busy.values() if reply.verdict is None]
        for reply in unanswered:
            reply.arrival = job.loop.create_future()  # the first was cancelled with its waiter

        def give_up() -> None:
            for reply in unanswered:
                wake(reply.arrival)

        alarm = Alarm(job.facilities.timers, give_up)
        # A little longer than an executor takes, so this runs out only if the executor is down.
        alarm.set(job.budget.stop_by(job.clock()) + job.budget.grace / 4)
        try:
            for reply in unanswered:
                await reply.arrival
        finally:
            alarm.close()

    def collect(self, why: Failure) -> list[Call]:
        """Log the tries that were cut off, and return their calls."""
        calls = list(self.busy)
        self.withdraw(why)
        for call in calls:
            assert call.station is not None
            self._note(call, call.station, self.busy[call].verdict or Verdict(None, why))
        return calls

    def _send(self, call: Call, station: Station, reply: Awaited) -> None:
        job, budget, tool = self._job, self._job.budget, station.tool
        if job.stopping is not None or not station.executor.alive:
            reply.withdraw((job.stopping or SHUTDOWN).failure)
            return
        premises = ticket = None
        if tool.signature.context:
            premises = job.open_premises()
            whose = (call.key, job.id, job.log.version, job.state.submitted.user)
            ticket = Ticket.of(tool, *whose, premises.tmp, job.state.submitted.data)
        invoke = Invoke(
            job.id,
            call.id,
            call.key,
            call.arguments,
            budget.horizon,
            budget.horizon_layer,
            budget.grace,
            budget.stop_by,
            None if tool.effect == "read" else job.still_ours,
            ticket,
            premises,
            job.facilities,
            job.deps,
            copy_context(),
            reply,
        )
        station.executor.tell(invoke)

    def _note(self, call: Call, station: Station, verdict: Verdict) -> Verdict:
        job, tool, failure = self._job, station.tool, verdict.failure
        del self.busy[call]
        self.busy = self.busy or {}  # an emptied dict keeps its table
        if job.facilities.secrets is not None:
            verdict = verdict.without(job.facilities.secrets)
        call.verdict, call.outcome = verdict, outcome_of(tool, verdict, call.outcome)
        if job.premises is not None:
            job.premises.log_state()
        if failure is None:
            station.pace.record(job.clock(), verdict.seconds)
            return verdict

        if failure.code == "circuit_open":  # it opened while this try waited, so there was none
            call.attempts -= 1
        elif failure.code == "timeout":
            job.budget.reached(failure.stage)
        counts_as, pause = verdict.counts_as(tool.effect), 0.0
        call.spent = False
        if counts_as == "fault":
            call.faults += 1
            streak = job.state.caps.get(call.id if call.serves else tool.name)
            in_a_row = streak.faults + 1 if streak else 1
            call.spent, pause = in_a_row > tool.retries, pause_after(in_a_row, failure.retry_after)
        abandoned = bool(verdict.leftovers)
        how = (
            call.outcome,
            counts_as,
            pause,
            abandoned,
            failure.stage,
            milliseconds(verdict.seconds),
        )
        job.log.record(TryFailed(call.id, failure.code, *how))
        if verdict.value and call.outcome == "done" and tool.effect != "read" and not call.serves:
            job.log.record(EffectSettled(call.key, "done", "tool", verdict.value.decode()))
        if abandoned:
            self._watch_leftovers(call, station, verdict)
        return verdict

    def _watch_leftovers(self, call: Call, station: Station, verdict: Verdict) -> None:
        job = self._job
        for left in verdict.leftovers:
            listed = Residue(left.kind, left.description, station.tool.name, call.id, call.key)
            job.leftovers += ((left, listed),)
        intent = job.state.ledger and job.state.ledger.intents.get(call.key)
        if intent and not call.serves:
            # Only this host can see them end. To any other, the effect may land for ever.
            ends = asyncio.gather(*(it.ended for it in verdict.leftovers), return_exceptions=True)
            ends.add_done_callback(lambda _: intent.fall_quiet(job.now()))
