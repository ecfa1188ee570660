"""Runs a tool in a warm worker process."""

import time
from typing import Any

from heeler.actors.errors import WorkerError
from heeler.actors.text import first_line
from heeler.actors.tool import Pool, Tool
from heeler.actors.tries import Try
from heeler.actors.values import Value
from heeler.actors.verdict import Failure
from heeler.actors.worker_messages import FROM_WORKER, Done, Load, Run
from heeler.supervisors.address import Address
from heeler.supervisors.processes.keeper import Connect, KeeperLost
from heeler.supervisors.processes.process import ProcessEnded
from heeler.supervisors.processes.workers import Worker, WorkerPool
from heeler.supervisors.scope import Scope

WORKER_MODULE = "heeler.actors.worker_main"


class ToolPool:
    """The workers of one `Pool`, each with the code of all its tools."""

    def __init__(self, pool: Pool, keeper: Address) -> None:
        self._pool = pool
        self._keeper = keeper
        self._shipments: list[bytes] = []
        self._numbers: dict[Tool[..., Any], int] = {}
        self.workers = WorkerPool(self._start_worker, size=pool.size)

    def add(self, tools: list[Tool[..., Any]]) -> None:
        """Pack these tools for every worker. Raises `WorkerError` if they cannot be sent."""
        from heeler.actors.shipping import ship

        numbers = {tool: number for number, tool in enumerate(tools, len(self._numbers))}
        shipped = {
            number: (tool, tool.signature, tool.is_async, tool.package)
            for tool, number in numbers.items()
        }
        setup = None if self._shipments else self._pool.setup
        modules = [getattr(code, "__module__", "") for code in (*tools, setup)]
        try:
            self._shipments.append(ship((setup, shipped), modules))
        except Exception as error:
            names = ", ".join(tool.name for tool in tools)
            raise WorkerError(
                f"The code of {names} cannot be sent to a worker process: {error}. Build such "
                "objects in Pool(setup=...), or move the tool into an importable module."
            ) from error
        self._numbers.update(numbers)

    async def run(self, tool: Tool[..., Any], this: Try) -> Value | Failure:
        this.wait()
        try:
            worker = await self.workers.acquire()
        except (WorkerError, KeeperLost, OSError) as error:
            message = first_line(str(error))
            return Failure("start_failed", "worker", message, fault=True, trace=str(error))
        this.scope.hold(worker.process)
        this.begin()
        this.output = worker.process.stdout
        due = time.monotonic() + this.due - this.clock()
        worker.send(Run(self._numbers[tool], this.invoke.arguments, this.invoke.ticket, due))
        try:
            done: Done = await worker.receive()
        except ProcessEnded as death:
            return failure_of_death(death, this)
        if not done.left_work:  # otherwise it stays in the scope, which ends its whole tree
            this.printed, this.output = this.output.take() if this.output else "", None
            this.scope.release(worker.process)
            self.workers.release(worker)
        return done.failure or done.value or Failure("crashed", "worker", "No result was sent.")

    async def _start_worker(self, scope: Scope) -> Worker:
        keeper = await self._keeper.ask(Connect())
        worker = await Worker.launch(keeper, f"{WORKER_MODULE}:serve", FROM_WORKER)
        scope.hold(worker.process)
        try:
            await self._load(worker)
        except WorkerError:
            worker.process.stop(0)
            await worker.process.wait()
            raise
        return worker

    async def _load(self, worker: Worker) -> None:
        while worker.loads < len(self._shipments):
            worker.send(Load(self._shipments[worker.loads], self._pool.startup))
            worker.loads += 1
            try:
                error = (await worker.receive()).error
            except ProcessEnded as death:
                why = str(death.ended)
                if death.ended.cause == "deadline":
                    why = f"took more than startup={self._pool.startup:g} s"
                printed = worker.process.stdout.text()
                raise WorkerError(f"A worker {why} while starting.\n{printed}".strip()) from None
            if error:
                raise WorkerError(f"A worker could not load its tools or run `setup`.\n{error}")
        worker.process.stdout.take()


def failure_of_death(death: ProcessEnded, this: Try) -> Failure:
    cause = death.ended.cause
    if cause == "deadline":
        return this.timeout()
    if cause == "not_started":
        return Failure("start_failed", "process", f"{death}.", harmless=True)
    if cause in ("memory", "cpu"):
        return Failure(f"{cause}_limit", "process", f"{death}.")
    return Failure("crashed", "process", f"{death}.", fault=True)
