"""What a task's events amount to. Pure.

A running task, a recovery, a listener in another process and `heeler doctor` all get here by the
same steps, so what is not in the log cannot matter to what a task does next.
"""

from collections.abc import Callable, Iterable, Mapping
from operator import attrgetter
from typing import Any, Self

import msgspec

from heeler.actors import events
from heeler.actors.caps import Caps
from heeler.actors.conversation import NOTHING, Conversation
from heeler.actors.errors import JournalError
from heeler.actors.events import CallStarted, Event
from heeler.actors.ledger import Ledger
from heeler.actors.model import Usage
from heeler.actors.records import CallRecord, Outcome, Residue, Result

MODEL = "the model"
"""Stands beside the names of tools, which have no spaces."""

_NO_USAGE = Usage()
_IN_LEDGER = ("keyed", "write")
_number_of = attrgetter("number")


class OpenCall(msgspec.Struct, gc=False):
    """A call that has been tried and has no record yet."""

    started: CallStarted
    outcome: Outcome
    in_flight: bool = True


class TaskState(msgspec.Struct, eq=False):
    submitted: events.TaskSubmitted
    conversation: Conversation
    tools: tuple[str, ...]
    """The names of those that this attempt offers the model."""
    caps: Caps
    values: Mapping[str, str] = NOTHING
    """`ctx.state`, as JSON."""
    open_calls: dict[str, OpenCall] = {}
    records: list[CallRecord] = []
    ledger: Ledger | None = None
    usage: Usage = _NO_USAGE

    taken: bool = False
    """From the queue."""
    began: bool = False
    """Its turn in its session has come."""
    attempt: int = 1
    attempt_at: float = 0.0
    """When a later attempt began."""
    changed_at: float = 0.0
    """When the task last tried to change something."""
    vetted: bool = False
    """`tools` holds only those that the user is allowed."""
    short_of_time: bool = False
    """A call was refused because the task's deadline left no room for it."""
    restart: str | None = None
    """Why a tool wants the task started again."""

    streaming: bool = False
    """Text has been logged, and neither its reply nor word to discard it."""
    context_tokens: int = 0
    """Of the last exchange."""
    compactions: int = 0
    """Since the last reply."""
    repairs: int = 0
    """In this attempt."""
    model_failure: str = ""
    model_faults: int = 0
    """In a row, over all attempts."""

    awaiting: events.ApprovalAsked | None = None
    approvals: Mapping[str, tuple[events.ApprovalAsked, events.ApprovalDecided | None]] = NOTHING
    denials: Mapping[tuple[str, str], events.ApprovalDecided] = NOTHING
    """By tool and digest, so that a person is not asked the same thing twice."""

    strikes: Mapping[str, int] = NOTHING
    """By tool: how often in a row the host has died during its call."""
    left_elsewhere: tuple[Residue, ...] = ()
    """What would not stop under earlier owners."""
    stopping: events.TaskStopping | None = None
    ended: events.TaskEnded | None = None

    _waited: float = 0.0
    _children: frozenset[str] = frozenset()
    _settled: dict[str, events.EffectSettled] | None = None
    _amended: list[Residue] | None = None
    _late: events.TaskLate | None = None
    _asking_model: bool = False
    _suspended: bool = False
    _settling: bool = False
    _deaths: int = 0

    @classmethod
    def new(cls, submitted: events.TaskSubmitted) -> Self:
        return cls(submitted, Conversation(submitted), submitted.tools, Caps())

    @classmethod
    def of(cls, log: Iterable[Event]) -> Self:
        """Raises `JournalError` for a log that Heeler cannot have written."""
        first, *rest = log
        if not isinstance(first, events.TaskSubmitted):
            raise JournalError(f"A task's log begins with {first.kind}, so it is damaged.")
        state = cls.new(first)
        for event in rest:
            try:
                state.apply(event)
            except LookupError:
                message = (
                    f"A task's log is damaged: event {event.seq} does not follow from the rest."
                )
                raise JournalError(message) from None
        return state

    def apply(self, event: Event) -> None:
        NOTES[type(event)](self, event)

    @property
    def finished(self) -> bool:
        """Whether no runtime has anything left to do for the task."""
        return self.ended is not None and not self._settling

    @property
    def queued(self) -> bool:
        return self.submitted.queued and not self.taken

    @property
    def paused(self) -> float:
        """Seconds that do not count against the deadline. An open approval has all of its own."""
        asked = self.awaiting
        return self._waited + (asked.expires_at - asked.at if asked else 0)

    def result(self, task_id: str) -> Result | None:
        """None until the task has ended."""
        if (ended := self.ended) is None:
            return None
        calls, stop = sorted(self.records, key=_number_of), ended.stop
        if self._settled:
            calls = [_as_settled(call, self._settled.get(call.key)) for call in calls]
        if late := self._late:
            stop = msgspec.structs.replace(stop, late_ms=late.late_ms, late_cause=late.cause)
        residue = ended.residue if self._amended is None else self._amended
        return Result(task_id, ended.status, ended.output, stop, calls, residue, ended.usage)

    def _turn_began(self, event: events.TurnBegan) -> None:
        self.began = True
        if event.note is not None:
            self.conversation.open_with(event.note)

    def _tools_offered(self, event: events.ToolsOffered) -> None:
        self.tools, self.vetted = event.tools, True

    def _compacted(self, event: events.Compacted) -> None:
        self.conversation.start_from(event.summary, self.values)
        self.context_tokens, self.compactions = 0, self.compactions + 1
        self.model_faults = 0

    def _model_text(self, event: events.ModelText) -> None:
        self.streaming = True

    def _text_discarded(self, event: events.TextDiscarded) -> None:
        self.streaming = False

    def _approval_asked(self, event: events.ApprovalAsked) -> None:
        self.awaiting, self.approvals = event, {**self.approvals, event.call_id: (event, None)}

    def _approval_decided(self, event: events.ApprovalDecided) -> None:
        asked, _ = self.approvals[event.call_id]
        self.approvals = {**self.approvals, event.call_id: (asked, event)}
        if event.decision == "denied":
            self.denials = {**self.denials, (asked.tool, asked.digest): event}
        self._stop_waiting(event.at)

    def _stop_waiting(self, at: float) -> None:
        if self.awaiting is not None:
            self._waited, self.awaiting = self._waited + at - self.awaiting.at, None

    def _child_ended(self, event: events.ChildEnded) -> None:
        if event.task_id not in self._children:  # a check may see it end again
            self._children |= {event.task_id}
            self.usage += event.usage

    def _model_started(self, event: events.ModelStarted) -> None:
        self._asking_model = True
        if event.repair:
            self.repairs += 1
        self.conversation.note_request(event, self.values)
        if self.ledger is not None:
            self.ledger.begin_step()

    def _model_replied(self, event: events.ModelReplied) -> None:
        self._asking_model = False
        if self.model_failure or self.model_faults:
            self.model_faults, self.model_failure = 0, ""
        self.conversation.note_reply(event)
        if (used := event.usage).input_tokens or used.output_tokens:
            self.usage += used
            self.context_tokens = used.total
        if self.streaming or self.compactions:
            self.streaming, self.compactions = False, 0
        if self.strikes:
            self._clear_strikes(MODEL)

    def _clear_strikes(self, name: str) -> None:
        self.strikes = {other: count for other, count in self.strikes.items() if other != name}

    def _model_failed(self, event: events.ModelFailed) -> None:
        self._asking_model = False
        if event.code != "cancelled":
            self.model_faults, self.model_failure = self.model_faults + 1, event.message

    def _call_started(self, event: CallStarted) -> None:
        if event.effect == "read":
            self.open_calls[event.call_id] = OpenCall(event, "none")
            return
        self.open_calls[event.call_id] = OpenCall(event, "unknown")
        if event.effect in _IN_LEDGER:
            self.ledger = self.ledger or Ledger()
            self.ledger.note_start(event)
            if self._settled and event.serves is None:
                self._settled.pop(event.key, None)  # that was about its earlier tries

    def _try_failed(self, event: events.TryFailed) -> None:
        call = self.open_calls[event.call_id]
        call.outcome, call.in_flight = event.outcome, False
        self.caps.note_failure(call.started, event)
        if self.ledger is not None and call.started.effect in _IN_LEDGER:
            self.ledger.note_failure(call.started, event)

    def _call_ended(self, event: events.CallEnded) -> None:
        record = event.record
        if call := self.open_calls.pop(record.call_id, None):
            self.open_calls = self.open_calls or {}  # an emptied dict keeps its table
            if call.started.effect != "read":
                self.changed_at = event.at
            if call.in_flight:  # no failure was noted, so this try went well
                if self.caps:
                    self.caps.note_success(call.started)
                if self.strikes:
                    self._clear_strikes(call.started.tool)
        if self.ledger is not None:
            self.ledger.note_end(event)
        if self.awaiting is not None and self.awaiting.call_id == record.call_id:
            self._stop_waiting(event.at)
        if event.serves is None:
            self.records.append(record)
            self.conversation.note_result(event)
            if (error := record.error) is not None:
                self.short_of_time |= (error.code, error.stage) == ("no_time", "task")
                self.restart = error.message if error.code == "restart" else self.restart

    def _effect_settled(self, event: events.EffectSettled) -> None:
        self._settled = self._settled or {}
        self._settled[event.key] = event
        if self.ledger is not None:
            self.ledger.note_settled(event)

    def _state_changed(self, event: events.StateChanged) -> None:
        changed = {**self.values, **event.values}
        self.values = {name: text for name, text in changed.items() if text is not None}

    def _attempt_started(self, event: events.AttemptStarted) -> None:
        kept = self.conversation.cut_back(event)
        self.attempt, self.attempt_at, self.tools = event.attempt, event.at, event.tools
        self.values, self.restart, self.short_of_time = kept.values, None, False
        self.vetted, self.context_tokens, self.repairs = False, 0, 0
        if self.ledger is not None:
            self.ledger.cut_back(kept.calls)

    def _task_suspended(self, event: events.TaskSuspended) -> None:
        self._suspended = True
        self.left_elsewhere += event.left

    def _task_resumed(self, event: events.TaskResumed) -> None:
        if event.tools is not None:
            self.tools, self.taken = event.tools, True
        elif not self._suspended:
            at_work = {call.started.tool for call in self.open_calls.values() if call.in_flight}
            for name in at_work | ({MODEL} if self._asking_model else set()):
                # A first death may have taken the start of a read with it, so it counts for all.
                earlier = self.strikes.get(name, min(self._deaths, 1))
                self.strikes = {**self.strikes, name: earlier + 1}
            self._deaths += 1
        self._suspended = self._asking_model = False
        if self.ended is not None:
            listed = self.ended.residue if self._amended is None else self._amended
            self.left_elsewhere += tuple(it for it in listed if not it.is_effect)
        for call in self.open_calls.values():
            if call.in_flight and self.ledger is not None and call.started.effect in _IN_LEDGER:
                self.ledger.note_cut_off(call.started, event.at)
            call.in_flight = False

    def _task_stopping(self, event: events.TaskStopping) -> None:
        self.stopping = event
        self._settling = True  # it may have ended, and be undone with a parent

    def _task_ended(self, event: events.TaskEnded) -> None:
        self.ended, self._settling = event, event.settling

    def _task_late(self, event: events.TaskLate) -> None:
        self._late = event

    def _residue_changed(self, event: events.ResidueChanged) -> None:
        self._amended, self._settling = event.residue, False


def _as_settled(call: CallRecord, settled: events.EffectSettled | None) -> CallRecord:
    if settled is None:
        return call
    value = call.value if settled.value is None else settled.value
    return msgspec.structs.replace(call, outcome=settled.outcome, value=value)


NOTES: dict[type[Event], Callable[[TaskState, Any], None]] = {
    kind: getattr(TaskState, f"_{kind.__struct_config__.tag}", lambda state, event: None)
    for kind in Event.__subclasses__()
}
"""How each kind of event is applied: by the method of its name, if there is one."""
