"""The calls that a model asks for: checked, ordered, given a way forward, and recorded."""

import asyncio
from itertools import groupby

from heeler.actors import wording
from heeler.actors.budget import Pace, milliseconds
from heeler.actors.call import Call
from heeler.actors.events import CallEnded
from heeler.actors.job import Job
from heeler.actors.ledger import Intent, Ledger
from heeler.actors.permissions import permit
from heeler.actors.retrying import Retrier
from heeler.actors.second_best import from_shelf, may_stand_in, second_best
from heeler.actors.shelf import shelf_key
from heeler.actors.station import Station
from heeler.actors.stops import Ending
from heeler.actors.text import clip
from heeler.actors.values import Value, encode_value
from heeler.actors.verdict import Failure, Verdict
from heeler.supervisors.scope import Scope

NO_TIME = Failure("no_time", "task", "Not run: the task has too little time left.")
_NO_TIME_TO_GO_ON = Failure("no_time", "task", "It was interrupted, and no time is left to go on.")
_STEP_OVER = Failure("no_time", "step", "Not run: this step's time had run out.")


def _runs_beside_others(pair: tuple[Call, Station]) -> bool:
    """The deadline stands still while a person decides, so nothing else may run then."""
    tool = pair[1].tool
    return tool.effect == "read" and not (tool.guarded and any(it.approval for it in tool.chain))


def _is_hidden(job: Job, station: Station) -> bool:
    return job.state.vetted and station.tool.name not in job.state.tools


