"""A task that is one supervised call, with no model."""

import asyncio

from heeler.actors.budget import NO_CALL
from heeler.actors.ending import end_task
from heeler.actors.errors import JournalError, WorkerError
from heeler.actors.final_state import suspend
from heeler.actors.job import Job
from heeler.actors.records import CallRecord
from heeler.actors.station import Station
from heeler.actors.stops import CALLER_LEFT, SUSPENDED, Ending, journal_failed, no_deps, out_of_time
from heeler.actors.text import first_line
from heeler.actors.tool_calls import NO_TIME, ToolCalls
from heeler.supervisors.actor import Actor
from heeler.supervisors.timing import wait_until

_RETURNED = Ending("completed", "tool", "returned", "The tool returned.")
_CRASHED = Ending("failed", "runtime", "crashed", "The call failed within Heeler.")


class SingleCall:
    """Runs in the caller's own task. With no conversation to carry on, it needs no planner."""

    __slots__ = ("_caller", "_interruption", "_job", "_when_cancelled")

    def __init__(self, job: Job, when_cancelled: Ending = CALLER_LEFT) -> None:
        self._job = job
        self._caller = asyncio.current_task()
        self._interruption: Ending | None = None
        self._when_cancelled = when_cancelled
        job.on_interrupt = self._interrupt

    async def run(self, station: asyncio.Future[Station] | None = None) -> None:
        """Returns or raises only once the call has stopped.

        `station` may still be getting ready, which counts against the deadline.
        """
        job, caller = self._job, self._caller
        tools = ToolCalls(job, NO_CALL)
        ending = _CRASHED
        try:
            if job.state.submitted.key is not None:
                await job.log.commit()  # the key may turn out to be taken
            if job.facilities.task_deps is not None and (why := await job.build_deps()):
                job.stopping = no_deps(why)
            if station is not None and not station.done():
                await wait_until(job.budget.cutoff, [station])
            if station is not None and station.done():
                job.stations = {job.state.submitted.agent: station.result()}
            await tools.run() if job.stations else tools.refuse(NO_TIME)
            ending = self._judge(job.state.records[0] if job.state.records else None)
        except JournalError as error:
            ending = job.stopping or journal_failed(error)
            if job.stopping is None:
                raise
        except WorkerError as error:
            ending = Ending("failed", "worker", "start_failed", first_line(str(error)))
            raise
        except asyncio.CancelledError:
            ending = self._interruption or self._when_cancelled
            if not (self._interruption and caller) or caller.uncancel():
                raise  # not our own doing, so the caller must see it
        finally:
            self._caller = None
            await end_task(job, ending, tools)

    def _interrupt(self, ending: Ending) -> None:
        waits = ending.after_calls and self._job.state.awaiting is None
        if self._caller is not None and self._interruption is None and not waits:
            self._interruption = ending
            if self._caller is not asyncio.current_task():  # which sees `job.stopping` by itself
                self._caller.cancel()

    def _judge(self, record: CallRecord | None) -> Ending:
        job = self._job
        if record is None:
            return job.stopping or _CRASHED
        if record.error is None or record.status == "degraded":
            return _RETURNED
        if job.stopping and not job.suspending:
            return job.stopping
        if record.error.stage == "task":
            return out_of_time(job.limits)
        return Ending("failed", record.error.stage, record.error.code, record.error.message)


class ResumedCall(Actor):
    """Stands in for a caller that has gone with its host."""

    def __init__(self, job: Job) -> None:
        self._job: Job | None = job

    async def on_start(self) -> None:
        job, self._job = self._job, None
        assert job is not None
        await SingleCall(job, SUSPENDED).run()
        self.stop()

    async def on_failure(self, error: BaseException) -> None:
        if self._job is not None:  # it was killed before it started
            suspend(self._job, SUSPENDED)
