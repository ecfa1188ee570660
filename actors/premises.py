"""What a task's calls share: a folder, services and `ctx.state`."""

import asyncio
import os
from collections import defaultdict

import msgspec

from heeler.actors.events import CallProgress, StateChanged
from heeler.actors.folders import existing_folders, folder_of, remove_folders
from heeler.actors.records import Residue
from heeler.actors.requests import (
    FindService,
    ReadState,
    ServiceState,
    StartService,
    StateRequest,
    StateText,
    WriteState,
)
from heeler.actors.state import MAX_STATE
from heeler.supervisors.errors import Overloaded
from heeler.supervisors.options import nearest
from heeler.supervisors.processes.keeper import KeeperLink
from heeler.supervisors.processes.process import Process
from heeler.supervisors.processes.readiness import start_until_ready
from heeler.supervisors.scope import Leftover, Scope, ScopeClosed
from heeler.supervisors.timing import wait_until
lazy from heeler.actors.job import Job

_MAX_SERVICES = 32
_MAX_NAMES = 1_000


class Premises:
    """Made for a task when it first calls a tool that takes a `Context`."""

    __slots__ = ("_changes", "_job", "_scope", "_served_in", "_services", "_tmp", "_turns")

    def __init__(self, job: Job) -> None:
        self._job = job
        self._services: dict[str, tuple[StartService, Process]] = {}
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._scope: Scope | None = None
        self._changes: dict[str, str | None] = {}
        self._tmp = 0, ""
        self._served_in = 0

    @property
    def tmp(self) -> str:
        state = self._job.state
        if self._tmp[0] != state.attempt:
            self._tmp = state.attempt, folder_of(state, state.attempt)
        return self._tmp[1]

    @property
    def in_use(self) -> bool:
        """Whether this attempt has had files or services."""
        return self._served_in == self._job.state.attempt or os.path.lexists(self.tmp)

    def report(self, call_id: str, message: str) -> None:
        if self._job.log.needs == "owner":
            self._job.log.record(CallProgress(call_id, message))

    def use_state(self, request: StateRequest, version: int) -> StateText:
        job, values = self._job, self._job.state.values
        if version != job.log.version or job.log.needs != "owner":
            raise ScopeClosed(f"This call belongs to version {version} of its task, which is over.")
        if isinstance(request, ReadState):
            return StateText(values.get(request.name))
        if not isinstance(request, WriteState):
            return StateText(msgspec.json.encode(list(values)).decode())
        name, text = request.name, request.text
        if (secrets := job.facilities.secrets) and secrets.found_in(f"{name} {text}"):
            raise ValueError("ctx.state is kept in the journal, so it cannot hold a secret.")
        if text is not None:
            after = {**values, name: text}
            if len(after) > _MAX_NAMES or sum(map(len, (*after, *after.values()))) > MAX_STATE:
                raise Overloaded(
                    f"ctx.state holds {_MAX_NAMES:,} names and {MAX_STATE:,} characters at most."
                )
        job.state.apply(StateChanged({name: text}))
        self._changes[name] = text
        return StateText(text)

    def log_state(self) -> None:
        """Once for each try, so that a tool which writes in a loop cannot flood the journal."""
        if self._changes:
            self._job.log.record(StateChanged(self._changes))
            self._changes = {}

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
                timeout = self._job.budget.deadline - self._job.clock()
                launch = msgspec.structs.replace(
                    request.launch, timeout=timeout, grace=self._job.budget.grace
                )
                process = await start_until_ready(keeper, launch, request.ready, call)
                self._scope = self._scope or Scope(self._job.loop, lambda _: None)
                self._scope.hold(process)
                call.release(process)
                self._served_in = self._job.state.attempt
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
            process.stop(self._job.budget.grace)
            await process.wait()
        await asyncio.sleep(0)  # or a tool that polls the logs would keep them from being read
        return _state(process)

    def warn_services(self) -> None:
        """Start their grace now, so that it runs beside that of the calls."""
        for _, process in self._services.values():
            process.stop(self._job.budget.grace)

    async def stop_services(self) -> list[Leftover]:
        scope, self._scope, budget = self._scope, None, self._job.budget
        if scope is None:
            return []
        self._services.clear()
        self._turns.clear()
        return await scope.close(budget.grace, by=budget.stop_by(self._job.clock()))

    async def remove_files(self, *, last_attempt: int, by: float) -> None:
        job = self._job
        if folders := existing_folders(job.state, last_attempt=last_attempt):
            try:
                await wait_until(by, [job.loop.run_in_executor(None, remove_folders, folders)])
            except RuntimeError:  # Python is exiting, and starts no more threads
                remove_folders(folders)

    def files_left(self) -> list[Residue]:
        left = existing_folders(self._job.state, last_attempt=self._job.state.attempt)
        return [Residue("files", f"{folder} has not been removed.") for folder in left]


def _state(process: Process) -> ServiceState:
    return ServiceState(process.pid, not process.ended.done(), process.stdout.text())
