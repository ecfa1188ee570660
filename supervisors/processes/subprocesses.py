"""Puts the children of asyncio's own subprocess calls into the scope of the work that made them."""

import asyncio
import signal
from collections.abc import Callable, Coroutine
from math import inf
from typing import Any, Literal

from heeler.supervisors.processes.sessions import Session
from heeler.supervisors.scope import Scope, owning_scope
from heeler.supervisors.timing import clock_of, wait_until, wake

_RECHECK = 1.0

Creation = Coroutine[Any, Any, tuple[asyncio.SubprocessTransport, Any]]


def adopting_subprocesses(create: Callable[..., Creation]) -> Callable[..., Creation]:
    async def create_in_scope(*args: Any, **options: Any) -> Any:
        scope = owning_scope()
        if scope is None:
            return await create(*args, **options)
        scope.check_open()
        # A session leader cannot change its group, which is what these two options are used for.
        if options.get("preexec_fn") is None and options.get("process_group") is None:
            options["start_new_session"] = True
        child = _Adopted(create(*args, **options), scope)
        scope.hold(child)
        try:
            return await asyncio.shield(child.created)
        except asyncio.CancelledError:
            child.stop(0)
            raise

    return create_in_scope


class _Adopted:
    kind: Literal["process"] = "process"

    def __init__(self, creation: Creation, scope: Scope) -> None:
        self._loop = asyncio.get_running_loop()
        self._clock = clock_of(self._loop)
        self._pid: int | None = None
        self._session: Session | None = None
        self._kill_at = inf
        self._stopping: asyncio.Future[None] = self._loop.create_future()
        # In a task of its own, so that we learn the pid even if the caller is cancelled.
        self.created = asyncio.Task(creation, loop=self._loop)
        self.ended = asyncio.Task(self._oversee(scope.guard), loop=self._loop)

    def __str__(self) -> str:
        return f"subprocess {self._pid} is not confirmed dead"

    @property
    def running(self) -> bool:
        return bool(self._session.members()) if self._session else not self.ended.done()

    def stop(self, grace: float) -> None:
        self._kill_at = min(self._kill_at, self._clock() + grace)
        wake(self._stopping)

    async def _oversee(self, guarding: Callable[[int], Coroutine[Any, Any, None]] | None) -> None:
        try:
            transport, _ = await self.created
        except Exception:
            return  # the caller has it
        self._pid = pid = transport.get_pid()
        session = self._session = Session(pid)
        guard = asyncio.Task(guarding(pid), loop=self._loop) if guarding else None
        try:
            # Nothing tells us when a session is empty. It is looked at now and then, so that a
            # long-lived actor does not keep an entry for each process that it ever ran.
            while self._kill_at == inf:
                await wait_until(self._clock() + _RECHECK, [self._stopping])
                if self._kill_at == inf and not session.members():
                    return
            if session.send(signal.SIGTERM, signal.SIGCONT):
                await self._outwait(session)
                transport.close()
        finally:
            if guard is not None:
                guard.cancel()
            session.send(signal.SIGKILL)  # there is nobody left, unless we were cancelled

    async def _outwait(self, session: Session) -> None:
        pause = 0.001
        while session.members():
            if self._clock() >= self._kill_at:
                session.send(signal.SIGKILL)
            await asyncio.sleep(pause)
            pause = min(pause * 2, 0.008)
