"""What a task leaves on record."""

from typing import Any, Literal, Self

import msgspec

from heeler.actors.model import Usage

Status = Literal["completed", "failed", "cancelled", "deadline_exhausted", "needs_review"]
UNDO_ON: tuple[Status, ...] = ("failed", "cancelled", "deadline_exhausted")
CallStatus = Literal["completed", "degraded", "failed", "timed_out", "cancelled", "refused"]
Outcome = Literal["done", "none", "unknown", "undone"]
Source = Literal["check", "replay", "cache", "fallback", "stale", "default"]
ResidueKind = Literal[
    "unknown_effect",
    "standing_effect",
    "pending_undo",
    "task",
    "thread",
    "process",
    "files",
    "journal",
]


class CallError(msgspec.Struct, frozen=True, gc=False):
    """Why a call gave no result. The model is sent exactly this."""

    code: str
    stage: str
    """The layer or check that ended it."""
    tool: str
    message: str
    retryable: bool
    """Whether the same call might succeed, and may be made."""
    suggestion: str
    attempt: int
    elapsed_ms: float


class CallRecord(msgspec.Struct, frozen=True, gc=False):
    """One call, over all its tries."""

    tool: str
    call_id: str
    number: int
    """1, 2, 3, ... in the order that the model asked."""
    key: str
    args: dict[str, Any]
    status: CallStatus
    outcome: Outcome
    """Whether the call did its work."""
    value: Any
    """The whole result, as JSON types."""
    error: CallError | None
    started_at: float
    """Unix time."""
    elapsed_ms: float
    attempts: int
    printed: str = ""
    """The head and tail of what a worker printed."""
    trace: str = ""
    """The traceback of the last failure. The model never sees it."""
    source: Source | None = None
    """Where the value came from, if not from this call of the tool itself."""


class Stop(msgspec.Struct, frozen=True, gc=False):
    """Which part ended a task, when, and why."""

    layer: str
    reason: str
    message: str
    at: float
    """Unix time."""
    elapsed_ms: float
    late_ms: float = 0.0
    """How long after its deadline the final state was stored."""
    late_cause: str | None = None


class Residue(msgspec.Struct, frozen=True, gc=False):
    """Something that a task left behind, for a person to look at."""

    kind: ResidueKind
    message: str
    tool: str | None = None
    call_id: str | None = None
    key: str | None = None

    @property
    def is_effect(self) -> bool:
        return self.kind in ("unknown_effect", "standing_effect", "pending_undo")


class Result(msgspec.Struct, frozen=True, gc=False):
    task_id: str
    status: Status
    output: Any
    """The answer, in the agent's `output` type if it has one and the task saw its work through."""
    stop: Stop
    calls: list[CallRecord]
    residue: list[Residue]
    usage: Usage

    def raise_for_status(self) -> Self:
        """Raise `TaskError` unless the task completed."""
        if self.status != "completed":
            raise TaskError(self)
        return self


class TaskError(Exception):
    """A task did not complete."""

    def __init__(self, result: Result) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        result = self.result
        return f"Task {result.task_id} ended as {result.status}: {result.stop.message}"
