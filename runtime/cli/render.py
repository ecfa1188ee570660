"""Shows events and results in a terminal. Text from users, models and tools stays text."""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime

import msgspec
from rich.console import Console
from rich.text import Text

from heeler.actors import events
from heeler.actors.events import Event
from heeler.actors.records import CallRecord, Residue
from heeler.views import Approval
lazy from heeler.doctor import Report

# Control characters, and those that reorder the text around them.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_COLOURS = {
    "completed": "green",
    "approved": "green",
    "running": "cyan",
    "closed": "green",
    "off": "dim",
}
_COLOURS |= dict.fromkeys(
    ("cancelled", "refused", "degraded", "suspended", "awaiting_approval", "recovering"), "yellow"
)
_FOUND = {"done": "done", "none": "not done", "undone": "undone", "unknown": "unknown"}


def harmless(text: str) -> str:
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def brief(text: str, limit: int = 160) -> str:
    line = " ".join(text[: limit * 4].split())
    return harmless(line if len(line) <= limit else line[: limit - 3] + "...")


def duration(ms: float) -> str:
    return (
        f"{ms:.0f} ms"
        if ms < 999.5
        else f"{ms / 1000:.3g} s"
        if ms < 99_000
        else f"{ms / 1000:.0f} s"
    )


def moment(at: float) -> str:
    return f"{datetime.fromtimestamp(at):%Y-%m-%d %H:%M:%S}"


def coloured(status: str) -> Text:
    return Text(status, _COLOURS.get(status, "red"))


class Timeline:
    """Prints one task's events, each with the time since submission."""

    def __init__(self, console: Console, *, details: bool = False) -> None:
        self._print = console.print
        self._details = details
        self._began: float | None = None
        self._previous: Event | None = None

    def show(self, event: Event) -> None:
        previous, self._previous = self._previous, event
        checks = isinstance(event, events.CallStarted) and event.tool.endswith(".check")
        if checks and isinstance(previous, events.TryFailed) and previous.outcome == "unknown":
            self._show(previous)
        # Of any other of these, an event that follows says it better.
        if not isinstance(event, events.TryFailed | events.ModelText | events.TextDiscarded):
            self._show(event)

    def _show(self, event: Event) -> None:
        if self._began is None:
            self._began = event.at
        who, *what = _describe(event)
        stamp = f"{event.at - self._began:8.3f}s  "
        self._print(Text.assemble((stamp, "dim"), (f"{who:<6}", "bold"), *what))
        if self._details and isinstance(event, events.CallEnded):
            for line in (event.record.printed + event.record.trace).splitlines():
                self._print(Text(f"{'':17}| {harmless(line)}", "dim"))


