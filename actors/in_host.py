"""Runs a tool inside the host's process: on its loop, or in a thread."""

import asyncio
import contextvars
import threading
from typing import Any, Literal

from heeler.actors.tool import Tool
from heeler.actors.tries import Try
from heeler.actors.values import Value, encode_value
from heeler.actors.verdict import Failure, failure_from
from heeler.supervisors.threads import post
from heeler.supervisors.timing import resolve


async def run_on_loop(tool: Tool[..., Any], this: Try) -> Value:
    arguments = _begin(tool, this, on_loop=True)
    value = encode_value(await tool.function(**arguments))
    if not this.scope.empty:
        await this.scope.join()
    this.check_on_time()
    return value


async def run_in_thread(tool: Tool[..., Any], this: Try) -> Value | Failure:
    thread = _ToolThread(tool, _begin(tool, this, on_loop=False), this)
    thread.start()
    this.scope.hold(thread)
    # A thread that sees `ctx.cancelled` and returns has not done its work, so a value that
    # comes after the cancellation is dropped, and the outcome stays unknown.
    answer = await asyncio.shield(thread.ended)
    return this.timeout() if thread.ended_at >= this.due else answer


def _begin(tool: Tool[..., Any], this: Try, *, on_loop: bool) -> dict[str, Any]:
    arguments = tool.signature.bind(this.invoke.arguments)
    this.begin()
    if tool.signature.context:
        arguments[tool.signature.context] = this.context(on_loop=on_loop)
    return arguments


class _ToolThread(threading.Thread):
    kind: Literal["thread"] = "thread"

    def __init__(self, tool: Tool[..., Any], arguments: dict[str, Any], this: Try) -> None:
        super().__init__(name=f"heeler-{tool.name}", daemon=True)
        self._tool = tool
        self._arguments = arguments
        self._loop = this.loop
        self._clock = this.clock
        self._variables = contextvars.copy_context()
        self.ended: asyncio.Future[Value | Failure] = this.loop.create_future()
        self.ended_at = 0.0

    def __str__(self) -> str:
        return f"the thread of {self._tool.name} is still running"

    def stop(self, grace: float) -> None:
        """A thread can only be told, and `ctx.cancelled` has done that."""

    def run(self) -> None:
        answer: Value | Failure
        try:
            answer = encode_value(self._variables.run(self._tool.function, **self._arguments))
        except BaseException as error:
            answer = failure_from(error)
        self.ended_at = self._clock()
        post(self._loop, resolve, self.ended, answer)
