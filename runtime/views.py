"""What an operator is shown, in the HTTP API and by `--json`. Times are Unix times."""

from typing import Any, Self, cast

import msgspec

from heeler.actors.breaker import BreakerState
from heeler.actors.events import ApprovalAsked, TaskSubmitted
from heeler.actors.model import Usage
from heeler.actors.records import CallRecord, Residue, Result, Status, Stop
from heeler.actors.store import Needs, TaskSummary
from heeler.actors.task_state import TaskState
from heeler.supervisors.child import State


class Approval(msgspec.Struct, frozen=True):
    """A call that waits for a person."""

    task_id: str
    agent: str
    user: str | None
    call_id: str
    tool: str
    args: dict[str, Any]
    asked_at: float
    expires_at: float

    @classmethod
    def of(cls, task_id: str, submitted: TaskSubmitted, asked: ApprovalAsked) -> Self:
        call = asked.call_id, asked.tool, asked.args, asked.at, asked.expires_at
        return cls(task_id, submitted.agent, submitted.user, *call)


class TaskView(msgspec.Struct, frozen=True):
    """One task, as it is now. `stop` is null until it has ended."""

    id: str
    agent: str
    user: str | None
    input: str
    status: str
    needs: Needs
    submitted_at: float
    ended_at: float | None
    output: Any
    stop: Stop | None
    calls: list[CallRecord]
    residue: list[Residue]
    usage: Usage
    awaiting: Approval | None

    @classmethod
    def of(cls, task_id: str, state: TaskState, needs: Needs, result: Result | None) -> Self:
        first = state.submitted
        awaiting = None if result else state.awaiting
        return cls(
            task_id,
            first.agent,
            first.user,
            first.prompt,
            result.status if result else "awaiting_approval" if awaiting else "running",
            needs,
            first.at,
            state.ended.at if result and state.ended else None,
            result and result.output,
            result.stop if result else None,
            result.calls if result else sorted(state.records, key=lambda call: call.number),
            result.residue if result else [],
            result.usage if result else state.usage,
            Approval.of(task_id, first, awaiting) if awaiting else None,
        )

    def result(self) -> Result | None:
        if self.stop is None:
            return None
        status = cast(Status, self.status)
        return Result(self.id, status, self.output, self.stop, self.calls, self.residue, self.usage)


class TaskPage(msgspec.Struct, frozen=True):
    """Newest first. `next` is the `before` of the next page, or null on the last."""

    tasks: list[TaskSummary]
    next: str | None


class ApprovalPage(msgspec.Struct, frozen=True):
    approvals: list[Approval]
    next: str | None


class Node(msgspec.Struct, frozen=True):
    """An actor or a supervisor. `more` counts the children that are left out."""

    id: str
    state: State
    restarts: int
    mailbox: int
    busy_for: float
    last_error: str | None
    abandoned: tuple[str, ...]
    children: list[Node]
    more: int


class Peer(msgspec.Struct, frozen=True):
    """A runtime that holds a lease on the store. With 0 `slots`, it only submits."""

    id: str
    host: str
    pid: int
    agents: tuple[str, ...]
    slots: int | None
    lease_left: float
    gone: bool
    tasks: int


class TreeView(msgspec.Struct, frozen=True):
    """`root` is the tree of the runtime that answers, whose id among `runtimes` is `self`."""

    root: Node | None
    self: str | None
    tasks: int
    max_tasks: int | None
    runtimes: list[Peer]
    queued: int
    """Tasks in the store that wait for a runtime."""


class ToolView(msgspec.Struct, frozen=True):
    """`open_for` is the seconds until an open breaker lets a probe through."""

    name: str
    effect: str
    isolation: str
    timeout: float
    retries: int
    concurrency: int | None
    running: int
    waiting: int
    breaker: BreakerState
    open_for: float
    withdrawn: str | None


class ModelView(msgspec.Struct, frozen=True):
    name: str
    breaker: BreakerState
    open_for: float


class AgentView(msgspec.Struct, frozen=True):
    """One that is only a tool of others takes no tasks."""

    name: str
    takes_tasks: bool
    models: list[str]
    tools: list[str]
    limits: dict[str, Any]


class Workforce(msgspec.Struct, frozen=True):
    """The state of a runtime's tools and models, and its agents' present limits."""

    tools: list[ToolView]
    models: list[ModelView]
    agents: list[AgentView]


class Reloaded(msgspec.Struct, frozen=True):
    """The keys of a config file whose change is in force, and those that need a restart."""

    changed: list[str]
    needs_restart: list[str]


class Problem(msgspec.Struct, frozen=True):
    """An error, as RFC 9457 has it."""

    type: str
    title: str
    status: int
    detail: str
