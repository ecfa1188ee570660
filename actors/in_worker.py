"""Runs a tool in a warm worker process."""

import asyncio
import itertools
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from heeler.actors.errors import WorkerError
from heeler.actors.in_program import failure_of_death
from heeler.actors.requests import Progress
from heeler.actors.serving import report, serve
from heeler.actors.text import clean, first_line
from heeler.actors.tool import Pool, Tool
from heeler.actors.tries import Try
from heeler.actors.values import Value
from heeler.actors.verdict import Failure
from heeler.actors.worker_main import Shipped
from heeler.actors.worker_messages import (
    ERRORS,
    FROM_WORKER,
    Answered,
    Ask,
    Done,
    Load,
    Refused,
    Run,
    Withdraw,
)
from heeler.supervisors.address import Address
from heeler.supervisors.errors import Overloaded
from heeler.supervisors.processes.keeper import connect
from heeler.supervisors.processes.process import ProcessEnded
from heeler.supervisors.processes.workers import Worker, WorkerPool
from heeler.supervisors.scope import Scope, ScopeClosed

WORKER_MODULE = "heeler.actors.worker_main"


class ToolPool:
    """The workers of one `Pool`, each with the code of all its tools."""

    def __init__(self, pool: Pool, keeper: Address) -> None:
        self._pool = pool
        self._keeper = keeper
        self._shipments: list[bytes] = []
        self._numbers: dict[Tool[..., Any], int] = {}
        self._next_number = itertools.count()
        self.workers = WorkerPool(self._start_worker, size=pool.size, max_uses=pool.max_calls)

    async def add(self, tools: list[Tool[..., Any]]) -> None:
        """Return once a worker has loaded these tools. Raises `WorkerError` if it cannot."""
        numbers = {tool: next(self._next_number) for tool in tools}
        shipment = _pack(numbers, None if self._shipments else self._pool.setup)
        if not self._shipments:
            self._shipments.append(shipment)
            await self.workers.warm()
        else:
            # Tried on one worker first, since every later worker will have to load it.
            worker = await self.workers.acquire()
            await self._load(worker, [*self._shipments, shipment])
            self._shipments.append(shipment)
            self.workers.release(worker)
        self._numbers.update(numbers)

    async def run(self, tool: Tool[..., Any], this: Try) -> Value | Failure:
        try:
            worker = self.workers.take()
            if worker is None:
                this.wait()
                worker = await self.workers.acquire()
            this.scope.hold(worker.process)
            if worker.loads < len(self._shipments):  # tools have been added since it started
                this.wait()
                await self._load(worker, self._shipments)
        except (WorkerError, Overloaded, OSError) as error:
            message = first_line(str(error))
            return Failure("start_failed", "worker", message, fault=True, trace=str(error))
        this.begin()
        output = worker.process.stdout
        this.outputs = (output,)
        due = time.monotonic() + this.due - this.clock()
        worker.send(Run(self._numbers[tool], this.invoke.arguments, this.invoke.ticket, due))
        requests = None
        try:
            while not isinstance(done := await worker.receive(), Done):
                requests = requests or _Requests(worker, this)
                requests.handle(done)
        except ProcessEnded as death:
            return failure_of_death(death, this)
        if not done.left_work:  # otherwise it stays in the scope, which ends its whole tree
            this.printed, this.outputs = output.take() if output else "", ()
            this.scope.release(worker.process)
            self.workers.release(worker)
        return done.failure or done.value or Failure("crashed", "worker", "No result was sent.")

    async def _start_worker(self, scope: Scope) -> Worker:
        keeper, pool = await connect(self._keeper), self._pool
        entry = f"{WORKER_MODULE}:serve"
        worker = await Worker.launch(keeper, entry, FROM_WORKER, memory=pool.memory, cpu=pool.cpu)
        scope.hold(worker.process)
        await self._load(worker, self._shipments)
        return worker

    async def _load(self, worker: Worker, shipments: list[bytes]) -> None:
        """Send a worker the code that it lacks. If that fails, the worker is ended."""
        try:
            while worker.loads < len(shipments):
                worker.send(Load(shipments[worker.loads], self._pool.startup))
                worker.loads += 1
                if error := (await worker.receive()).error:
                    raise WorkerError(f"A worker could not load its tools or run `setup`.\n{error}")
        except ProcessEnded as death:
            why = str(death.ended)
            if death.ended.cause == "deadline":
                why = f"took more than startup={self._pool.startup:g} s"
            printed = worker.process.stdout.text()
            raise WorkerError(f"A worker {why} while starting.\n{printed}".strip()) from None
        except BaseException:
            worker.process.stop(0)
            await worker.process.wait()
            raise
        worker.process.stdout.take()


def _pack(numbers: dict[Tool[..., Any], int], setup: Callable[[], Any] | None) -> bytes:
    from heeler.actors.shipping import ship

    shipped = {
        number: Shipped(tool, tool.signature, tool.is_async, tool.package)
        for tool, number in numbers.items()
    }
    try:
        return ship((setup, shipped), [getattr(it, "__module__", "") for it in (*numbers, setup)])
    except Exception as error:
        names = ", ".join(tool.name for tool in numbers)
        raise WorkerError(
            f"The code of {names} cannot be sent to a worker process: {error}. Build such "
            "objects in Pool(setup=...), or move the tool into an importable module."
        ) from error


class _Requests:
    """Serves what a tool in a worker asks for, each request in a task of the try's scope."""

    def __init__(self, worker: Worker, this: Try) -> None:
        self._worker = worker
        self._this = this
        self._open: dict[int, asyncio.Task[None]] = {}

    def handle(self, message: Ask | Withdraw | Progress) -> None:
        if isinstance(message, Progress):
            report(self._this, message)
        elif isinstance(message, Ask):
            task = self._open[message.number] = self._this.scope.spawn(self._answer(message))
            task.add_done_callback(partial(self._close, message.number))
        elif message.number in self._open:
            self._open[message.number].cancel()

    async def _answer(self, ask: Ask) -> None:
        try:
            self._worker.send(Answered(ask.number, await serve(self._this, ask.request)))
        except Exception as error:
            kind = next(place for place, known in enumerate(ERRORS) if isinstance(error, known))
            self._worker.send(Refused(ask.number, kind, clean(str(error))))

    def _close(self, number: int, task: asyncio.Task[None]) -> None:
        del self._open[number]
        if task.cancelled():
            self._worker.send(Refused(number, ERRORS.index(ScopeClosed), str(ScopeClosed())))
