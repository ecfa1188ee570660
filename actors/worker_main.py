"""What runs inside a worker process."""

import asyncio
import os
import pickle
import time
import traceback
from collections.abc import Awaitable, Callable
from typing import Any

from heeler.actors.context import Context, Unavailable
from heeler.actors.signature import Signature
from heeler.actors.text import clean
from heeler.actors.values import Value, encode_value
from heeler.actors.verdict import ChildFailed, Failure, failure_from
from heeler.actors.worker_messages import TO_WORKER, Done, Load, Loaded, Run
from heeler.supervisors.adoption import adopting
from heeler.supervisors.processes.countdown import Countdown
from heeler.supervisors.processes.frames import Channel
from heeler.supervisors.processes.strays import Strays
from heeler.supervisors.scope import Scope
from heeler.supervisors.timing import GRACE, resolve

_NO_DEPS = Unavailable(
    "This tool runs in a worker process, where the runtime's deps do not exist. "
    "Give it pool=Pool(setup=...) to build them there, or make it `async def`."
)

Shipped = tuple[Callable[..., Any], Signature, bool, str]
"""A tool's function, its signature, whether it is async, and its package."""


class _ToolWorker:
    def __init__(self, countdown: Countdown) -> None:
        self._countdown = countdown
        self._tools: dict[int, Shipped] = {}
        self._deps: object = _NO_DEPS
        self._strays = Strays()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._abandoned = False

    def load(self, order: Load) -> Loaded:
        self._countdown.start(time.monotonic() + order.seconds)
        try:
            setup, tools = pickle.loads(order.shipment)
            self._tools.update(tools)
            if setup is not None:
                self._deps = setup()
                if isinstance(self._deps, Awaitable):
                    self._deps = self._event_loop().run_until_complete(self._deps)
        except BaseException:
            return Loaded(clean(traceback.format_exc()))
        finally:
            self._strays.accept()
            self._countdown.clear()
        return Loaded()

    def run(self, order: Run) -> Done:
        function, signature, is_async, package = self._tools[order.tool]
        value: Value | None = None
        failure: Failure | None = None
        ctx = Context(order.ticket, self._deps, order.due, time.monotonic, None)
        self._countdown.start(order.due)
        try:
            arguments = signature.bind(order.arguments)
            if signature.context:
                arguments[signature.context] = ctx
            if is_async:
                work = self._run_async(lambda: function(**arguments), ctx, package)
                value = self._event_loop().run_until_complete(work)
            else:
                value = encode_value(function(**arguments))
        except BaseException as error:
            failure = failure_from(error)
        ctx._fence()
        left_work = self._abandoned or self._strays.found(package)
        self._countdown.clear()
        return Done(value, failure, left_work)

    async def _run_async(
        self, call: Callable[[], Awaitable[object]], ctx: Context, package: str
    ) -> Value:
        loop = asyncio.get_running_loop()
        finished: asyncio.Future[Value] = loop.create_future()

        def fail(error: BaseException) -> None:
            if not finished.done():
                finished.set_exception(error)

        async def lead() -> None:
            scope.enter()
            try:
                value = encode_value(await call())
                await scope.join()
            except asyncio.CancelledError:
                fail(RuntimeError("The tool was cancelled from within."))
            except (Exception, SystemExit) as error:
                fail(error)
            else:
                resolve(finished, value)

        ctx._scope = scope = Scope(loop, lambda error: fail(ChildFailed(error)), package)
        with adopting(loop):
            scope.lead = asyncio.Task(lead())
            try:
                return await finished
            finally:
                self._abandoned = bool(await scope.close(GRACE))

    def _event_loop(self) -> asyncio.AbstractEventLoop:
        """One loop for all calls, so that clients made by `setup` keep working."""
        if self._loop is None:
            self._loop = asyncio.new_event_loop()
        return self._loop


def serve(fd: int, countdown: Countdown) -> None:
    channel = Channel(fd, TO_WORKER)
    worker = _ToolWorker(countdown)
    pid = os.getpid()
    while True:
        try:
            order = channel.receive()
        except EOFError:
            return
        answer = worker.run(order) if type(order) is Run else worker.load(order)
        if os.getpid() != pid:
            return  # the tool forked, and its child came back here too
        channel.send(answer)
