"""One try of one call: its clock, its scope, and its end."""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec

from heeler.actors.context import Context, Ticket
from heeler.actors.tool import BaseTool
from heeler.actors.values import Value
from heeler.actors.verdict import ChildFailed, Failure, Verdict, failure_from
from heeler.supervisors.processes.capture import Capture
from heeler.supervisors.scope import CONFIRM, Leftover, Scope
from heeler.supervisors.timing import Alarm, Clock


class Invoke(msgspec.Struct, frozen=True):
    """Asks an executor for one try. The answer is a `Verdict`."""

    call_id: str
    arguments: str
    ticket: Ticket
    deps: Any
    horizon: float
    """When the step or task ends. Unlike the tool's timeout, it runs while the try waits."""
    horizon_layer: str
    grace: float
    give_up_at: float
    variables: contextvars.Context
    """The submitter's, so that the host's logging and tracing follow the call."""


Runner = Callable[["Try"], Awaitable[Value | Failure]]
"""Runs the tool in its place, calling `Try.begin` just before the tool's own code starts."""


class Try:
    __slots__ = (
        "_alarm",
        "_began",
        "_context",
        "_failure",
        "_layer",
        "_on_end",
        "_owner",
        "_slot",
        "_sweeper",
        "_value",
        "clock",
        "due",
        "invoke",
        "loop",
        "output",
        "printed",
        "scope",
        "started",
        "tool",
    )

    def __init__(
        self,
        tool: BaseTool,
        invoke: Invoke,
        runner: Runner,
        slots: asyncio.Semaphore | None,
        owner: Scope,
        clock: Clock,
        on_end: Callable[[str, Verdict], None],
    ) -> None:
        self.tool = tool
        self.invoke = invoke
        self.clock = clock
        self.loop = loop = asyncio.get_running_loop()
        self.due = invoke.horizon
        self.started = False
        self.output: Capture | None = None
        """That of the process at work, to report if the try is cut short."""
        self.printed = ""
        self._layer = invoke.horizon_layer
        self._owner = owner
        self._on_end = on_end
        self._began: float | None = None
        self._context: Context | None = None
        self._slot: asyncio.Semaphore | None = None
        self._value: Value | None = None
        self._failure: Failure | None = None
        self._sweeper: asyncio.Task[None] | None = None
        self._alarm = Alarm(loop, self._ring)
        self.scope = Scope(loop, self._child_failed, tool.package)
        work = self._run(runner, slots)
        self.scope.lead = asyncio.Task(work, loop=loop, context=invoke.variables)

    def wait(self) -> None:
        """Called before waiting for a slot or a worker, which is not charged to the tool."""
        self._alarm.set(self.due)

    def begin(self) -> None:
        """Start the tool's own clock. Raises CancelledError if it is too late to start."""
        now = self.clock()
        if now >= self.due:
            self.interrupt(self.timeout())
        if self._sweeper is not None:
            raise asyncio.CancelledError
        if now + self.tool.timeout < self.due:
            self.due, self._layer = now + self.tool.timeout, "tool"
        self.started, self._began = True, now
        self._alarm.set(self.due)

    def context(self, *, on_loop: bool) -> Context:
        scope = self.scope if on_loop else None
        self._context = Context(self.invoke.ticket, self.invoke.deps, self.due, self.clock, scope)
        return self._context

    def timeout(self) -> Failure:
        name, layer = self.tool.name, self._layer
        if layer == "tool":
            message = f"{name} did not finish within its limit of {self.tool.timeout:g} s."
        else:
            state = "finished" if self.started else "could start"
            message = f"The {layer}'s time ran out before {name} {state}."
        return Failure("timeout", layer, message, fault=layer == "tool")

    def check_on_time(self) -> None:
        """For work on the loop, which can overrun by blocking it before any timer fires."""
        if self.clock() > self.due:
            self.interrupt(self.timeout())

    def interrupt(self, why: Failure | None) -> asyncio.Task[None]:
        """Stop whatever is running, then give the verdict. The first reason stands."""
        if self._sweeper is None:
            self._failure = why
            if self._context is not None:
                self._context._fence()
            self._sweeper = self._owner.spawn(self._sweep())
        return self._sweeper

    async def _run(self, runner: Runner, slots: asyncio.Semaphore | None) -> None:
        self.scope.enter()
        failure = None
        try:
            if slots is not None:
                self.wait()
                await slots.acquire()
                self._slot = slots
            answer = await runner(self)
            if isinstance(answer, Failure):
                failure = answer
            else:
                self._value = answer
        except asyncio.CancelledError:
            failure = Failure("tool_error", "tool", f"{self.tool.name} was cancelled from within.")
        except (Exception, SystemExit) as error:
            self.check_on_time()
            failure = failure_from(error)
        if self._sweeper is None and self.scope.empty:
            self._failure = failure
            self._finish([])
        elif not self.scope.closed:
            self.interrupt(failure)

    def _ring(self) -> None:
        # One turn of the loop lets in a result that arrived while the loop was held up.
        self.loop.call_soon(lambda: self.scope.closed or self.interrupt(self.timeout()))

    def _child_failed(self, error: BaseException) -> None:
        self.interrupt(failure_from(ChildFailed(error)))

    async def _sweep(self) -> None:
        invoke, now = self.invoke, self.clock()
        # A task that is late already still has its work stopped properly.
        by = min(max(invoke.give_up_at, now + invoke.grace * 1.5), now + invoke.grace + CONFIRM)
        self._finish(await self.scope.close(invoke.grace, by=by))

    def _finish(self, leftovers: list[Leftover]) -> None:
        self.scope.seal()
        self._alarm.close()
        if self._context is not None:
            self._context._fence()
        if slot := self._slot:
            if leftovers:  # what is still running still counts against `concurrency`
                ended = asyncio.gather(*(left.ended for left in leftovers), return_exceptions=True)
                ended.add_done_callback(lambda _: slot.release())
            else:
                slot.release()
        seconds = 0.0 if self._began is None else self.clock() - self._began
        printed = self.output.text() if self.output else self.printed
        verdict = Verdict(
            self._value, self._failure, self.started, seconds, printed, tuple(leftovers)
        )
        self._on_end(self.invoke.call_id, verdict)
