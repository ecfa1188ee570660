"""An OS process as the child of a supervisor."""

import asyncio
from collections.abc import Mapping, Sequence

import msgspec

from heeler.supervisors.actor import Actor
from heeler.supervisors.processes.commands import (
    PathLike,
    check_argv,
    check_usage,
    describe_program,
)
from heeler.supervisors.processes.keeper import KeeperLink
from heeler.supervisors.processes.process import Process, ProcessEnded
from heeler.supervisors.processes.readiness import Ready, check_ready, start_until_ready


class ProgramStatus(msgspec.Struct, frozen=True):
    """A program's answer to any `ask`."""

    pid: int | None
    logs: str
    """The head and tail of what it has printed."""


class Program:
    """A factory for `Child`: `Child("cache", Program(["redis-server"], ready=6379))`.

    Exit status 0 is a normal exit, and anything else a failure. A stop is SIGTERM to its whole
    tree, and SIGKILL after the child's `shutdown` time. It dies with the host.

    Args:
        ready: A loopback port that it will listen on, or text that it will print.
        env: Added to a clean environment.
        memory: Bytes that its tree may hold.
        cpu: Seconds of CPU time that its tree may use.
    """

    def __init__(
        self,
        argv: Sequence[PathLike],
        *,
        ready: Ready = None,
        cwd: PathLike | None = None,
        env: Mapping[str, str] | None = None,
        memory: int | None = None,
        cpu: float | None = None,
    ) -> None:
        check_argv(argv)
        check_ready(ready)
        check_usage(memory, cpu)
        self._launch = describe_program(argv, cwd=cwd, env=env, memory=memory, cpu=cpu)
        self._ready = ready

    def __call__(self) -> Actor:
        return _Running(self)


class _Running(Actor):
    def __init__(self, program: Program) -> None:
        self._program = program
        self._keeper: KeeperLink | None = None
        self._process: Process | None = None

    async def on_start(self) -> None:
        self._grace = self._life.spec.shutdown
        launch = msgspec.structs.replace(self._program._launch, grace=self._grace)
        self._keeper = KeeperLink(self.fail)
        self._process = await start_until_ready(
            self._keeper, launch, self._program._ready, self.scope
        )
        self.spawn(self._follow(self._process))

    async def on_receive(self, message: object) -> ProgramStatus:
        assert self._process is not None
        return ProgramStatus(self._process.pid, self._process.stdout.text())

    async def on_stop(self) -> None:
        if self._process is not None:
            self._process.stop(self._grace)
            await self._process.wait()
        await self._close()

    async def on_failure(self, error: BaseException) -> None:
        await self._close()

    async def _close(self) -> None:
        if self._keeper is not None:
            await self._keeper.close(grace=0)

    async def _follow(self, process: Process) -> None:
        ended = await asyncio.shield(process.ended)
        if ended.cause == "exit" and ended.status == 0:
            self.stop()
        elif ended.cause != "order":
            raise ProcessEnded(process)
