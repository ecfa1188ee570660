"""Tells of tasks' events through standard logging."""

import logging
from collections.abc import Callable
from logging import DEBUG, INFO, WARNING
from typing import Any

from heeler.actors import events
from heeler.actors.observers import Follower, Observer
from heeler.telemetry.facts import facts_of
from heeler.telemetry.following import MODEL_TIMEOUTS, as_text, tool_of
from heeler.telemetry.logs import one_line

logger = logging.getLogger("heeler.events")

_LEVELS: dict[type[events.Event], Callable[[Any], int]] = {
    events.TaskEnded: lambda it: (
        INFO if it.status in ("completed", "cancelled") and not it.residue else WARNING
    ),
    events.ResidueChanged: lambda it: WARNING if it.residue else INFO,
    events.TaskSuspended: lambda it: WARNING if it.left else INFO,
    events.TaskResumed: lambda it: INFO if it.tools is None else DEBUG,
    events.TryFailed: lambda it: WARNING if it.code == "timeout" else DEBUG,
    events.ModelFailed: lambda it: WARNING if it.code in MODEL_TIMEOUTS else INFO,
    events.CallEnded: lambda it: INFO if it.record.status in ("timed_out", "degraded") else DEBUG,
    **dict.fromkeys((events.TaskLate, events.LoopBlocked), lambda _: WARNING),
    **dict.fromkeys(
        (
            events.ApprovalAsked,
            events.ApprovalDecided,
            events.AttemptStarted,
            events.CallRetrying,
            events.EffectSettled,
        ),
        lambda _: INFO,
    ),
}
"""Any other is for debugging."""


class EventLog(Observer):
    """Goes in `Runtime(observers=)`, and writes to the logger "heeler.events".

    Records have the attributes `task_id`, `version`, `event` and `facts`.

    Args:
        content: Add each logged event in full, with its prompt, arguments, result or message.
    """

    def __init__(self, content: bool = False) -> None:
        self._content = content

    def follow(self, task_id: str, submitted: events.TaskSubmitted) -> Follower:
        return _Teller(task_id, submitted, self._content)


class _Teller(Follower):
    def __init__(self, task_id: str, submitted: events.TaskSubmitted, content: bool) -> None:
        self._id, self._submitted, self._content = task_id, submitted, content
        self._tools: dict[str, str] = {}
        self._model = ""
        self._debugging = logger.isEnabledFor(DEBUG)

    def see(self, event: events.Event) -> None:
        level = DEBUG
        if type(event) is events.CallStarted:
            self._tools[event.call_id] = event.tool
        elif type(event) is events.ModelStarted:
            self._model = event.model
        elif level_of := _LEVELS.get(type(event)):
            level = level_of(event)
        if (level > DEBUG or self._debugging) and logger.isEnabledFor(level):
            self._tell(event, level)

    def _tell(self, event: events.Event, level: int) -> None:
        facts, kind = self._facts(event), event.kind
        text = " ".join([kind, *[f"{name}={fact}" for name, fact in facts.items()]])
        # Not `logger.log`, which would search the stack for a caller that tells nobody anything.
        record = logger.makeRecord(logger.name, level, __file__, 0, one_line(text), (), None)
        vars(record).update(task_id=self._id, version=event.version, event=kind, facts=facts)
        logger.handle(record)

    def _facts(self, event: events.Event) -> dict[str, Any]:
        facts = {"agent": self._submitted.agent, **facts_of(event)}
        match event:
            case events.TaskEnded(residue=left) | events.ResidueChanged(residue=left) if left:
                facts["residue"] = ",".join(f"{it.kind}:{it.call_id or ''}" for it in left)
            case events.TaskSuspended() if event.left:
                facts["residue"] = ",".join(it.kind for it in event.left)
            case events.TryFailed():
                facts["tool"] = self._tools.get(event.call_id)
            case events.ModelFailed() if event.code != "circuit_open":
                facts["model"] = self._model
            case events.CallEnded():
                facts["tool"] = tool_of(event, self._submitted)
                if error := event.record.error:
                    facts.update(code=error.code, layer=error.stage)
        if self._content:
            facts["content"] = as_text(event)
        return facts
