"""Carries out an operator's requests, on a runtime."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import msgspec

from heeler import survey
from heeler.actors.errors import JournalError, Suspended
from heeler.actors.records import Result
from heeler.actors.store import Needs
from heeler.actors.task_state import TaskState
from heeler.admission import see_out
from heeler.desk import forms
from heeler.desk.errors import Conflict, Invalid, Unavailable
from heeler.desk.reader import EventsAfter, Reader
from heeler.roster import Roster
from heeler.runtime import Runtime
from heeler.task import Task
from heeler.telling import stored_state
from heeler.views import Approval, Reloaded, TaskView, TreeView, Workforce


class Desk(Reader):
    """The docstrings are the API's."""

    def __init__(self, runtime: Runtime, reload: Callable[[], Reloaded] | None = None) -> None:
        super().__init__(lambda: self._roster.journal.store)
        self._runtime = runtime
        self._reload = reload

    async def submit(self, form: forms.Submission, key: str | None = None) -> TaskView:
        """Start a task. It is in the journal when the reply comes."""
        task = await self.start(form, key)
        if form.wait:
            await self.see_out(task)
        return await self.view(task)

    async def start(
        self, form: forms.Submission, key: str | None, trace: str | None = None
    ) -> Task:
        runtime = self._running()
        try:
            return await runtime.submit(
                form.agent,
                form.input,
                key=key,
                trace=trace,
                session=form.session,
                user=form.user,
                history=form.history or (),
                data=form.data,
                limits=form.changed_limits(),
            )
        except (LookupError, TypeError, ValueError) as error:
            raise Invalid(str(error)) from None
        except RuntimeError:
            self._running()  # it may have been left meanwhile
            raise

    async def see_out(self, task: Task) -> bool:
        """False if the runtime or its store goes first. Cancelling this cancels a new task."""
        try:
            await see_out(task)
        except Suspended, JournalError:
            return False
        return True

    async def view(self, task: Task) -> TaskView:
        """Of one that has just been submitted, mostly with no need to read the store."""
        if (job := task._job) is None or (job.released and job.result is None):
            try:
                return await self.task(task.id)
            except JournalError:  # which must not pass for a refusal, if the task is stored
                if (known := job.state.submitted if job else task._queued) is None:
                    raise
                return TaskView.of(task.id, TaskState.new(known), "adoption", None)
        return self._view(job.id, job.state, job.log.needs if job.result else "owner", job.result)

    async def cancel(self, task_id: str, form: forms.Cancelling) -> TaskView:
        """Stop a task and undo its effects. If no runtime has it, the next one to do so will."""
        with suppress(Suspended):
            await (await self._handle(task_id)).cancel(drain=form.drain, undo=form.undo)
        return await self.task(task_id)

    async def approve(self, task_id: str, form: forms.Deciding) -> Approval:
        """Let the call that a task waits with run."""
        return await self._decide(task_id, form, approved=True)

    async def deny(self, task_id: str, form: forms.Deciding) -> Approval:
        """Refuse the call that a task waits with. The model reads the note, and goes on."""
        return await self._decide(task_id, form, approved=False)

    async def resolve(self, task_id: str, form: forms.Resolving) -> TaskView:
        """Record what became of an effect that a task left unsettled."""
        task = await self._handle(task_id)
        with _as_conflict():
            await task.resolve(form.call, outcome=form.outcome, note=form.note)
        return await self.task(task_id)

    async def tree(self) -> TreeView:
        """Get the supervision tree, and the runtimes that share its store."""
        roster, runtime = self._roster, self._runtime
        return msgspec.structs.replace(
            await super().tree(),
            root=survey.tree(roster, runtime._tree.root),
            self=roster.journal.owner,
            tasks=len(roster.jobs),
            max_tasks=runtime.max_tasks,
        )

    async def tools(self) -> Workforce:
        """Get the breakers, load and limits of the tools, models and agents."""
        return self._running().workforce()

    async def reload(self) -> Reloaded:
        """Read the config file again, and apply its limits. A bad file changes nothing."""
        self._running()
        if self._reload is None:
            raise Conflict("This app was not loaded from a config file, so there is none to read.")
        with _as_conflict():
            return self._reload()

    @property
    def full(self) -> bool:
        """It has no room for a task, and no queue to put one in."""
        runtime = self._runtime
        return runtime._accepting and runtime.slots is None and self._roster.room <= 0

    def _running(self) -> Runtime:
        if self._roster.leaving or not self._runtime._accepting:
            raise Unavailable("The runtime is not running.")
        return self._runtime

    @property
    def _roster(self) -> Roster:
        """It can still be read while the runtime drains."""
        try:
            return self._runtime._roster
        except AttributeError:
            raise Unavailable("The runtime has not started.") from None

    async def _check_stored(self, task_id: str) -> None:
        job = self._roster.jobs.get(task_id)
        await (job.log.commit() if job else super()._check_stored(task_id))

    def _events_of(self, task_id: str, follow: bool) -> EventsAfter:
        if follow:
            return Task(task_id, self._roster).next_events
        return super()._events_of(task_id, follow)

    def _running_here(self, task_id: str) -> TaskState | None:
        """An ending is shown only once it is stored."""
        job = self._roster.jobs.get(task_id)
        return job.state if job and job.state.ended is None else None

    async def _state(self, task_id: str) -> TaskState:
        try:
            return await stored_state(self._roster, task_id)
        except JournalError:  # what is stored can be shown all the same
            return await super()._state(task_id)

    def _view(
        self, task_id: str, state: TaskState, needs: Needs, result: Result | None
    ) -> TaskView:
        typed = result and self._roster.typed(state.submitted, result)
        return super()._view(task_id, state, needs, typed)

    async def _handle(self, task_id: str) -> Task:
        return await self._running().task(task_id)

    async def _decide(self, task_id: str, form: forms.Deciding, *, approved: bool) -> Approval:
        task = await self._handle(task_id)
        with _as_conflict():
            decide = task.approve if approved else task.deny
            asked = await decide(form.call, by=form.by, note=form.note)
        state = self._running_here(task_id) or await self._state(task_id)
        return Approval.of(task_id, state.submitted, asked)


@contextmanager
def _as_conflict() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise Conflict(str(error)) from None
