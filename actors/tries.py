"""One try of one call: its clock, its scope, and its end."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Protocol

import msgspec

from heeler.actors.breaker import Circuit
from heeler.actors.context import Context
from heeler.actors.executor_messages import Invoke
from heeler.actors.locks import Claim
from heeler.actors.ticket import Host, Ticket
from heeler.actors.tool import BaseTool
from heeler.actors.values import Value
from heeler.actors.verdict import ChildFailed, Failure, Verdict, failure_from
from heeler.actors.workplace import Workplace
from heeler.supervisors.address import Address
from heeler.supervisors.processes.capture import Capture
from heeler.supervisors.scope import Leftover, Scope
from heeler.supervisors.timing import Alarm, Timers

_NO_TICKET = Ticket("", "", 0, None, "")
_NOT_THE_TOOLS_DOING = ("executor", "keeper", "lock")
_LEASE_LAPSED = Failure(
    "lease_lost", "runtime", "Not run: the runtime's lease ran out.", fault=True
)


def circuit_open(tool: BaseTool) -> Failure:
    message = f"Not run: {tool.name} has been failing, and is being left alone for a while."
    return Failure("circuit_open", "breaker", message)


class Runner(Protocol):
    """Runs a tool in its place, calling `Try.begin` just before the tool's own code starts."""

    def __call__(self, this: Try, /) -> Awaitable[Value | Failure] | None:
        """Work for the try's lead task, or None after arranging for a call of `Try.complete`."""


class Site(msgspec.Struct, frozen=True):
    """What all the tries of one executor have in common."""

    workplace: Workplace
    runner: Runner
    circuit: Circuit
    keeper: Address
    guard: Callable[[int], Coroutine[Any, Any, None]]
    owner: Scope
    timers: Timers
    running: dict[str, Try]


