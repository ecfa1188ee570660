"""Runs a tool inside the host's process: on its loop, or in a thread."""

import asyncio
import contextvars
import threading
from collections.abc import Callable
from typing import Any, Literal, cast

from heeler.actors.async_body import run_body
from heeler.actors.context import Context
from heeler.actors.function_tool import Tool
from heeler.actors.requests import Answer, Notice, Request, StateRequest, StateText
from heeler.actors.serving import hear, serve, serve_now
from heeler.actors.tries import Try
from heeler.actors.values import Value, encode_value
from heeler.actors.verdict import Failure, failure_from
from heeler.supervisors.scope import ScopeClosed
from heeler.supervisors.timing import post, resolve


async def run_on_loop(tool: Tool[..., Any], this: Try) -> Value | Failure:
    arguments = tool.signature.bind(this.invoke.arguments)
    if not this.begin():
        return this.timeout()
    ctx = None
    if tool.signature.context:
        ctx = arguments[tool.signature.context] = this.context(InHost(this), this.scope)
    value = await run_body(tool.function(**arguments), ctx, this.scope, this.invoke.grace)
    this.check_on_time()
    return value


async def run_in_thread(tool: Tool[..., Any], this: Try) -> Value | Failure:
    arguments = tool.signature.bind(this.invoke.arguments)
    if not this.begin():
        return this.timeout()
    ctx = this.context(InHost(this), None)
    if tool.signature.context:
        arguments[tool.signature.context] = ctx
    thread = _ToolThread(tool, arguments, ctx, this.loop)
    thread.start()
    this.scope.hold(thread)
    answer = await asyncio.shield(thread.ended)
    # A thread that sees `ctx.cancelled` and returns has not done its work, so a late value is
    # dropped, and the outcome stays unknown.
    return this.timeout() if thread.late else answer


class InHost:
    """The `Host` of a tool in this process, which may call from the loop or from any thread."""

    def __init__(self, this: Try) -> None:
        self.this = this

    def ask(self, request: Request, then: Callable[[Any], Any]) -> Any:
        loop = self.this.loop
        if asyncio._get_running_loop() is loop:
            return self._serve(request, then)
        return then(asyncio.run_coroutine_threadsafe(self._serve_thread(request), loop).result())

    def ask_now(self, request: StateRequest) -> StateText:
        if asyncio._get_running_loop() is self.this.loop:
            return serve_now(self.this, request)
        return cast(StateText, self.ask(request, lambda answer: answer))

    def tell(self, notice: Notice) -> None:
        if asyncio._get_running_loop() is self.this.loop:
            hear(self.this, notice)
        else:
            post(self.this.loop, hear, self.this, notice)

    def http(self) -> Any:
        return self.this.invoke.facilities.http()

    def expect_clean_up(self) -> None:
        pass

    async def _serve(self, request: Request, then: Callable[[Any], Any]) -> Any:
        return then(await serve(self.this, request))

    async def _serve_thread(self, request: Request) -> Answer:
        this = self.this
        if not this.stopping and (task := asyncio.current_task()):
            this.scope.adopt(task)
        try:
            return await serve(this, request)
        except asyncio.CancelledError:
            raise ScopeClosed from None


class _ToolThread(threading.Thread):
    kind: Literal["thread"] = "thread"

    def __init__(
        self,
        tool: Tool[..., Any],
        arguments: dict[str, Any],
        ctx: Context,
        loop: asyncio.AbstractEventLoop,
    ) -> None:
        super().__init__(name=f"heeler-{tool.name}", daemon=True)
        self._tool = tool
        self._arguments = arguments
        self._ctx = ctx
        self._loop = loop
        self._variables = contextvars.copy_context()
        self.ended: asyncio.Future[Value | Failure] = loop.create_future()
        self.late = False

    def __str__(self) -> str:
        return f"the thread of {self._tool.name} is still running"

    def stop(self, grace: float) -> None:
        """A thread can only be told, and `ctx.cancelled` has done that."""

    def run(self) -> None:
        answer: Value | Failure
        try:
            answer = encode_value(self._variables.run(self._tool.function, **self._arguments))
        except BaseException as error:
            answer = failure_from(error, self._tool.faults)
        self.late = self._ctx.cancelled
        try:
            self._variables.run(self._ctx._unwind)
        finally:
            post(self._loop, resolve, self.ended, answer)
