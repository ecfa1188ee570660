"""Runs a tool in a warm worker process."""

import asyncio
import time
from functools import partial
from typing import Any

from heeler.actors.errors import WorkerError
from heeler.actors.function_tool import Tool
from heeler.actors.in_program import failure_of_death
from heeler.actors.requests import Notice
from heeler.actors.serving import hear, serve
from heeler.actors.text import clean, first_line
from heeler.actors.tool_pool import ToolPool
from heeler.actors.tries import Try
from heeler.actors.verdict import Failure
from heeler.actors.worker_messages import ERRORS, Answered, Ask, Done, Refused, Run, Withdraw
from heeler.supervisors.processes.process import ProcessEnded
from heeler.supervisors.processes.workers import Worker
from heeler.supervisors.scope import ScopeClosed


def run_in_worker(pool: ToolPool, tool: Tool[..., Any], this: Try) -> None:
    if not pool.workers.lend(_WorkerCall(pool, tool, this)):
        this.wait()


class _WorkerCall:
    """Waits for a worker, sends it the call, and serves its requests until it is done."""

    __slots__ = ("_pool", "_requests", "_this", "_tool", "_worker")

    def __init__(self, pool: ToolPool, tool: Tool[..., Any], this: Try) -> None:
        self._pool = pool
        self._tool = tool
        self._this = this
        self._requests: dict[int, asyncio.Task[None]] = {}

    @property
    def waiting(self) -> bool:
        return not self._this.stopping

    def refuse(self, error: Exception) -> None:
        message = first_line(str(error))
        self._this.complete(
            Failure("start_failed", "worker", message, fault=True, trace=str(error))
        )

    def take(self, worker: Worker) -> None:
        self._worker = worker
        self._this.scope.hold(worker.process)
        if self._pool.is_loaded(worker):
            self._send()
        else:
            self._this.wait()
            self._this.scope.spawn(self._load_and_send())

    async def _load_and_send(self) -> None:
        try:
            await self._pool.catch_up(self._worker)
        except WorkerError as error:
            self.refuse(error)
        else:
            self._send()

    def _send(self) -> None:
        this, worker = self._this, self._worker
        if this.begin():
            due = time.monotonic() + this.due - this.clock()
            invoke = this.invoke
            worker.send(Run(self._pool.numbers[self._tool], invoke.arguments, invoke.ticket, due))
            this.outputs = (worker.process.stdout,)
            worker.listener = self._hear

    def _hear(self, message: Done | Ask | Withdraw | Notice | ProcessEnded) -> None:
        this = self._this
        if this.stopping:
            if isinstance(message, Ask):
                self._turn_down(message.number)
            return  # the worker is being killed, and its result is too late
        if isinstance(message, Done):
            self._finish(message)
        elif isinstance(message, ProcessEnded):
            this.complete(failure_of_death(message, this))
        elif isinstance(message, Notice):
            hear(this, message)
        elif isinstance(message, Ask):
            task = self._requests[message.number] = this.scope.spawn(self._answer(message))
            task.add_done_callback(partial(self._close_request, message.number))
        elif message.number in self._requests:
            self._requests[message.number].cancel()

    def _finish(self, done: Done) -> None:
        this, worker = self._this, self._worker
        worker.listener = None
        if not done.left_work:  # otherwise it stays in the scope, which ends its whole tree
            this.printed, this.outputs = worker.process.stdout.take(), ()
            this.scope.release(worker.process)
            self._pool.workers.release(worker)
        this.complete(done.answer or this.timeout())

    async def _answer(self, ask: Ask) -> None:
        try:
            self._worker.send(Answered(ask.number, await serve(self._this, ask.request)))
        except Exception as error:
            kind = next(place for place, known in enumerate(ERRORS) if isinstance(error, known))
            self._worker.send(Refused(ask.number, kind, clean(str(error))))

    def _close_request(self, number: int, task: asyncio.Task[None]) -> None:
        del self._requests[number]
        if task.cancelled():
            self._turn_down(number)

    def _turn_down(self, number: int) -> None:
        self._worker.send(Refused(number, ERRORS.index(ScopeClosed), str(ScopeClosed())))