class ToolCalls:
    """Gives every call exactly one record, however it ends.

    To stop them: cancel the tasks that are in `run`, abort the dispatcher, then call `close`.
    """

    __slots__ = ("_job", "_model_pace", "_open", "retrier")

    def __init__(self, job: Job, model_pace: Pace) -> None:
        self._job = job
        self._model_pace = model_pace
        self._open: list[Call] = []
        self.retrier = Retrier(job, model_pace)
        job.tries = self.retrier.dispatcher

    async def run(self, scope: Scope | None = None) -> None:
        """Make the calls of the model's latest reply that have no result yet.

        Reads that are next to each other run side by side; all else runs in order.
        """
        calls = self._unanswered()
        if len(calls) == 1:
            return await self._make(calls[0], station) if (station := self._vet(calls[0])) else None
        runnable = [(call, found) for call in calls if (found := self._vet(call))]
        for reading, pairs in groupby(runnable, _runs_beside_others):
            group = list(pairs)
            if reading and len(group) > 1 and scope is not None:
                reads = [asyncio.Task(self._make(*pair), loop=self._job.loop) for pair in group]
                for read in reads:
                    scope.adopt(read)  # not spawned: its errors are for this task to deal with
                await asyncio.gather(*reads)
            else:
                for pair in group:
                    await self._make(*pair)

    def refuse(self, why: Failure) -> None:
        for call in self._unanswered():
            self._refuse(call, why)

    def close(self, ending: Ending) -> None:
        """End the calls that are still open, unless the next owner is to go on with them."""
        self.retrier.close(ending)
        for call in self._unanswered():
            verdict = call.verdict
            if verdict is None or (verdict.failure and verdict.failure.fault):
                # It was waiting for a try or a check, and not for an answer.
                verdict = Verdict(None, ending.failure, printed=verdict.printed if verdict else "")
            self._end(call, verdict)

    def _unanswered(self) -> list[Call]:
        if not self._open:
            job, exchange = self._job, self._job.state.conversation.exchange
            for number, asked in exchange.asked.items():
                if number not in exchange.results:
                    station = job.stations.get(asked.name)
                    call = Call(job, asked, f"{job.id}-{number}", number, station)
                    if reused := job.state.submitted.reuses:
                        call.key, call.outcome = reused, "unknown"
                    if job.resumed:
                        call.resume(job)
                    self._open.append(call)
        return self._open.copy()

    def _vet(self, call: Call) -> Station | None:
        """The station of a call that is well made. Any other is refused."""
        job, station = self._job, call.own
        if call.number - job.state.conversation.exchange.first_number >= job.limits.max_calls:
            message = f"Not run: a step may make {job.limits.max_calls} calls."
            self._refuse(call, Failure("too_many_calls", "validation", message))
        elif station is None or (station.tool.allow and _is_hidden(job, station)):
            names = clip(", ".join(job.state.tools) or "none", 2_000)
            message = f"There is no tool of this name. The tools are: {names}."
            self._refuse(call, Failure("unknown_tool", "validation", message))
        elif mistake := call.check(station):
            self._refuse(call, mistake)
        else:
            return station
        return None

    async def _make(self, call: Call, station: Station) -> None:
        job, state, tool = self._job, self._job.state, station.tool
        if job.stopping or state.restart:
            return None
        call.began, call.started_at = job.clock(), job.now()
        # Once one call has been skipped, the rest must be too: they may be halves of one action.
        if state.short_of_time or not job.budget.fits(call.began, station.pace, self._model_pace):
            return self._refuse(call, _NO_TIME_TO_GO_ON if call.attempts else NO_TIME)
        if call.began >= job.budget.horizon:
            return self._refuse(call, _STEP_OVER)

        if tool.guarded and tool.effect == "read" and (no := await permit(job, call, tool)):
            return self._refuse(call, no)
        if tool.cache_for and (
            kept := from_shelf(job, call, station, tool.cache_for, state.changed_at)
        ):
            call.source = "cache"
            return self._end(call, kept)
        if state.ledger is not None and tool.effect in ("keyed", "write") and not call.attempts:
            earlier = await self._consult(state.ledger, call)
            if isinstance(earlier, Failure):
                return self._refuse(call, earlier)
            if earlier is not None:
                call.take_up(earlier.started, earlier.outcome)
            if earlier is not None and earlier.outcome == "done":
                call.source = "replay"
                return self._end(call, Verdict(encode_value(earlier.value), None))
        if tool.guarded and tool.effect != "read" and (no := await permit(job, call, tool)):
            return self._refuse(call, no)

        verdict = await self.retrier.pursue(call, call.station or station)
        if verdict.failure is not None and may_stand_in(job, call, verdict.failure):
            self._end(call, *await second_best(job, self.retrier, call, station, verdict))
        else:
            self._end(call, verdict)
        if job.owed_hooks:
            await self.retrier.run_hooks()

    async def _consult(self, ledger: Ledger, call: Call) -> Intent | Failure | None:
        """Ask the ledger. If an unknown outcome is in the way, check that and ask again."""
        job, name = self._job, call.asked.name
        kin = job.stations[name].kin
        earlier = ledger.admit(name, call.digest, kin)
        if not isinstance(earlier, Failure):
            return earlier
        for intent in ledger.in_the_way(kin):
            if station := job.station_of(intent.started):
                await self.retrier.check(intent, station, at_once=False)
        return ledger.admit(name, call.digest, kin)

    def _refuse(self, call: Call, why: Failure) -> None:
        self._end(call, Verdict(None, why, started=False))

    def _end(self, call: Call, verdict: Verdict, cause: Failure | None = None) -> None:
        job, own, station, value = self._job, call.own, call.station, verdict.value
        if job.stopping and self.retrier.left_open(verdict):
            return
        reading = own is not None and own.tool.effect == "read"
        if station is not own and station and station.tool.effect == "read" and not reading:
            call.outcome = "none"  # what stood in has changed nothing
        record, digest = call.record(verdict, job.clock(), cause), ""
        if own is None or value is None or verdict.failure is not None:
            shown = wording.failure_text(record, job.state.conversation.failures.get(record.tool))
        else:
            shown = clip(value.text, own.tool.max_output)
            if verdict.note:
                shown = f"[{verdict.note}]\n{shown}"
            if record.source is not None:
                shown = wording.labelled(shown, record, (station or own).tool, verdict.age)
            if reading and not value.lost:
                digest = call.digest
                shown = self._note_read(call, own, value, record.value, shown)
        job.log.record(CallEnded(record, shown, digest, None, milliseconds(verdict.seconds)))
        self._open.remove(call)
        if own is not None and own.tool.guarded:
            job.follow_pause()  # it may have ended while it waited for a person
        if not reading:
            job.log.hurry()  # a crash must not make a known outcome unknown
        if station is not None and station.companions:
            self.retrier.owe_hook(call, verdict)

    def _note_read(self, call: Call, own: Station, value: Value, read: object, shown: str) -> str:
        state = self._job.state
        if own.shelf is not None and call.source is None:
            own.shelf.put(shelf_key(state.submitted, call.digest), value, call.started_at)
        earlier = state.conversation.latest_read(own.tool.name, call.digest)
        return wording.REPLACES + shown if earlier and earlier.value != read else shown
