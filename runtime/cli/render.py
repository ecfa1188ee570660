"""Shows events and results in a terminal. Text from users, models and tools stays text."""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import TYPE_CHECKING

import msgspec
from rich.console import Console
from rich.table import Table
from rich.text import Text

from heeler.actors import events
from heeler.actors.events import Event
from heeler.actors.records import CallRecord, Result
from heeler.actors.store import TaskSummary

if TYPE_CHECKING:
    from heeler.doctor import Report

# Control characters, and those that reorder the text around them.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_COLOURS = {"completed": "green", "approved": "green", "running": "cyan"}
_COLOURS |= dict.fromkeys(
    ("cancelled", "refused", "degraded", "suspended", "awaiting_approval"), "yellow"
)
_FOUND = {"done": "done", "none": "not done", "undone": "undone", "unknown": "unknown"}
_WAITS_FOR = {"adoption": "a runtime", "person": "a person"}


def harmless(text: str) -> str:
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def _brief(text: str, limit: int = 160) -> str:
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


def _status(status: str) -> Text:
    return Text(status, _COLOURS.get(status, "red"))


class Timeline:
    """Prints one task's events, each with the time since submission."""

    def __init__(self, console: Console, *, details: bool = False) -> None:
        self._print = console.print
        self._details = details
        self._began: float | None = None

    def show(self, event: Event) -> None:
        if self._began is None:
            self._began = event.at
        if isinstance(event, events.TryFailed | events.ModelText | events.TextDiscarded):
            return  # an event that follows says it better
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
            return "task", f"{_brief(event.agent)}: {_brief(event.prompt)} (deadline {deadline})"
        case events.ModelStarted():
            note = ", asked to conclude" if event.last else ""
            return (
                "model",
                f"step {event.step}{_try(event.attempt)}{note}{_window(event.window_ms)}",
            )
        case events.ModelReplied():
            calls = ", ".join(call.name for call in event.message.tool_calls)
            said = f"asks for {calls}" if calls else f"says: {event.message.content}"
            return "model", f"after {duration(event.elapsed_ms)} {_brief(said)}"
        case events.ModelFailed():
            why = f" after {duration(event.elapsed_ms)}: {_brief(event.message, 400)}"
            return "model", _status(_brief(event.code)), why + _retry(event.retry_in)
        case events.CallStarted():
            args = f"for {event.serves}" if event.serves else _json(event.args)
            return "tool", f"{event.tool} {args}{_try(event.attempt)}{_window(event.window_ms)}"
        case events.ApprovalAsked():
            until = f"{datetime.fromtimestamp(event.expires_at):%Y-%m-%d %H:%M:%S}"
            return (
                "wait",
                _status("awaiting_approval"),
                f" until {until}: {describe_request(event)}",
            )
        case events.ApprovalDecided():
            by = f" by {_brief(event.by)}" if event.by else ""
            return (
                "wait",
                _status(event.decision),
                f"{by}. {_brief(event.note, 400)}".rstrip(),
            )
        case events.TurnBegan():
            return "task", "takes its turn in the session"
        case events.ToolsOffered():
            return "task", f"may use: {_brief(', '.join(event.tools), 400) or 'no tools'}"
        case events.Compacted():
            return (
                "task",
                f"compacted from {event.characters_before:,} characters to {len(event.summary):,}",
            )
        case events.ChildStarted():
            return "tool", f"is task {event.task_id}"
        case events.ChildEnded():
            return "tool", f"task {event.task_id} ended as ", _status(event.status)
        case events.CallProgress():
            return "tool", f"... {_brief(event.message)}"
        case events.CallRetrying():
            why = f": {_brief(event.error.message, 400)}{_retry(event.retry_in)}"
            return "tool", f"{event.error.tool} ", _status(event.error.code), why
        case events.CallEnded():
            return "tool", *_describe_call(event.record, event.shown)
        case events.EffectSettled():
            note = f": {_brief(event.note)}" if event.note else ""
            return (
                "tool",
                f"{_brief(event.key)} is {_FOUND[event.outcome]}, says the {event.by}{note}",
            )
        case events.StateChanged():
            return "tool", f"changed ctx.state: {_brief(', '.join(event.values))}"
        case events.AttemptStarted():
            where = "the start" if event.to_start else "the last finished step"
            return "task", f"attempt {event.attempt}, from {where}. {_brief(event.message, 400)}"
        case events.TaskSuspended():
            return "task", _status("suspended"), f": {_brief(event.message)}"
        case events.TaskResumed():
            return "task", f"resumed as version {event.version}"
        case events.TaskStopping():
            doing = "checking and undoing" if event.undo else "checking"
            return "task", f"is {doing} its effects. {_brief(event.stop.message, 400)}"
        case events.ResidueChanged():
            return "task", f"residue is now: {', '.join(it.kind for it in event.residue) or 'none'}"
        case events.LoopBlocked():
            held = f" the event loop for {duration(event.blocked_ms)} at {_brief(event.where)}"
            return "tool", f"{event.tool} ", _status("blocked"), held
        case events.TaskEnded():
            stop = event.stop
            return "task", _status(event.status), f" by {stop.layer}: {_brief(stop.message, 400)}"
        case events.TaskLate():
            return "task", _status("late"), f" by {duration(event.late_ms)}: {_brief(event.cause)}"
    return "", event.kind