class Try:
    __slots__ = (
        "_alarm",
        "_began",
        "_context",
        "_doubtful",
        "_failure",
        "_layer",
        "_phase",
        "_site",
        "_slot",
        "_sweeper",
        "_told_at",
        "_value",
        "claims",
        "clock",
        "due",
        "invoke",
        "keeper",
        "loop",
        "note",
        "outputs",
        "printed",
        "scope",
        "started",
        "tool",
    )

    def __init__(self, site: Site, invoke: Invoke) -> None:
        self.tool, self.keeper = site.workplace.tool, site.keeper
        self.loop, self.clock = site.timers.loop, site.timers.clock
        self.invoke = invoke
        self.due = invoke.horizon
        self.started = False
        self.outputs: tuple[Capture, ...] = ()
        """Those of the process at work, to report if the try is cut short."""
        self.printed = ""
        self.note = ""
        """What the model should know besides the value or failure."""
        self.claims: tuple[Claim, ...] = ()
        """On locks."""
        self._site = site
        self._phase = site.circuit.phase if site.circuit.closed else None
        self._layer = invoke.horizon_layer
        self._began: float | None = None
        self._context: Context | None = None
        self._slot: asyncio.Semaphore | None = None
        self._value: Value | None = None
        self._doubtful = False
        self._failure: Failure | None = None
        self._told_at: float | None = None
        """When it was told to stop."""
        self._sweeper: asyncio.Task[None] | None = None
        self._alarm = Alarm(site.timers, self._ring)
        self.scope = Scope(self.loop, self._child_failed, self.tool.package)
        self.scope.guard = site.guard

    def start(self) -> None:
        site, invoke = self._site, self.invoke
        site.running[invoke.call_id] = self
        plain_worker = self.tool.isolation == "process" and self.tool.intercept is None
        if plain_worker and site.workplace.slots is None and site.circuit.closed:
            site.runner(self)  # it only waits for a message, which takes no task
        else:
            self.scope.lead = asyncio.Task(
                self._run(), loop=self.loop, name=invoke.call_id, context=invoke.variables
            )

    def complete(self, answer: Value | Failure) -> None:
        """The tool has returned or failed. Whatever else is in the scope is stopped."""
        failure = None
        if isinstance(answer, Value):
            self._value = answer
        else:
            failure = answer
        if self._sweeper is None and self.scope.empty:
            if self._told_at is None:
                self._failure = failure
            self._finish(())
        elif not self.scope.closed:
            self.sweep(failure)

    @property
    def stopping(self) -> bool:
        return self._told_at is not None or self.scope.closed

    def wait(self) -> None:
        """Called before waiting for a slot or a worker, which is not charged to the tool."""
        self._alarm.set(self.due)

    def begin(self) -> bool:
        """Start the tool's own clock, unless it is too late to start."""
        now = self.clock()
        if now >= self.due:
            self.interrupt(self.timeout())
        elif self.invoke.still_ours is not None and not self.invoke.still_ours():
            self.interrupt(_LEASE_LAPSED)
        if self._told_at is not None:
            return False
        self.started = True
        self._count_from(now)
        return True

    async def stand_by(self, ready: Callable[[], Awaitable[None]]) -> None:
        """Stop the tool's own clock during a wait that is the runtime's doing."""
        began, now = self._began, self.clock()
        if began is None or now >= self.due or self.stopping:
            return await ready()
        self._run_until(self.invoke.horizon, self.invoke.horizon_layer)
        try:
            await ready()
        finally:
            if not self.stopping:
                self._count_from(max(self._began or began, began + self.clock() - now))

    def _count_from(self, began: float) -> None:
        self._began = began
        if (own_limit := began + self.tool.timeout) < self.invoke.horizon:
            self._run_until(own_limit, "tool")
        else:
            self._run_until(self.invoke.horizon, self.invoke.horizon_layer)

    def _run_until(self, due: float, layer: str) -> None:
        self.due, self._layer = due, layer
        self._alarm.set(due)
        if self._context is not None:
            self._context._move_due(due)

    def context(self, host: Host, scope: Scope | None) -> Context:
        ticket, deps = self.invoke.ticket or _NO_TICKET, self.invoke.deps
        self._context = Context(ticket, deps, self.due, self.clock, host, scope)
        return self._context

    def timeout(self) -> Failure:
        name, layer = self.tool.name, self._layer
        if layer == "tool" and any(claim.granted is None for claim in self.claims):
            message = (
                f"{name} was still waiting for a lock at its limit of {self.tool.timeout:g} s."
            )
            return Failure("timeout", "lock", message, fault=True)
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

    def interrupt(self, why: Failure) -> None:
        """Stop whatever is running, then give the verdict. The first reason stands."""
        if self._told_at is not None:
            return
        if self.started and self.scope.empty and not self.scope.idle:
            # A coroutine that heeds its cancel reaches `complete`, and leaves nothing to sweep.
            now = self._tell_to_stop(why)
            self.scope.cancel_lead()
            self._alarm.set(min(now + self.invoke.grace, self.invoke.stop_by(now)))
        else:
            self.sweep(why)

    def sweep(self, why: Failure | None) -> asyncio.Task[None]:
        """As `interrupt`, in a task that ends with the verdict."""
        if self._sweeper is None:
            self._sweeper = self._site.owner.spawn(self._sweep(since=self._told_at))
            self._tell_to_stop(why)
        return self._sweeper

    def _tell_to_stop(self, why: Failure | None) -> float:
        if self._told_at is None:
            self._told_at, self._failure = self.clock(), why
            if self._context is not None:
                self._context._fence()
        return self._told_at

    async def _run(self) -> None:
        self.scope.enter()
        answer: Value | Failure
        try:
            if self._phase is None:
                self.wait()
                self._phase = await self._site.circuit.enter(self.clock)
                if self._phase is None:
                    return self.complete(circuit_open(self.tool))
            if (slots := self._site.workplace.slots) is not None:
                self.wait()
                await slots.acquire()
                self._slot = slots
            if (work := self._site.runner(self)) is None:
                self.scope.lead = None
                return None
            answer = await work
            if (lead := self.scope.lead) is None or lead.cancelling():
                self._doubtful = True
        except asyncio.CancelledError:
            answer = Failure("tool_error", "tool", f"{self.tool.name} was cancelled from within.")
        except KeyboardInterrupt, GeneratorExit:
            raise
        except BaseException as error:
            self.check_on_time()
            answer = failure_from(error, self.tool.faults)
        self.complete(answer)

    def _ring(self) -> None:
        # One turn of the loop lets in a result that arrived while the loop was held up.
        self.loop.call_soon(self._overdue)

    def _overdue(self) -> None:
        if self.scope.closed:
            return
        if self._told_at is None:
            self.interrupt(self.timeout())
        else:
            self.sweep(self._failure)

    def _child_failed(self, error: BaseException) -> None:
        self._doubtful = True
        self.interrupt(failure_from(ChildFailed(error), self.tool.faults))

    async def _sweep(self, since: float | None) -> None:
        by = self.invoke.stop_by(self.clock() if since is None else since)
        try:
            leftovers = await self.scope.close(self.invoke.grace, by=by, since=since)
        except asyncio.CancelledError:  # the whole loop is being shut down
            leftovers = await self.scope.close(0, by=by)
        self._finish(tuple(leftovers))

    def _finish(self, leftovers: tuple[Leftover, ...]) -> None:
        self.scope.seal()
        self._alarm.close()
        if self._context is not None:
            self._context._fence()
            self._context = None  # a cycle that would wait for the collector
        if slot := self._slot:
            if leftovers:  # what is still running still counts against `concurrency`
                ended = asyncio.gather(*(left.ended for left in leftovers), return_exceptions=True)
                ended.add_done_callback(lambda _: slot.release())
            else:
                slot.release()
        for claim in self.claims:
            claim.release()
        seconds = 0.0 if self._began is None else self.clock() - self._began
        printed = "".join(map(Capture.text, self.outputs)) if self.outputs else self.printed
        del self._site.running[self.invoke.call_id]
        doubtful = self._doubtful and self._failure is not None
        verdict = Verdict(
            self._value, self._failure, self.started, seconds, printed, leftovers, doubtful
        )
        if self.note:
            verdict = verdict.with_note(self.note)
        if not (self._failure is None and self._site.circuit.calm) and self._phase is not None:
            self._tell_breaker(self._phase, verdict)
        self.invoke.reply.give(verdict)

    def _tell_breaker(self, phase: int, verdict: Verdict) -> None:
        fault: bool | None = False
        failure, asked = verdict.failure, None
        if failure is not None:
            counts = verdict.counts_as(self.tool.effect)
            telling = counts and verdict.started and failure.stage not in _NOT_THE_TOOLS_DOING
            # A host that wakes from a freeze finds every call overdue, which is no news of a tool.
            job = self.invoke.facilities.jobs.get(self.invoke.task_id)
            telling = telling and (job is None or job.still_ours())
            fault, asked = counts == "fault" if telling else None, failure.retry_after
        if self._site.circuit.leave(phase, self.clock(), fault, asked):
            for waiting in list(self._site.running.values()):
                if not waiting.started:
                    waiting.interrupt(circuit_open(self.tool))
