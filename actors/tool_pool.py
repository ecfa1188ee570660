"""The worker processes of one pool, and the code that they are loaded with."""

import itertools
from collections.abc import Callable
from typing import Any

from heeler.actors.errors import WorkerError
from heeler.actors.function_tool import Tool
from heeler.actors.tool import Pool
from heeler.actors.worker_messages import FROM_WORKER, Load
from heeler.supervisors.address import Address
from heeler.supervisors.processes.keeper import connect
from heeler.supervisors.processes.pool import WorkerPool
from heeler.supervisors.processes.process import ProcessEnded
from heeler.supervisors.processes.workers import Worker
from heeler.supervisors.scope import Scope
lazy from heeler.actors.shipping import ship
lazy from heeler.actors.worker_main import Shipped

WORKER_MODULE = "heeler.actors.worker_main"


class ToolPool:
    def __init__(self, pool: Pool, keeper: Address, open_http: Callable[[], Any]) -> None:
        self._open_http = open_http
        self._pool = pool
        self._keeper = keeper
        self._shipments: list[bytes] = []
        self.numbers: dict[Tool[..., Any], int] = {}
        self._next_number = itertools.count()
        self.workers = WorkerPool(self._start_worker, size=pool.size, max_uses=pool.max_calls)

    async def add(self, tools: list[Tool[..., Any]]) -> None:
        """Return once a worker has loaded these tools. Raises `WorkerError` if it cannot."""
        numbers = {tool: next(self._next_number) for tool in tools}
        shipment = _pack(numbers, None if self._shipments else self._pool.setup, self._open_http)
        if not self._shipments:
            self._shipments.append(shipment)
            await self.workers.warm()
        else:
            # Tried on one worker first, since every later worker will have to load it.
            worker = await self.workers.acquire()
            await self._load(worker, [*self._shipments, shipment])
            self._shipments.append(shipment)
            self.workers.release(worker)
        self.numbers.update(numbers)

    def is_loaded(self, worker: Worker) -> bool:
        """False if tools have been added since it started."""
        return worker.loads == len(self._shipments)

    async def catch_up(self, worker: Worker) -> None:
        await self._load(worker, self._shipments)

    async def _start_worker(self, scope: Scope) -> Worker:
        keeper, pool = await connect(self._keeper), self._pool
        entry = f"{WORKER_MODULE}:serve"
        worker = await Worker.launch(keeper, entry, FROM_WORKER, memory=pool.memory, cpu=pool.cpu)
        scope.hold(worker.process)
        await self.catch_up(worker)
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


def _pack(
    numbers: dict[Tool[..., Any], int], setup: Callable[[], Any] | None, open_http: object
) -> bytes:
    shipped = {
        number: Shipped(tool, tool.signature, tool.is_async, tool.package, tool.faults)
        for tool, number in numbers.items()
    }
    try:
        return ship(
            (setup, shipped, open_http), [getattr(it, "__module__", "") for it in (*numbers, setup)]
        )
    except Exception as error:
        names = ", ".join(tool.name for tool in numbers)
        raise WorkerError(
            f"The code of {names} cannot be sent to a worker process: {error}. Build such "
            "objects in Pool(setup=...), or move the tool into an importable module."
        ) from error
