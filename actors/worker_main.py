"""What runs inside a worker process."""

import asyncio
import os
import pickle
import signal
import threading
import time
import traceback
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, cast

import msgspec

from heeler.actors.async_body import run_body
from heeler.actors.context import Context
from heeler.actors.faults import OwnFaults
from heeler.actors.requests import Notice, Request, StateRequest, StateText
from heeler.actors.signature import Signature
from heeler.actors.text import clean
from heeler.actors.ticket import Unavailable
from heeler.actors.values import Value, encode_value
from heeler.actors.verdict import ChildFailed, Failure, failure_from
from heeler.actors.worker_line import Line
from heeler.actors.worker_messages import Done, Load, Loaded, Run
from heeler.supervisors import scope as scopes
from heeler.supervisors.adoption import adopting
from heeler.supervisors.processes.countdown import Countdown
from heeler.supervisors.processes.strays import Strays
from heeler.supervisors.scope import Scope
from heeler.supervisors.timing import GRACE, resolve

_NO_DEPS = Unavailable(
    "This tool runs in a worker process, where the runtime's deps do not exist. "
    "Give it pool=Pool(setup=...) to build them there, or make it `async def`."
)
_NO_DETACHING = (
    "In a worker process nothing outlives its call. Start it in Pool(setup=...) or with "
    "ctx.service(), or run this tool on the loop."
)


class Shipped(NamedTuple):
    function: Callable[..., Any]
    signature: Signature
    is_async: bool
    package: str
    faults: OwnFaults


class _Terminated(BaseException):
    """Unwinds a tool that has deferred clean-up, when its worker gets SIGTERM."""


class _ToolWorker:
    """Runs one call at a time, and is the `Host` of its `Context`."""

    def __init__(self, line: Line, countdown: Countdown) -> None:
        self._line = line
        self._countdown = countdown
        self._pid = os.getpid()
        self._tools: dict[int, Shipped] = {}
        self._deps: object = _NO_DEPS
        self._open_http: Callable[[], Any]
        self._http: Any = None
        self._strays = Strays()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._ctx: Context | None = None
        self._fail: Callable[[BaseException], None] | None = None
        """Set while an async tool runs."""
        self._usual_sigterm: Any = None
        self._home = os.open(".", os.O_RDONLY)
        self._terminated = self._abandoned = self._in_plain_tool = False

    def serve(self) -> None:
        while order := self._line.next_order():
            answer = self._run(order) if isinstance(order, Run) else self._load(order)
            # If the tool forked, its child may have come back here too.
            if self._terminated or os.getpid() != self._pid:
                return
            self._line.send(answer)

    def ask(self, request: Request, then: Callable[[Any], Any]) -> Any:
        on_loop = self._fail is not None and asyncio._get_running_loop() is self._loop
        return (self._line.ask_async if on_loop else self._line.ask)(request, then)

    def ask_now(self, request: StateRequest) -> StateText:
        return cast(StateText, self._line.ask(request, lambda answer: answer))

    def tell(self, notice: Notice) -> None:
        self._line.send(notice)

    def http(self) -> Any:
        self._http = self._http or self._open_http()
        return self._http

    def expect_clean_up(self) -> None:
        if threading.current_thread() is not threading.main_thread():
            raise RuntimeError("In a worker, call ctx.defer() from the tool's own thread.")
        # Only now: without a handler, SIGTERM kills at once even inside C code.
        if self._usual_sigterm is None:
            self._usual_sigterm = signal.signal(signal.SIGTERM, self._terminate)

    def _terminate(self, *_: object) -> None:
        if os.getpid() != self._pid:
            os._exit(1)  # a fork of ours has no clean-up of its own
        self._terminated = True
        if self._ctx is not None:
            self._ctx._fence()
        if self._fail is not None:
            self._event_loop().call_soon_threadsafe(self._fail, RuntimeError("Terminated."))
        elif self._in_plain_tool:  # and not already on the way to its clean-up
            self._in_plain_tool = False
            raise _Terminated

    def _load(self, order: Load) -> Loaded:
        self._countdown.start(time.monotonic() + order.seconds, preparing=True)
        try:
            setup, tools, self._open_http = pickle.loads(order.shipment)
            self._tools.update(tools)
            if setup is not None:
                self._deps = setup()
                if asyncio.iscoroutine(self._deps):
                    self._deps = self._event_loop().run_until_complete(self._deps)
                os.dup2(here := os.open(".", os.O_RDONLY), self._home, inheritable=False)
                os.close(here)
        except BaseException:
            return Loaded(clean(traceback.format_exc()))
        finally:
            scopes.no_detaching = _NO_DETACHING
            self._strays.accept()
            self._countdown.clear()
        return Loaded()

    def _run(self, order: Run) -> Done:
        function, signature, is_async, package, faults = self._tools[order.tool]
        answer: Value | Failure
        ctx = None
        self._countdown.start(order.due)
        try:
            arguments = signature.bind(order.arguments)
            if order.ticket is not None and signature.context:
                ctx = Context(order.ticket, self._deps, order.due, time.monotonic, self, None)
                self._ctx = arguments[signature.context] = ctx
            if is_async:
                work = self._run_async(lambda: function(**arguments), ctx, package)
                answer = self._event_loop().run_until_complete(work)
            else:
                answer = self._run_plain(lambda: function(**arguments), package)
        except BaseException as error:
            answer = failure_from(error, faults)
        late = time.monotonic() >= order.due
        if ctx is not None:
            self._close(ctx)
        if late:
            return Done(None, left_work=True)
        left_work = self._abandoned or self._strays.found(package)
        if left_work and isinstance(answer, Failure):
            answer = msgspec.structs.replace(answer, harmless=False)  # that work is cut off midway
        os.fchdir(self._home)  # or the next tool's relative paths would lead elsewhere
        self._countdown.clear()
        return Done(answer, left_work)

    def _run_plain(self, call: Callable[[], object], package: str) -> Value:
        self._in_plain_tool = True
        try:
            value = encode_value(call())
            self._strays.wait_for_threads(package)
            return value
        finally:
            self._in_plain_tool = False

    def _close(self, ctx: Context) -> None:
        if not self._abandoned:
            ctx._unwind()
        if self._usual_sigterm is not None:
            signal.signal(signal.SIGTERM, self._usual_sigterm)
        ctx._fence()
        self._ctx = self._usual_sigterm = None

    async def _run_async(
        self, call: Callable[[], Awaitable[object]], ctx: Context | None, package: str
    ) -> Value:
        loop = asyncio.get_running_loop()
        finished: asyncio.Future[Value] = loop.create_future()

        def fail(error: BaseException) -> None:
            if not finished.done():
                finished.set_exception(error)

        async def lead() -> None:
            scope.enter()
            try:
                resolve(finished, await run_body(call(), ctx, scope, GRACE))
            except asyncio.CancelledError:
                fail(RuntimeError("The tool was cancelled from within."))
            except BaseException as error:
                fail(error)

        scope = Scope(loop, lambda error: fail(ChildFailed(error)), package)
        if ctx is not None:
            ctx._scope = scope
        self._fail = fail
        with adopting(loop):
            scope.lead = asyncio.Task(lead())
            try:
                return await finished
            finally:
                self._abandoned = bool(await scope.close(GRACE))
                self._fail = None

    def _event_loop(self) -> asyncio.AbstractEventLoop:
        """One loop for all calls, so that clients made by `setup` keep working."""
        if self._loop is None:
            self._loop = asyncio.new_event_loop()
        return self._loop


def serve(fd: int, countdown: Countdown) -> None:
    _ToolWorker(Line(fd), countdown).serve()
