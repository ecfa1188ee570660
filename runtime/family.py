"""Runs the tasks of child agents, within their parents' time, tokens and scope."""

import asyncio
import dataclasses
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Literal

import msgspec

from heeler.actors.agent import Agent
from heeler.actors.errors import JournalError, Reject, Retry, Suspended, UnknownTask
from heeler.actors.events import ChildEnded, ChildStarted
from heeler.actors.job import Job
from heeler.actors.records import Result
from heeler.actors.stops import Ending
from heeler.actors.tries import Try
from heeler.intake import task_submission
from heeler.roster import Roster
from heeler.supervisors.errors import Overloaded
from heeler.supervisors.timing import wake
from heeler.task import Task
from heeler.telling import stored_state

_PARENT_STOPPED = Ending("cancelled", "parent", "cancelled", "The call of its parent was stopped.")


class Family:
    def __init__(self, roster: Roster, agents: Mapping[str, Agent]) -> None:
        self._roster = roster
        self._agents = agents

    async def run(self, agent: Agent, this: Try, prompt: str) -> object:
        parent, key = self._roster.jobs[this.invoke.task_id], this.invoke.key
        task = await self._find(agent, parent, key) or self._start(agent, parent, this, key, prompt)
        parent.log.record(ChildStarted(this.invoke.call_id, task.id))
        this.scope.hold(child := _Child(parent, task))
        try:
            with self._waiting(parent, agent):
                result = await task.result()
        finally:
            if not this.stopping:
                this.scope.release(child)
        return _answer(agent, parent, result, Reject)

    async def check(self, agent: Agent, this: Try, key: str) -> object:
        """The parent has stopped waiting, so a child that still runs is cancelled."""
        parent = self._roster.jobs[this.invoke.task_id]
        # With no child to be found, one is made and cancelled. That takes the key, so that a
        # former owner of the parent, waking from a freeze, cannot start one later.
        task = await self._find(agent, parent, key) or self._start(agent, parent, this, key, "")
        with self._waiting(parent, agent):
            await task.cancel(undo=not parent.keeps_effects)
            return _answer(agent, parent, await task.settled(), Retry)

    async def undo(self, agent: Agent, this: Try, key: str) -> None:
        parent = self._roster.jobs[this.invoke.task_id]
        if (task := await self._find(agent, parent, key)) is None:
            raise Reject(f"The journal no longer has that task of {agent.name}.")
        with self._waiting(parent, agent):
            await self._roster.recovery.reopen(task.id)
            result = await task.settled()
            stopping = (await stored_state(self._roster, task.id)).stopping
        if stopping is None or not stopping.undo:
            raise Retry(f"The agent {agent.name} could not be told to undo its work.")
        _raise_for_residue(agent, result)

    @contextmanager
    def _waiting(self, parent: Job, agent: Agent) -> Iterator[None]:
        """An interruption is a fault, and the next try finds the child by its key."""
        try:
            with self._roster.slots.given_up_by(parent.id):
                yield
        except (Suspended, JournalError, UnknownTask) as error:
            raise ConnectionError(f"The agent {agent.name} was interrupted.") from error

    async def _find(self, agent: Agent, parent: Job, key: str) -> Task | None:
        if self._agents.get(agent.name) is not agent:
            raise Reject(f"The runtime was not given the agent {agent.name}, or a parent of it.")
        task_id = await parent.facilities.store.find(agent.name, parent.state.submitted.user, key)
        return None if task_id is None else Task(task_id, self._roster)

    def _start(self, agent: Agent, parent: Job, this: Try, key: str, prompt: str) -> Task:
        own, above = self._roster.tuning.limits_of(agent), parent.state.submitted
        deadline, tokens = min(own.deadline, max(this.due - this.clock(), 0.001)), own.tokens
        if parent.limits.tokens is not None:
            left = max(parent.limits.tokens - parent.state.usage.total, 1)
            tokens = min(tokens or left, left)
        reserve = own.reserve and min(own.reserve, deadline / 2)
        limits = dataclasses.replace(own, deadline=deadline, reserve=reserve, tokens=tokens)
        whose = {"key": key, "user": above.user, "data": above.data}
        submitted = task_submission(agent, prompt, limits, self._roster, whose, parent)
        try:
            job = self._roster.start(submitted, limits)
        except Overloaded as error:
            raise Retry(str(error), after=1) from None
        return Task(job.id, self._roster, job)


class _Child:
    """A member of its parent's scope, which waits for it as for a process."""

    kind: Literal["process"] = "process"

    def __init__(self, parent: Job, task: Task) -> None:
        self._parent = parent
        self._task = task
        self.ended: asyncio.Future[None] = parent.loop.create_future()

    def __str__(self) -> str:
        return f"the child task {self._task.id} is still stopping"

    def stop(self, grace: float) -> None:
        parent = self._parent
        job = parent.facilities.jobs.get(self._task.id)
        undo = not parent.keeps_effects
        if parent.suspending and parent.facilities.can_suspend:
            wake(self.ended)  # it goes on, and the parent's next owner joins it again
        elif job is None:
            self._cancelling = asyncio.Task(self._cancel_elsewhere(undo), loop=parent.loop)
        elif job.decided:
            wake(self.ended)
        else:
            used = job.state.usage  # it will use no more
            parent.log.record(ChildEnded(job.id, "cancelled", used))
            job.quiet = self.ended
            job.interrupt(msgspec.structs.replace(_PARENT_STOPPED, undo=undo))

    async def _cancel_elsewhere(self, undo: bool) -> None:
        with suppress(Suspended, JournalError, LookupError):  # the parent's check tries again
            await self._task.cancel(undo=undo)
        wake(self.ended)


def _answer(agent: Agent, parent: Job, result: Result, nothing_stands: type[Exception]) -> object:
    if any(left.kind == "journal" for left in result.residue):
        raise ConnectionError(f"The end of the agent {agent.name} is not stored yet.")
    parent.log.record(ChildEnded(result.task_id, result.status, result.usage))
    if result.status == "completed":
        return result.output
    _raise_for_residue(agent, result)
    raise nothing_stands(f"The agent {agent.name} ended as {result.status}: {result.stop.message}")


def _raise_for_residue(agent: Agent, result: Result) -> None:
    if left := " ".join(it.message for it in result.residue if it.is_effect):
        raise RuntimeError(f"Task {result.task_id} of {agent.name} needs a person. {left}")
