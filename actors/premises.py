"""What a task's calls share, and leave to be cleared when it ends: a folder and services."""

import asyncio
import os
import shutil
import tempfile
from collections import defaultdict
from pathlib import Path

import msgspec

from heeler.actors.budget import Budget
from heeler.actors.events import CallProgress
from heeler.actors.journal import TaskLog
from heeler.actors.records import Residue
from heeler.actors.requests import FindService, ServiceState, StartService
from heeler.supervisors.errors import Overloaded
from heeler.supervisors.options import nearest
from heeler.supervisors.processes.keeper import KeeperLink
from heeler.supervisors.processes.process import Process
from heeler.supervisors.processes.readiness import start_until_ready
from heeler.supervisors.scope import Scope
from heeler.supervisors.timing import Clock, wait_until

_MAX_SERVICES = 32


class Premises:
    """Made for a task when it first calls a tool that takes a `Context`."""

    def __init__(self, log: TaskLog, budget: Budget, clock: Clock) -> None:
        self._log = log
        self._budget = budget
        self._clock = clock
        # Nobody can guess the name, so whichever process needs the folder first can make it.
        self.tmp = f"{tempfile.gettempdir()}/heeler-{os.urandom(12).hex()}"
        self._services: dict[str, tuple[StartService, Process]] = {}
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._scope = Scope(asyncio.get_running_loop(), lambda _: None)

    def report(self, call_id: str, message: str) -> None:
        if not self._log.ended:
            self._log.add(CallProgress(call_id, message))

    async def start_service(
        self, request: StartService, keeper: KeeperLink, call: Scope
    ) -> ServiceState:
        """Until it is ready, a service belongs to the call that starts it."""
        name = request.name
        if name not in self._turns and len(self._turns) >= _MAX_SERVICES:
            raise Overloaded(f"A task may have {_MAX_SERVICES} services.")
        async with self._turns[name]:
            earlier, process = self._services.get(name, (None, None))
            if process is None or process.ended.done():
                # The warden's own limit holds even while our loop is blocked.
                timeout = self._budget.deadline - self._clock()
                launch = msgspec.structs.replace(
                    request.launch, timeout=timeout, grace=self._budget.grace
                )
                process = await start_until_ready(keeper, launch, request.ready, call)
                self._scope.hold(process)
                call.release(process)
                self._services[name] = request, process
            elif earlier is not None and earlier.launch != request.launch:
                raise ValueError(f"Service {name!r} is running another command. Stop it first.")
        return _state(process)

    async def find_service(self, request: FindService) -> ServiceState:
        if request.name not in self._services:
            hint = nearest(request.name, self._services)
            raise LookupError(f"This task has started no service {request.name!r}.{hint}")
        _, process = self._services[request.name]
        if request.stop:
            process.stop(self._budget.grace)
            await process.wait()
        return _state(process)

    def warn_services(self) -> None:
        """Start their grace now, so that it runs beside that of the calls."""
        for _, process in self._services.values():
            process.stop(self._budget.grace)

    async def clear(self) -> list[Residue]:
        residue, by = [], self._budget.stop_by(self._clock())
        if not self._scope.empty:
            leftovers = await self._scope.close(self._budget.grace, by=by)
            residue = [Residue(left.kind, left.description) for left in leftovers]
        self._scope.seal()
        if os.path.lexists(self.tmp):  # noqa: ASYNC240
            try:
                await wait_until(by, [self._log.loop.run_in_executor(None, _remove, self.tmp)])
            except RuntimeError:  # Python is exiting, and starts no more threads
                _remove(self.tmp)
            if os.path.lexists(self.tmp):  # noqa: ASYNC240
                residue.append(Residue("files", f"{self.tmp} has not been removed."))
        return residue


def _state(process: Process) -> ServiceState:
    return ServiceState(process.pid, not process.ended.done(), process.stdout.text())


def _remove(folder: str) -> None:
    try:
        # Build tools leave folders that nobody may write to.
        for parent, inner, _ in os.walk(folder):
            for path in (Path(parent, name) for name in inner):
                if not path.is_symlink():
                    path.chmod(0o700)
    except OSError:
        pass
    shutil.rmtree(folder, ignore_errors=True)
