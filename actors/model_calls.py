"""A planner's calls to its model: each within its window, and retried while that can help."""

import asyncio
import logging
from math import inf
from typing import Any

from heeler.actors.budget import NO_CALL, Pace, milliseconds
from heeler.actors.errors import ModelError
from heeler.actors.events import ModelFailed, ModelReplied, ModelStarted
from heeler.actors.job import Ending, Halt, Job, out_of_time
from heeler.actors.model import Reply, Request, Respond, Usage
from heeler.actors.text import clean, clip
from heeler.supervisors.timing import Alarm

logger = logging.getLogger("heeler")


class ModelCalls:
    __slots__ = (
        "_alarm",
        "_began",
        "_caller",
        "_expired",
        "_halted",
        "_job",
        "_pace",
        "_respond",
        "_step",
        "usage",
    )

    def __init__(self, job: Job, respond: Respond, pace: Pace) -> None:
        self._job = job
        self._respond = respond
        self._pace = pace
        self._alarm = Alarm(job.timers, self._expire)
        self._caller: asyncio.Task[Any] | None = None
        self._expired = self._halted = False
        self._step = 0
        self._began: float | None = None
        """Set while a call is under way."""
        self.usage = Usage()

    async def ask(self, request: Request, step: int) -> Reply:
        """Raises `Halt` if there can be no reply."""
        job, budget = self._job, self._job.budget
        self._step, attempt = step, 0
        self._caller = asyncio.current_task()
        while True:
            attempt += 1
            began = job.clock()
            if job.stopping:
                raise Halt(job.stopping)
            if self._halted or not budget.fits(began, self._pace):
                raise Halt(out_of_time(job.limits))
            due, layer = budget.window(began, job.limits.model, "model")
            last = not request.may_call_tools
            job.log.add(ModelStarted(step, attempt, milliseconds(due - began), last))
            self._began, self._expired = began, False
            self._alarm.set(due)
            try:
                reply = await self._respond(request)
                error = None
            except asyncio.CancelledError:
                if self._halted:
                    raise
                error = ModelError("error", "The model's client cancelled itself.")
            except Exception as raised:
                error = _as_model_error(raised)
            self._alarm.when = inf
            if self._halted:  # the client swallowed its cancellation, and the task has moved on
                raise asyncio.CancelledError
            if self._expired and self._caller is not None:
                self._caller.uncancel()
                error = self._timeout(layer)
            if error is None:
                return self._replied(reply, began)
            await asyncio.sleep(self._failed(error, attempt))

    def halt(self, ending: Ending) -> None:
        """No call starts or counts from now on. The planner cancels the one under way."""
        self._halted, self._caller = True, None
        self._alarm.close()
        if self._began is not None:
            code = "task_timeout" if ending.layer == "task" else "cancelled"
            self._log_failure(code, ending.message, None)

    def _expire(self) -> None:
        self._expired = True
        if self._caller is not None:
            self._caller.cancel()

    def _timeout(self, layer: str) -> ModelError:
        if layer == "model":
            message = f"The model did not reply within its limit of {self._job.limits.model:g} s."
            return ModelError("timeout", message, retryable=True)
        return ModelError(
            f"{layer}_timeout", f"The {layer}'s time ran out before the model replied."
        )

    def _replied(self, reply: Reply, began: float) -> Reply:
        now, self._began = self._job.clock(), None
        self._pace.record(now, now - began)
        used, total = reply.usage, self.usage
        self.usage = Usage(
            total.input_tokens + used.input_tokens, total.output_tokens + used.output_tokens
        )
        elapsed = milliseconds(now - began)
        self._job.log.add(ModelReplied(self._step, reply.message, reply.cut_short, used, elapsed))
        return reply

    def _failed(self, error: ModelError, attempt: int) -> float:
        """Return the wait before the next try, or raise `Halt`."""
        job, message, wait = self._job, clip(clean(str(error)), 2_000), None
        if error.retryable and attempt <= job.limits.model_retries:
            wait = job.budget.retry_in(job.clock(), attempt, self._pace, NO_CALL, error.retry_after)
            if wait is None:
                message += " There was no time for a retry."
        self._log_failure(error.code, message, wait)
        if wait is not None:
            return wait
        if error.code == "task_timeout":
            raise Halt(out_of_time(job.limits))
        if error.code == "step_timeout":
            raise Halt(Ending("failed", "step", "timeout", message))
        raise Halt(Ending("failed", "model", error.code, message))

    def _log_failure(self, code: str, message: str, wait: float | None) -> None:
        now = self._job.clock()
        elapsed = milliseconds(now - (now if self._began is None else self._began))
        self._began = None
        self._job.log.add(ModelFailed(self._step, code, message, elapsed, wait))


def _as_model_error(error: Exception) -> ModelError:
    if isinstance(error, ModelError):
        return error
    message = f"{type(error).__name__}: {error}"
    if isinstance(error, (ConnectionError, TimeoutError)):
        return ModelError("connection_error", message, retryable=True)
    logger.error("A model client raised an unexpected error", exc_info=error)
    return ModelError("error", message)
