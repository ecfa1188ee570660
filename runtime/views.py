"""What an operator is shown, in the HTTP API and by `--json`. Times are Unix times."""

from typing import Any

import msgspec

from heeler.actors.breaker import BreakerState
from heeler.actors.model import Usage
from heeler.actors.records import CallRecord, Residue, Stop
from heeler.actors.store import Needs, TaskSummary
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
    children: "list[Node]"
    more: int


class Peer(msgspec.Struct, frozen=True):
    """A runtime that holds a lease on the store."""

    id: str
    pid: int
    lease_until: float
    gone: bool
    tasks: int


class TreeView(msgspec.Struct, frozen=True):
    """`root` is the tree of the runtime that answers, whose id among `runtimes` is `self`."""

    root: Node | None
    self: str | None
    tasks: int
    max_tasks: int | None
    runtimes: list[Peer]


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
    name: str
    models: list[str]
    tools: list[str]
    limits: dict[str, Any]


class Workforce(msgspec.Struct, frozen=True):
    """The state of a runtime's tools and models, and its agents' present limits."""

    tools: list[ToolView]
    models: list[ModelView]
    agents: list[AgentView]
