"""A task that is one supervised call, with no model."""

import asyncio

from heeler.actors.budget import NO_CALL
from heeler.actors.ending import end_task
from heeler.actors.errors import JournalError, WorkerError
from heeler.actors.job import CALLER_LEFT, Ending, Job, out_of_time
from heeler.actors.model import Usage
from heeler.actors.records import CallRecord
from heeler.actors.text import first_line
from heeler.actors.tool_calls import ToolCalls
from heeler.actors.toolbox import Station

_RETURNED = Ending("completed", "tool", "returned", "The tool returned.")
_CRASHED = Ending("failed", "runtime", "crashed", "The call failed within Heeler.")
_NO_USAGE = Usage()


class SingleCall:
    """Runs in the caller's own task. With no conversation to carry on, it needs no planner."""

    __slots__ = ("_caller", "_interruption", "_job")

    def __init__(self, job: Job) -> None:
        self._job = job
        self._caller = asyncio.current_task()
        self._interruption: Ending | None = None

    def interrupt(self, ending: Ending) -> None:
        if self._caller is not None and self._interruption is None and not ending.after_calls:
            self._interruption = ending
            self._caller.cancel()

    async def run(self, name: str, arguments: str, station: asyncio.Future[Station]) -> None:
        """Returns or raises only once the call has stopped, and its final state is decided."""
        job, caller = self._job, self._caller
        tools = ToolCalls(job, {}, NO_CALL)
        ending = _CRASHED
        try:
            record = await tools.run_one(name, arguments, station)
            ending = (record.error and job.stopping) or self._judge(record)
        except JournalError as error:
            ending = Ending("failed", "journal", "write_failed", str(error))
            raise
        except WorkerError as error:
            ending = Ending("failed", "worker", "start_failed", first_line(str(error)))
            raise
        except asyncio.CancelledError:
            ending = self._interruption or CALLER_LEFT
            if not (self._interruption and caller) or caller.uncancel():
                raise  # not our own doing, so the caller must see it
        finally:
            self._caller = None
            await end_task(job, ending, tools, _NO_USAGE)

    def _judge(self, record: CallRecord) -> Ending:
        if record.error is None:
            return _RETURNED
        if record.error.stage == "task":
            return out_of_time(self._job.limits)
        return Ending("failed", record.error.stage, record.error.code, record.error.message)
