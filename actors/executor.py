"""The actor that runs one tool's calls, for every task."""

import asyncio
from typing import Any

import msgspec

from heeler.actors.tool import BaseTool
from heeler.actors.tries import Invoke, Runner, Try
from heeler.actors.verdict import Failure, Verdict
from heeler.supervisors.actor import Actor
from heeler.supervisors.timing import clock_of, resolve


class Abort(msgspec.Struct, frozen=True):
    """Stop a try. Its `Invoke` is answered once it has stopped."""

    call_id: str
    why: Failure


class Executor(Actor):
    """Starts each try in a scope of its own, and never waits for one."""

    def __init__(self, tool: BaseTool, runner: Runner, running: dict[str, Try]) -> None:
        """`running` is kept up to date, for the watchdog to read while the loop is blocked."""
        self._tool = tool
        self._runner = runner
        self._running = running
        self._replies: dict[str, asyncio.Future[Any]] = {}
        self._slots = asyncio.Semaphore(tool.concurrency) if tool.concurrency else None
        self._clock = clock_of(asyncio.get_running_loop())

    async def on_receive(self, message: Invoke | Abort) -> None:
        if isinstance(message, Invoke):
            self._replies[message.call_id] = self.reply_later()
            self._running[message.call_id] = Try(
                self._tool, message, self._runner, self._slots, self.scope, self._clock, self._ended
            )
        elif running := self._running.get(message.call_id):
            running.interrupt(message.why)

    async def on_stop(self) -> None:
        await self._stop_all(Failure("cancelled", "runtime", "The runtime is shutting down."))

    async def on_failure(self, error: BaseException) -> None:
        message = f"The executor of {self._tool.name} crashed."
        await self._stop_all(Failure("crashed", "executor", message, fault=True))

    async def _stop_all(self, why: Failure) -> None:
        if sweepers := [running.interrupt(why) for running in self._running.values()]:
            await asyncio.wait(sweepers)

    def _ended(self, call_id: str, verdict: Verdict) -> None:
        del self._running[call_id]
        resolve(self._replies.pop(call_id), verdict)