def describe_request(asked: events.ApprovalAsked) -> str:
    """In full: what a person approves must not be cut short."""
    arguments = msgspec.json.encode(asked.args).decode()
    return harmless(f"{asked.tool} {arguments} (call {asked.call_id})")


def _describe_call(record: CallRecord, shown: str) -> Sequence[str | Text]:
    failed = record.error and record.status != "degraded"
    said = _brief(
        record.error.message if record.error and failed else shown, 400 if failed else 160
    )
    unknown = " Whether it took effect is unknown." if record.outcome == "unknown" else ""
    took = f" after {duration(record.elapsed_ms)}: {said}{unknown}"
    return f"{_brief(record.tool)} ", _status(record.status), took


def _json(value: object) -> str:
    return _brief(msgspec.json.encode(value).decode())


def _try(attempt: int) -> str:
    return f", try {attempt}" if attempt > 1 else ""


def _window(ms: float) -> str:
    return f" (window {duration(ms)})"


def _retry(wait: float | None) -> str:
    return "" if wait is None else f" Retrying in {duration(wait * 1000)}."


def residue_lines(result: Result) -> Iterator[Text]:
    for left in result.residue:
        key = f" (key {left.key})" if left.key else ""
        yield Text.assemble(("Left behind: ", "bold red"), _brief(left.message, 400) + key)


def report_lines(report: "Report") -> Iterator[Text]:
    for found in report.findings:
        yield Text.assemble(
            (found.kind, "bold red"),
            f" in task {_brief(found.task_id)}: {_brief(found.message, 400)}",
        )
        yield Text(f"  {found.advice}")
    problems = _count(len(report.findings), "problem") if report.findings else "no dirty state"
    yield Text(f"Checked {_count(report.tasks, 'task')}, and found {problems}.")
    if report.for_a_person:
        waiting = _count(report.for_a_person, "task")
        yield Text(f"Waiting for `heeler resolve`: {waiting}. See `heeler tasks --unsettled`.")
    if report.for_adoption:
        yield Text(
            f"Waiting for a runtime that has their code: {_count(report.for_adoption, 'task')}."
        )


def _count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def task_table(tasks: Sequence[TaskSummary]) -> Table:
    table = Table(box=None, pad_edge=False, header_style="bold")
    for title in ("ID", "SUBMITTED", "STATUS", "WAITS FOR", "TOOK", "AGENT", "PROMPT"):
        table.add_column(title, no_wrap=True)
    for task in tasks:
        took = duration((task.ended_at - task.submitted_at) * 1000) if task.ended_at else ""
        when = datetime.fromtimestamp(task.submitted_at).strftime("%Y-%m-%d %H:%M:%S")
        agent, prompt = Text(_brief(task.agent, 24)), Text(_brief(task.prompt, 48))
        table.add_row(
            task.id, when, _status(task.status), _WAITS_FOR.get(task.needs, ""), took, agent, prompt
        )
    return table
