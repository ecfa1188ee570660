"""The events of a task's log. Their names and fields are part of the journal's format.

A field that an older format lacks has a default.
"""

from functools import reduce
from operator import or_
from typing import Any, Literal

import msgspec

from heeler.actors.model import Message, Usage
from heeler.actors.records import UNDO_ON, CallError, CallRecord, Outcome, Residue, Status, Stop


class Event(msgspec.Struct, frozen=True, kw_only=True, tag_field="kind", gc=False):
    """The log fills in these three fields."""

    seq: int = 0
    """1, 2, 3, ... in each task, without gaps."""
    at: float = 0.0
    """Unix time."""
    version: int = 0

    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)


class TaskSubmitted(Event, frozen=True, omit_defaults=True, tag="task_submitted"):
    agent: str
    prompt: str
    history: tuple[Message, ...]
    user: str | None
    limits: dict[str, Any]
    tools: tuple[str, ...] = ()
    """The names of those that the model is offered."""
    key: str | None = None
    scratch: str = ""
    """The random part of the name of `ctx.tmp`."""
    is_call: bool = False
    """From `Runtime.call`: `agent` is a tool, `prompt` its arguments, and `tools` its origin."""
    session: str | None = None
    data: Any = None
    undo_on: tuple[Status, ...] = UNDO_ON
    parent: str | None = None
    root: str | None = None
    """The task at the top, which may yet want this one undone."""
    reuses: str | None = None
    """For a single call: the key of an earlier one, whose outcome is unknown, that it repeats."""
    trace: str | None = None
    """The W3C `traceparent` of its caller."""
    queued: bool = False
    """Its submitter did not begin it, and left it for a runtime with a free slot."""


class TurnBegan(Event, frozen=True, tag="turn_began"):
    """The earlier turns of its session have ended."""

    note: str | None


class ToolsOffered(Event, frozen=True, tag="tools_offered"):
    """Those that the task's user is allowed, for this attempt."""

    tools: tuple[str, ...]


class Compacted(Event, frozen=True, tag="compacted"):
    summary: str
    """The whole conversation, from here on."""
    characters_before: int


class ModelStarted(Event, frozen=True, tag="model_started"):
    step: int
    attempt: int
    window_ms: float
    last: bool
    """The model is asked for a conclusion, and may call no tools."""
    note: str | None = None
    """What Heeler adds to the conversation first."""
    model: str = ""
    repair: bool = False
    """The note says what is wrong with the last answer."""
    provider: str = ""


class ModelText(Event, frozen=True, tag="model_text"):
    step: int
    text: str


class TextDiscarded(Event, frozen=True, tag="text_discarded"):
    """The text since the last `model_started` belongs to no reply."""

    step: int


class ModelReplied(Event, frozen=True, tag="model_replied"):
    step: int
    message: Message
    cut_short: str | None
    usage: Usage
    elapsed_ms: float


class ModelFailed(Event, frozen=True, tag="model_failed"):
    step: int
    code: str
    message: str
    elapsed_ms: float
    retry_in: float | None


class ApprovalAsked(Event, frozen=True, tag="approval_asked"):
    call_id: str
    tool: str
    args: dict[str, Any]
    digest: str
    expires_at: float


class ApprovalDecided(Event, frozen=True, tag="approval_decided"):
    call_id: str
    decision: str
    """"approved", "denied" or "expired"."""
    by: str | None
    note: str


class ChildStarted(Event, frozen=True, tag="child_started"):
    call_id: str
    task_id: str


class ChildEnded(Event, frozen=True, tag="child_ended"):
    task_id: str
    status: Status
    usage: Usage


class CallStarted(Event, frozen=True, tag="call_started"):
    """One try. For a call that changes things, this is on disk before the tool runs."""

    call_id: str
    tool: str
    key: str
    args: dict[str, Any]
    attempt: int
    window_ms: float
    effect: str = "read"
    number: int = 0
    digest: str = ""
    """Equal for equal arguments, however the model spelled them."""
    instead_of: str | None = None
    """The tool that this one is the fallback of."""
    serves: str | None = None
    """For an undo, a check or a hook: the key of the call that it is for."""


class TryFailed(Event, frozen=True, tag="try_failed"):
    call_id: str
    code: str
    outcome: Outcome
    counts_as: Literal["fault", "answer"] | None
    pause: float
    """Seconds before the tool may be tried again."""
    abandoned: bool
    """Some of its work would not stop."""
    stage: str = ""
    """The layer or check that ended it."""
    ran_ms: float | None = None
    """By the tool's own clock, which leaves out any wait for a slot or a worker."""


class CallProgress(Event, frozen=True, tag="call_progress"):
    call_id: str
    message: str


class CallRetrying(Event, frozen=True, tag="call_retrying"):
    call_id: str
    error: CallError
    retry_in: float


class CallEnded(Event, frozen=True, tag="call_ended"):
    record: CallRecord
    shown: str
    """The result as the model reads it."""
    digest: str = ""
    """Of the arguments, if this is the result of a read."""
    serves: str | None = None
    ran_ms: float | None = None
    """Of its last try, as in `try_failed`."""


class EffectSettled(Event, frozen=True, tag="effect_settled"):
    key: str
    outcome: Outcome
    by: Literal["tool", "check", "undo", "person"]
    value: Any = None
    note: str = ""


class StateChanged(Event, frozen=True, tag="state_changed"):
    values: dict[str, str | None]
    """As JSON; None for one that was deleted."""


class AttemptStarted(Event, frozen=True, tag="attempt_started"):
    attempt: int
    reason: str
    message: str
    to_start: bool
    """Otherwise the conversation is cut back to its last finished step."""
    note: str | None
    tools: tuple[str, ...]


class TaskSuspended(Event, frozen=True, tag="task_suspended"):
    message: str
    left: tuple[Residue, ...]
    """What would not stop."""


class TaskResumed(Event, frozen=True, tag="task_resumed"):
    """The first write of a new owner."""

    owner: str
    tools: tuple[str, ...] | None = None
    """Only if it takes the task from the queue: the names of those that the model is offered."""


class LoopBlocked(Event, frozen=True, tag="loop_blocked"):
    tool: str
    where: str
    blocked_ms: float


class TaskStopping(Event, frozen=True, tag="task_stopping"):
    """The conversation is over. Checks and undos come before the final state."""

    status: Status
    output: str | None
    stop: Stop
    undo: bool


class TaskEnded(Event, frozen=True, tag="task_ended"):
    status: Status
    output: str | None
    stop: Stop
    residue: list[Residue]
    usage: Usage
    settling: bool = False
    """Checks or undos go on, and `residue_changed` will follow."""


class ResidueChanged(Event, frozen=True, tag="residue_changed"):
    residue: list[Residue]


class TaskLate(Event, frozen=True, tag="task_late"):
    """Follows `task_ended`, since a write cannot tell of its own delay."""

    late_ms: float
    cause: str


AnyEvent: Any = reduce(or_, Event.__subclasses__())
decode_events = msgspec.json.Decoder(AnyEvent).decode_lines