def _describe(event: Event) -> Sequence[str | Text]:
    match event:
        case events.TaskSubmitted():
            deadline = duration(event.limits["deadline"] * 1000)
            return "task", f"{brief(event.agent)}: {brief(event.prompt)} (deadline {deadline})"
        case events.ModelStarted():
            note = ", asked to conclude" if event.last else ""
            return (
                "model",
                f"step {event.step}{_try(event.attempt)}{note}{_window(event.window_ms)}",
            )
        case events.ModelReplied():
            calls = ", ".join(call.name for call in event.message.tool_calls)
            said = f"asks for {calls}" if calls else f"says: {event.message.content}"
            return "model", f"after {duration(event.elapsed_ms)} {brief(said)}"
        case events.ModelFailed():
            why = f" after {duration(event.elapsed_ms)}: {brief(event.message, 400)}"
            return "model", coloured(brief(event.code)), why + _retry(event.retry_in)
        case events.CallStarted():
            args = f"for {event.serves}" if event.serves else _json(event.args)
            return "tool", f"{event.tool} {args}{_try(event.attempt)}{_window(event.window_ms)}"
        case events.ApprovalAsked():
            return (
                "wait",
                coloured("awaiting_approval"),
                f" until {moment(event.expires_at)}: {describe_request(event)}",
            )
        case events.ApprovalDecided():
            by = f" by {brief(event.by)}" if event.by else ""
            return (
                "wait",
                coloured(event.decision),
                f"{by}. {brief(event.note, 400)}".rstrip(),
            )
        case events.TurnBegan():
            return "task", "takes its turn in the session"
        case events.ToolsOffered():
            return "task", f"may use: {brief(', '.join(event.tools), 400) or 'no tools'}"
        case events.Compacted():
            return (
                "task",
                f"compacted from {event.characters_before:,} characters to {len(event.summary):,}",
            )
        case events.ChildStarted():
            return "tool", f"is task {event.task_id}"
        case events.ChildEnded():
            return "tool", f"task {event.task_id} ended as ", coloured(event.status)
        case events.CallProgress():
            return "tool", f"... {brief(event.message)}"
        case events.TryFailed():
            return "tool", coloured(brief(event.code)), ". Whether it took effect is unknown."
        case events.CallRetrying():
            why = f": {brief(event.error.message, 400)}{_retry(event.retry_in)}"
            return "tool", f"{event.error.tool} ", coloured(event.error.code), why
        case events.CallEnded():
            return "tool", *_describe_call(event.record, event.shown)
        case events.EffectSettled():
            note = f": {brief(event.note)}" if event.note else ""
            return (
                "tool",
                f"{brief(event.key)} is {_FOUND[event.outcome]}, says the {event.by}{note}",
            )
        case events.StateChanged():
            return "tool", f"changed ctx.state: {brief(', '.join(event.values))}"
        case events.AttemptStarted():
            where = "the start" if event.to_start else "the last finished step"
            return "task", f"attempt {event.attempt}, from {where}. {brief(event.message, 400)}"
        case events.TaskSuspended():
            return "task", coloured("suspended"), f": {brief(event.message)}"
        case events.TaskResumed() if event.tools is not None:
            return "task", f"is taken from the queue by {brief(event.owner)}"
        case events.TaskResumed():
            return "task", f"resumed as version {event.version}"
        case events.TaskStopping():
            doing = "checking and undoing" if event.undo else "checking"
            return "task", f"is {doing} its effects. {brief(event.stop.message, 400)}"
        case events.ResidueChanged():
            return "task", f"residue is now: {', '.join(it.kind for it in event.residue) or 'none'}"
        case events.LoopBlocked():
            held = f" the event loop for {duration(event.blocked_ms)} at {brief(event.where)}"
            return "tool", f"{event.tool} ", coloured("blocked"), held
        case events.TaskEnded():
            stop = event.stop
            return "task", coloured(event.status), f" by {stop.layer}: {brief(stop.message, 400)}"
        case events.TaskLate():
            return "task", coloured("late"), f" by {duration(event.late_ms)}: {brief(event.cause)}"
    return "", event.kind


def describe_request(asked: events.ApprovalAsked | Approval) -> str:
    """In full: what a person approves must not be cut short."""
    arguments = msgspec.json.encode(asked.args).decode()
    return harmless(f"{asked.tool} {arguments} (call {asked.call_id})")


def _describe_call(record: CallRecord, shown: str) -> Sequence[str | Text]:
    failed = record.error and record.status != "degraded"
    said = brief(record.error.message if record.error and failed else shown, 400 if failed else 160)
    unknown = " Whether it took effect is unknown." if record.outcome == "unknown" else ""
    took = f" after {duration(record.elapsed_ms)}: {said}{unknown}"
    return f"{brief(record.tool)} ", coloured(record.status), took


def _json(value: object) -> str:
    return brief(msgspec.json.encode(value).decode())


def _try(attempt: int) -> str:
    return f", try {attempt}" if attempt > 1 else ""


def _window(ms: float) -> str:
    return f" (window {duration(ms)})"


def _retry(wait: float | None) -> str:
    return "" if wait is None else f" Retrying in {duration(wait * 1000)}."


def residue_lines(residue: Sequence[Residue]) -> Iterator[Text]:
    for left in residue:
        key = f" (key {left.key})" if left.key else ""
        yield Text.assemble(("Left behind: ", "bold red"), brief(left.message, 400) + key)


def report_lines(report: Report) -> Iterator[Text]:
    for found in report.findings:
        yield Text.assemble(
            (found.kind, "bold red"),
            f" in task {brief(found.task_id)}: {brief(found.message, 400)}",
        )
        yield Text(f"  {found.advice}")
    problems = counted(len(report.findings), "problem") if report.findings else "no dirty state"
    yield Text(f"Checked {counted(report.tasks, 'task')}, and found {problems}.")
    if report.for_a_person:
        waiting = counted(report.for_a_person, "task")
        yield Text(f"Waiting for `heeler resolve`: {waiting}. See `heeler tasks --unsettled`.")
    if report.for_adoption:
        yield Text(
            f"Waiting for a runtime that has their code: {counted(report.for_adoption, 'task')}."
        )


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
