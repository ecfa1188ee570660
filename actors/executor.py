"""The actor that runs one tool's calls, for every task."""

import asyncio
from functools import partial

from heeler.actors.executor_messages import Abort, Invoke
from heeler.actors.tries import Runner, Site, Try
from heeler.actors.verdict import Failure
from heeler.actors.workplace import Workplace
from heeler.supervisors.actor import Actor
from heeler.supervisors.address import Address
from heeler.supervisors.processes.keeper import guard


class Executor(Actor):
    """Starts each try in a scope of its own, and never waits for one."""

    def __init__(self, workplace: Workplace, runner: Runner, keeper: Address) -> None:
        self._workplace = workplace
        self._runner = runner
        self._keeper = keeper
        self._running = workplace.running

    async def on_start(self) -> None:
        self._site = Site(
            self._workplace,
            self._runner,
            self._workplace.circuit,
            self._keeper,
            partial(guard, self._keeper),
            self.scope,
            self.timers,
            self._running,
        )

    async def on_receive(self, message: Invoke | Abort) -> None:
        if isinstance(message, Invoke):
            if message.reply.accept():
                Try(self._site, message).start()
        elif (running := self._running.get(message.call_id)) and not (
            message.unless_started and running.started
        ):
            running.interrupt(message.why)

    async def on_stop(self) -> None:
        await self._stop_all(Failure("cancelled", "runtime", "The runtime is shutting down."))

    async def on_failure(self, error: BaseException) -> None:
        message = f"The executor of {self._workplace.tool.name} crashed."
        await self._stop_all(Failure("crashed", "executor", message, fault=True))

    async def _stop_all(self, why: Failure) -> None:
        if sweepers := [running.sweep(why) for running in self._running.values()]:
            await asyncio.wait(sweepers)
