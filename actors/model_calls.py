"""A planner's calls to its model: each within its window and context, and retried if that helps."""

import asyncio
import logging
from collections.abc import Sequence
from math import inf
from typing import Any

import msgspec

from heeler.actors.breaker import Circuit
from heeler.actors.budget import LONGEST_PAUSE, NO_CALL, Pace, milliseconds
from heeler.actors.compaction import compact_after_overflow
from heeler.actors.conclusion import Question, next_question
from heeler.actors.errors import ModelError
from heeler.actors.events import ModelFailed, ModelReplied, ModelStarted
from heeler.actors.job import Job
from heeler.actors.model import Reply, Request, Respond, ToolSpec
from heeler.actors.sessions import whole_conversation
from heeler.actors.stops import Ending, Halt, out_of_time
from heeler.actors.streaming import TextStream, discard_text
from heeler.actors.task_state import MODEL
from heeler.actors.text import clean, clip
from heeler.supervisors.timing import Alarm

logger = logging.getLogger("heeler")


class Line(msgspec.Struct, frozen=True):
    """How tasks reach one model, and what they know of it together."""

    name: str
    respond: Respond
    pace: Pace
    circuit: Circuit
    provider: str


class ModelCalls:
    __slots__ = (
        "_alarm",
        "_began",
        "_caller",
        "_expired",
        "_halted",
        "_instructions",
        "_job",
        "_line",
        "_rest",
        "_text",
        "specs",
    )

    def __init__(self, job: Job, lines: Sequence[Line], instructions: str) -> None:
        self._job = job
        self._line, self._rest = lines[0], lines[1:]
        """Once it has fallen back, an attempt stays with that model, and so with its cache."""
        self._instructions = instructions
        self.specs: tuple[ToolSpec, ...] = ()
        self._text: TextStream | None = None
        self._alarm = Alarm(job.facilities.timers, self._expire)
        self._caller: asyncio.Task[Any] | None = None
        self._expired = self._halted = False
        self._began: float | None = None

    @property
    def busy(self) -> bool:
        return self._began is not None

    async def ask(self, repair: str | None = None) -> None:
        """Add a reply to the conversation, or raise `Halt`. `repair` finds fault with the last."""
        job, attempt = self._job, 0
        self._caller = self._caller or asyncio.current_task()
        question = next_question(job, repair, has_tools=bool(self.specs))
        while True:
            attempt += 1
            try:
                if job.state.strikes and job.suspects(MODEL):
                    async with job.facilities.trial:
                        error = await self._try_once(attempt, question)
                else:
                    error = await self._try_once(attempt, question)
                if error is None:
                    return
                await asyncio.sleep(self._failed(error, attempt))
            except Halt as halt:
                overflow = halt.ending.reason == "context_overflow"
                if overflow and compact_after_overflow(job):
                    question = next_question(job, repair, has_tools=bool(self.specs))
                elif self._rest and halt.ending.layer == "model" and not overflow:
                    self._line, self._rest = self._rest[0], self._rest[1:]
                else:
                    raise
                attempt = 0

    def halt(self, ending: Ending) -> None:
        """No call starts or counts from now on. The planner cancels the one under way."""
        self._halted, self._caller = True, None
        self._alarm.close()
        if self._began is not None:
            code = "task_timeout" if ending.layer == "task" else "cancelled"
            self._log_failure(code, ending.message, None)

    async def _try_once(self, attempt: int, question: Question) -> ModelError | None:
        job, line = self._job, self._line
        phase = line.circuit.phase if line.circuit.closed else await self._pass_breaker()
        fault = asked = None
        try:
            began = job.clock()
            due, layer = job.budget.window(began, job.limits.model, "model")
            self._log_start(attempt, question, began, due)
            if job.resumed:
                await job.log.commit()  # so that the log shows it, if this host dies too
            self._began, self._expired = began, False
            self._alarm.set(due)
            reply: Reply | ModelError
            try:
                reply = await line.respond(self._request(question))
            except asyncio.CancelledError:
                if self._caller is None or self._caller.cancelling() > self._expired:
                    raise  # not by the client, nor for the end of its window
                reply = ModelError("error", "The model's client cancelled itself.")
            except Exception as raised:
                reply = _as_model_error(raised)
            self._alarm.when = inf
            if self._halted:  # the client swallowed its cancellation, and the task has moved on
                raise asyncio.CancelledError
            if self._expired and self._caller is not None:
                self._caller.uncancel()
                reply = self._timeout(layer)
            if isinstance(reply, ModelError):
                fault = None if self._expired and layer != "model" else reply.retryable
                asked = reply.retry_after
                return reply
            fault = False
            self._log_reply(reply, began)
            return None
        finally:
            if fault or not line.circuit.calm:
                line.circuit.leave(phase, job.clock(), fault, asked)

    def _log_start(self, attempt: int, question: Question, now: float, due: float) -> None:
        """Raises `Halt` if the call may not start."""
        job, line, conversation = self._job, self._line, self._job.state.conversation
        if job.stopping:
            raise Halt(job.stopping)
        if self._halted or not job.budget.fits(now, line.pace):
            raise Halt(out_of_time(job.limits))
        last, note, repair = question.last, question.note, question.repair
        if note is not None and note == conversation.note:  # from an earlier try
            note, repair = None, False
        step, window = conversation.step + 1, milliseconds(due - now)
        job.log.record(
            ModelStarted(step, attempt, window, last, note, line.name, repair, line.provider)
        )

    def _request(self, question: Question) -> Request:
        job = self._job
        messages = whole_conversation(job) if job.earlier else job.state.conversation.messages
        return Request(
            self._instructions, tuple(messages), self.specs, not question.last, self._hear_text
        )

    async def _pass_breaker(self) -> int:
        """A task outwaits an open breaker if it can, unless it has seen the model fail itself."""
        job, circuit = self._job, self._line.circuit
        while (phase := await circuit.enter(job.clock)) is None:
            wait = circuit.open_for(job.clock())
            seen_failing = job.state.model_faults > job.limits.model_retries
            if (
                self._rest
                or seen_failing
                or not job.budget.can_wait(job.clock(), wait, self._line.pace, NO_CALL)
            ):
                message = f"The model has been failing, and is left alone for another {wait:.0f} s."
                if job.state.model_failure:
                    message += f" Its last failure: {job.state.model_failure}"
                self._log_failure("circuit_open", message, None)
                raise Halt(Ending("failed", "model", "circuit_open", message))
            await asyncio.sleep(wait)
        return phase

    def _hear_text(self, piece: str) -> None:
        if self._began is not None:
            self._text = self._text or TextStream(self._job)
            self._text.add(piece)

    def _close_text(self, *, whole: bool) -> None:
        if self._text is not None:
            self._text.close(whole=whole)
            self._text = None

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

    def _log_reply(self, reply: Reply, began: float) -> None:
        now, self._began = self._job.clock(), None
        self._line.pace.record(now, now - began)
        if self._text is not None:
            self._close_text(whole=True)
        step, elapsed = self._job.state.conversation.step + 1, milliseconds(now - began)
        self._job.log.record(
            ModelReplied(step, reply.message, reply.cut_short, reply.usage, elapsed)
        )

    def _failed(self, error: ModelError, attempt: int) -> float:
        """Return the wait before the next try, or raise `Halt`."""
        job, message, wait = self._job, clip(clean(self._job.hide(str(error))), 2_000), None
        retries_left = attempt <= job.limits.model_retries
        may_start_again = not self._rest and job.state.attempt < job.limits.attempts
        if self._rest and (error.retry_after or 0) > LONGEST_PAUSE:
            retries_left = False
        if error.retryable and (retries_left or may_start_again):
            pace = self._line.pace
            wait = job.budget.retry_in(job.clock(), attempt, pace, NO_CALL, error.retry_after)
            if wait is None:
                message += " There was no time for a retry."
        self._log_failure(error.code, message, wait)
        if wait is not None and retries_left:
            return wait
        if error.code == "task_timeout":
            raise Halt(out_of_time(job.limits))
        if error.code == "step_timeout":
            raise Halt(Ending("failed", "step", "timeout", message))
        ending = Ending("failed", "model", error.code, message)
        if wait is not None:
            ending = msgspec.structs.replace(ending, retry_from="last_step", pause=wait)
        raise Halt(ending)

    def _log_failure(self, code: str, message: str, wait: float | None) -> None:
        job, now = self._job, self._job.clock()
        elapsed = milliseconds(now - (now if self._began is None else self._began))
        self._began = None
        job.log.record(ModelFailed(job.state.conversation.step + 1, code, message, elapsed, wait))
        self._close_text(whole=False)
        discard_text(job)


def _as_model_error(error: Exception) -> ModelError:
    if isinstance(error, ModelError):
        return error
    message = f"{type(error).__name__}: {error}"
    if isinstance(error, (ConnectionError, TimeoutError)):
        return ModelError("connection_error", message, retryable=True)
    logger.error("A model client raised an unexpected error", exc_info=error)
    return ModelError("error", message)
