"""What a running tool knows about its call, and may ask of the runtime."""

import asyncio
import inspect
import logging
from collections.abc import Callable, Coroutine, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, cast

import msgspec

from heeler.actors.handles import Lock, Service
from heeler.actors.requests import (
    Completed,
    Exec,
    FindService,
    Progress,
    Request,
    StartService,
    StateRequest,
    StateText,
)
from heeler.actors.state import State
from heeler.actors.text import clean, clip
from heeler.actors.ticket import Host, Ticket, Unavailable
from heeler.supervisors.options import check_count, check_seconds
from heeler.supervisors.processes.commands import PathLike, describe_program
from heeler.supervisors.processes.readiness import Ready, check_ready
from heeler.supervisors.scope import Scope, ScopeClosed
from heeler.supervisors.timing import Clock

logger = logging.getLogger("heeler")


NO_TASK = "A health check belongs to no task, so it has no folder, state, locks or services."

_MAX_KEEP = 16 * 2**20
_PROGRESS_BURST = 100
_PROGRESS_PER_SECOND = 10


class Context:
    """Given to a tool whose first parameter is annotated `Context`.

    In an `async def` tool, await `exec` and `service`; in a plain one they block. When the call is
    over, or its time is up, whatever could act on the world raises `ScopeClosed`.
    """

    __slots__ = (
        "_clock",
        "_deferred",
        "_deps",
        "_due",
        "_host",
        "_reports_paid_until",
        "_scope",
        "_state",
        "_ticket",
    )

    def __init__(
        self,
        ticket: Ticket,
        deps: object,
        due: float,
        clock: Clock,
        host: Host,
        scope: Scope | None,
    ) -> None:
        self._ticket = ticket
        self._deps = deps
        self._due = due
        self._clock = clock
        self._host = host
        self._scope = scope
        self._deferred: list[Callable[[], object]] = []
        self._reports_paid_until = float("-inf")
        self._state: State | None = None

    @property
    def key(self) -> str:
        """The idempotency key: the same for every try of one intent, and for nothing else."""
        return self._ticket.key

    @property
    def task_id(self) -> str:
        return self._ticket.task_id

    @property
    def version(self) -> int:
        """Rises with each attempt and each change of owner. Every event carries it too."""
        return self._ticket.version

    @property
    def user(self) -> str | None:
        return self._ticket.user

    @property
    def data(self) -> Any:
        """A copy of the `data` that the task was submitted with."""
        return msgspec.json.decode(self._ticket.data)

    @property
    def remaining(self) -> float:
        """Seconds until this try is stopped."""
        return max(self._due - self._clock(), 0.0)

    @property
    def cancelled(self) -> bool:
        """Whether the call has been told to stop. A tool in a thread has to check this."""
        return self._clock() >= self._due

    @property
    def deps(self) -> Any:
        """The runtime's `deps` or the task's; in a worker, what its pool's `setup` returned."""
        self._check()
        if isinstance(self._deps, Unavailable):
            raise RuntimeError(self._deps.why)
        return self._deps

    @property
    def tmp(self) -> Path:
        """A private folder that the task's calls share. It is removed when the attempt ends."""
        self._check()
        if not self._ticket.tmp:
            raise RuntimeError(NO_TASK)
        folder = Path(self._ticket.tmp)
        folder.mkdir(mode=0o700, exist_ok=True)
        return folder

    @property
    def state(self) -> State:
        """A dict of JSON values for the task. It is cut back with the conversation."""
        self._check()
        if self._state is None:
            self._state = State(self._ask_state)
            self._deferred.insert(0, self._write_state_back)
        return self._state

    @property
    def http(self) -> Any:
        """An aiohttp client with this tool's limits, which sends a `keyed` tool's key."""
        self._check()
        if self._scope is None:
            raise TypeError(
                "ctx.http needs an event loop: make this tool `async def`. With "
                "isolation='process' it can still be killed."
            )
        return self._host.http().client(self, self._ticket)

    def lock(self, name: str) -> Lock:
        """A lock for all runtimes on this store. It is released at the latest when the try ends.

        If it is lost, because the runtime's lease ran out, the try is stopped.
        """
        if not isinstance(name, str) or not 0 < len(name) <= 1_000 or clean(name) != name:
            raise TypeError(f"A lock's name is a string of 1 to 1,000 characters; got {name!r}.")
        return Lock(self, name)

    def spawn[T](self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Start a task that is part of this call. If it fails, the call fails."""
        try:
            self._check()
            if self._scope is None:
                raise TypeError("ctx.spawn() needs an event loop: make this tool `async def`.")
        except Exception:
            work.close()
            raise
        return self._scope.spawn(work)

    def exec(
        self,
        argv: Sequence[PathLike],
        *,
        input: str | bytes | None = None,  # noqa: A002 (as in subprocess.run)
        cwd: PathLike | None = None,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
        keep: int = 2**20,
    ) -> Completed:
        """Run a program. Its whole tree is gone when this returns, or when the call is stopped.

        `env` adds to a clean environment. Of each stream, the first and last `keep` bytes are kept.
        Raises TimeoutError after `timeout`, and ChildProcessError if the program cannot start.
        """
        self._check()
        check_seconds("timeout", timeout, optional=True)
        check_count("keep", keep, most=_MAX_KEEP)
        launch = describe_program(argv, cwd=cwd, env=env, timeout=timeout, stdin=input)
        return cast(Completed, self._host.ask(Exec(launch, keep), lambda completed: completed))

    def service(
        self,
        name: str,
        argv: Sequence[PathLike] | None = None,
        *,
        ready: Ready = None,
        cwd: PathLike | None = None,
        env: Mapping[str, str] | None = None,
    ) -> Service:
        """Start a program that lives until the attempt ends, unless it is running already.

        Returns once it is `ready`: a loopback port that it listens on, or text that it prints.
        Without `argv`, this finds a service that an earlier call started, or raises LookupError.
        """
        self._check()
        check_ready(ready)
        if not isinstance(name, str):
            raise TypeError(f'Write ctx.service("name", ["program", ...]); got {name!r} first.')
        request: Request = FindService(name)
        if argv is not None:
            request = StartService(name, describe_program(argv, cwd=cwd, env=env), ready)
        return cast(Service, self._host.ask(request, partial(Service, self, name)))

    def defer(self, clean_up: Callable[..., object], /, *args: Any, **kwargs: Any) -> None:
        """Call this when the try ends, however it ends, newest first. An error in it is logged.

        An async tool may defer async functions. After a stop, they all share the grace.
        """
        self._check()
        if not callable(clean_up):
            raise TypeError("Write ctx.defer(function, *args), not ctx.defer(function(*args)).")
        if self._scope is None and inspect.iscoroutinefunction(clean_up):
            raise TypeError("Only an `async def` tool can defer an async function.")
        self._host.expect_clean_up()
        self._deferred.append(partial(clean_up, *args, **kwargs))

    def progress(self, message: str) -> None:
        """Tell listeners how it is going. Past a burst of 100, ten a second are kept."""
        self._check()
        now = self._clock()
        paid_until = max(self._reports_paid_until, now) + 1 / _PROGRESS_PER_SECOND
        if paid_until - now < (_PROGRESS_BURST + 0.5) / _PROGRESS_PER_SECOND:
            self._reports_paid_until = paid_until
            self._host.tell(Progress(clip(clean(str(message)), 1_000)))

    def _check(self) -> None:
        if self.cancelled:
            raise ScopeClosed

    def _ask_state(self, request: StateRequest) -> StateText:
        self._check()
        return self._host.ask_now(request)

    def _write_state_back(self) -> None:
        if self._state is not None and not self.cancelled:
            self._state._write_back()

    def _move_due(self, due: float) -> None:
        self._due = due

    def _fence(self) -> None:
        self._due = float("-inf")

    def _unwind(self) -> None:
        while self._deferred:
            try:
                self._deferred.pop()()
            except Exception:
                logger.exception("A deferred clean-up of call %s failed", self.key)

    async def _unwind_async(self) -> None:
        while self._deferred:
            try:
                if inspect.isawaitable(cleaning := self._deferred.pop()()):
                    await cleaning
            except asyncio.CancelledError:
                pass  # the grace has run out, but the remaining ones are still owed their turn
            except Exception:
                logger.exception("A deferred clean-up of call %s failed", self.key)
