"""Answers an operator's questions from a store alone. It needs no runtime, and changes nothing."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from functools import partial

from heeler.actors.errors import UnknownTask
from heeler.actors.events import Event
from heeler.actors.records import Result
from heeler.actors.store import Needs, SharedStore, Store, read_events, read_log
from heeler.actors.task_state import TaskState
from heeler.advice import Advice, advise
from heeler.desk import forms
from heeler.desk.errors import Conflict
from heeler.doctor import Report, examine
from heeler.views import Approval, ApprovalPage, TaskPage, TaskView, TreeView
lazy from heeler import survey

EventsAfter = Callable[[int], Awaitable[list[Event]]]

_MOST_COUNTED = 100_000


class Reader:
    """The docstrings are the API's. `Desk` knows better about the tasks that its runtime has."""

    def __init__(self, store: Callable[[], Store]) -> None:
        self._store = store

    async def tasks(self, form: forms.Listing) -> TaskPage:
        """List tasks, newest first."""
        found = await self._store().summaries(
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
        if (summary := await self._store().summary(task_id)) is None:
            raise UnknownTask(task_id)
        state = await self._state(task_id)
        if state.ended and summary.ended_at is None:  # between the two reads
            summary = await self._store().summary(task_id) or summary
        return self._view(task_id, state, summary.needs, state.result(task_id))

    async def events(self, task_id: str, form: forms.Following) -> AsyncGenerator[list[Event]]:
        """Stream a task's events, as server-sent events, until it has ended."""
        events_after, after = self._events_of(task_id, form.follow), form.after
        await self._check_stored(task_id)
        yield []  # the task exists
        while events := await events_after(after):
            yield events
            after = events[-1].seq

    async def approvals(self, form: forms.Paging) -> ApprovalPage:
        """List the calls that wait for a person, newest task first."""
        page = await self.tasks(forms.Listing(form.limit, form.before, "awaiting_approval"))
        found = []
        for task in page.tasks:
            state = self._running_here(task.id) or await self._state(task.id)
            if state.awaiting:
                found.append(Approval.of(task.id, state.submitted, state.awaiting))
        return ApprovalPage(found, page.next)

    async def tree(self) -> TreeView:
        """Get the supervision tree, and the runtimes that share its store."""
        peers = await survey.peers(store := self._store())
        queued = await store.queued(None, _MOST_COUNTED) if isinstance(store, SharedStore) else 0
        return TreeView(None, None, sum(peer.tasks for peer in peers), None, peers, queued)

    async def doctor(self, form: forms.Examining) -> Report:
        """Check one task or the whole store for dirty state."""
        if not isinstance(store := self._store(), SharedStore):
            raise Conflict("A journal in memory cannot be examined. Name a file.")
        return await examine(store, form.task)

    async def advice(self, form: forms.Sampling) -> Advice:
        """Get the time that tools and models took in the newest tasks, and limits to suit."""
        return await advise(self._store(), tasks=form.tasks)

    async def _check_stored(self, task_id: str) -> None:
        if await self._store().summary(task_id) is None:
            raise UnknownTask(task_id)

    def _events_of(self, task_id: str, follow: bool) -> EventsAfter:
        return partial(read_events, self._store(), task_id)

    def _running_here(self, task_id: str) -> TaskState | None:
        return None

    async def _state(self, task_id: str) -> TaskState:
        return TaskState.of(await read_log(self._store(), task_id))

    def _view(
        self, task_id: str, state: TaskState, needs: Needs, result: Result | None
    ) -> TaskView:
        return TaskView.of(task_id, state, needs, result)
