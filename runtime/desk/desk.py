"""Carries out an operator's requests, on a store and the runtime that has it open."""

from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import contextmanager, suppress

from heeler import survey
from heeler.actors.errors import JournalError, Suspended, UnknownTask
from heeler.actors.events import Event
from heeler.actors.records import Result
from heeler.actors.store import Needs, SharedStore, Store, read_events, read_log
from heeler.actors.task_state import TaskState
from heeler.admission import see_out
from heeler.advice import Advice, advise
from heeler.desk import forms
from heeler.doctor import Report, examine
from heeler.runtime import Runtime
from heeler.task import Task
from heeler.telling import stored_state
from heeler.views import (
    Approval,
    ApprovalPage,
    Reloaded,
    TaskPage,
    TaskView,
    TreeView,
    Workforce,
)

_MOST_COUNTED = 100_000


class Invalid(ValueError):
    """The request could not be carried out in any state."""


class Conflict(ValueError):
    """The request is sound, but does not suit the state that things are in."""


class Unavailable(Exception):
    """The runtime is starting, or shutting down."""


class Desk:
    """With only a store it can read, and changes nothing. The docstrings are the API's."""

    def __init__(
        self, source: Runtime | Store, reload: Callable[[], Reloaded] | None = None
    ) -> None:
        self._source = source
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
        runtime = self.running()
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
            self.running()  # it may have been left meanwhile
            raise

    async def see_out(self, task: Task) -> bool:
        """False if the runtime or its store goes first. Cancelling this cancels a new task."""
        try:
            await see_out(task)
        except (Suspended, JournalError):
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

    async def tasks(self, form: forms.Listing) -> TaskPage:
        """List tasks, newest first."""
        found = await self._store.summaries(
            form.limit + 1,
            before=form.before,
            status=form.status,
            needs=form.needs,
            unsettled=form.unsettled,
        )
        page = found[: form.limit]
        return TaskPage(page, page[-1].id if len(found) > len(page) else None)

    async def task(self, task_id: str) -> TaskView:
        """Get one task, with its result if it has ended."""
        if running := self._running_here(task_id):
            return TaskView.of(task_id, running, "owner", None)
        if (summary := await self._store.summary(task_id)) is None:
            raise UnknownTask(task_id)
        state = await self._state(task_id)
        if state.ended and summary.ended_at is None:  # between the two reads
            summary = await self._store.summary(task_id) or summary
        return self._view(task_id, state, summary.needs, state.result(task_id))

    async def events(self, task_id: str, form: forms.Following) -> AsyncGenerator[list[Event]]:
        """Stream a task's events, as server-sent events, until it has ended."""
        task = Task(task_id, self._entered._roster) if self._entered else None
        if job := self._entered and self._entered._roster.jobs.get(task_id):
            await job.log.commit()
        elif await self._store.summary(task_id) is None:
            raise UnknownTask(task_id)
        yield []  # the task exists
        after = form.after
        while events := await (
            task.next_events(after)
            if task and form.follow
            else read_events(self._store, task_id, after)
        ):
            yield events
            after = events[-1].seq

    async def cancel(self, task_id: str, form: forms.Cancelling) -> TaskView:
        """Stop a task and undo its effects. If no runtime has it, the next one to do so will."""
        with suppress(Suspended):
            await (await self._handle(task_id)).cancel(drain=form.drain, undo=form.undo)
        return await self.task(task_id)

    async def approvals(self, form: forms.Paging) -> ApprovalPage:
        """List the calls that wait for a person, newest task first."""
        page = await self.tasks(forms.Listing(form.limit, form.before, "awaiting_approval"))
        found = []
        for task in page.tasks:
            state = self._running_here(task.id) or await self._state(task.id)
            if state.awaiting:
                found.append(Approval.of(task.id, state.submitted, state.awaiting))
        return ApprovalPage(found, page.next)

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
        peers, store = await survey.peers(self._store), self._store
        queued = await store.queued(None, _MOST_COUNTED) if isinstance(store, SharedStore) else 0
        if (runtime := self._entered) is None:
            return TreeView(None, None, sum(peer.tasks for peer in peers), None, peers, queued)
        roster = runtime._roster
        root = survey.tree(roster, runtime._tree.root)
        return TreeView(
            root, roster.journal.owner, len(roster.jobs), runtime.max_tasks, peers, queued
        )

    async def tools(self) -> Workforce:
        """Get the breakers, load and limits of the tools, models and agents."""
        return self.running().workforce()

    async def doctor(self, form: forms.Examining) -> Report:
        """Check one task or the whole store for dirty state."""
        if not isinstance(store := self._store, SharedStore):
            raise Conflict("A journal in memory cannot be examined. Name a file.")
        return await examine(store, form.task)

    async def advice(self, form: forms.Sampling) -> Advice:
        """Get the time that tools and models took in the newest tasks, and limits to suit."""
        return await advise(self._store, tasks=form.tasks)

    async def reload(self) -> Reloaded:
        """Read the config file again, and apply its limits. A bad file changes nothing."""
        self.running()
        if self._reload is None:
            raise Conflict("This app was not loaded from a config file, so there is none to read.")
        with _as_conflict():
            return self._reload()

    @property
    def full(self) -> bool:
        """It has no room for a task, and no queue to put one in."""
        runtime = self._source
        if not (isinstance(runtime, Runtime) and runtime._accepting):
            return False
        return runtime.slots is None and runtime._roster.room <= 0

    def running(self) -> Runtime:
        if (runtime := self._entered) is None or not runtime._accepting:
            raise Unavailable("The runtime is not running.")
        return runtime

    @property
    def _entered(self) -> Runtime | None:
        """It can still be read while it drains."""
        if not isinstance(self._source, Runtime):
            return None
        if not hasattr(self._source, "_roster"):
            raise Unavailable("The runtime has not started.")
        return self._source

    @property
    def _store(self) -> Store:
        source = self._entered or self._source
        return source._roster.journal.store if isinstance(source, Runtime) else source

    def _view(
        self, task_id: str, state: TaskState, needs: Needs, result: Result | None
    ) -> TaskView:
        if result is not None and self._entered is not None:
            result = self._entered._roster.typed(state.submitted, result)
        return TaskView.of(task_id, state, needs, result)

    def _running_here(self, task_id: str) -> TaskState | None:
        """An ending is shown only once it is stored."""
        job = self._entered and self._entered._roster.jobs.get(task_id)
        return job.state if job and job.state.ended is None else None

    async def _state(self, task_id: str) -> TaskState:
        if self._entered is not None:
            with suppress(JournalError):  # what is stored can be shown all the same
                return await stored_state(self._entered._roster, task_id)
        return TaskState.of(await read_log(self._store, task_id))

    async def _handle(self, task_id: str) -> Task:
        return await self.running().task(task_id)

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
