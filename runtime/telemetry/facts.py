"""What may be told of an event without giving away content. A field is left out unless listed."""

from operator import attrgetter
from typing import Any

from heeler.actors import events

_ERROR = "code=error.code layer=error.stage"
_STOP = "status layer=stop.layer reason=stop.reason"
_FIELDS: dict[type[events.Event], str] = {
    events.TaskSubmitted: "agent parent",
    events.Compacted: "characters_before",
    events.ModelStarted: "model step attempt window_ms",
    events.ModelText: "step",
    events.TextDiscarded: "step",
    events.ModelReplied: "step cut_short elapsed_ms tokens=usage.total",
    events.ModelFailed: "step code elapsed_ms retry_in",
    events.ApprovalAsked: "call_id tool expires_at",
    events.ApprovalDecided: "call_id decision",
    events.ChildStarted: "call_id child=task_id",
    events.ChildEnded: "child=task_id status",
    events.CallStarted: "call_id tool attempt window_ms effect",
    events.TryFailed: "call_id code layer=stage outcome",
    events.CallProgress: "call_id",
    events.CallRetrying: f"call_id tool=error.tool {_ERROR} retry_in",
    events.CallEnded: "call_id=record.call_id status=record.status outcome=record.outcome "
    "attempts=record.attempts elapsed_ms=record.elapsed_ms source=record.source",
    events.EffectSettled: "key outcome by",
    events.AttemptStarted: "attempt reason",
    events.TaskResumed: "owner",
    events.LoopBlocked: "tool where blocked_ms",
    events.TaskStopping: f"{_STOP} undo",
    events.TaskEnded: f"{_STOP} elapsed_ms=stop.elapsed_ms tokens=usage.total",
    events.TaskLate: "late_ms cause",
}
_GETTERS = {
    kind: [(field.split("=")[0], attrgetter(field.split("=")[-1])) for field in fields.split()]
    for kind, fields in _FIELDS.items()
}


def facts_of(event: events.Event) -> dict[str, Any]:
    getters = _GETTERS.get(type(event), ())
    return {name: fact for name, get in getters if (fact := get(event)) is not None}
