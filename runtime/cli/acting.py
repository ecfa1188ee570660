"""The commands that act on a task or a daemon."""

from typing import Annotated

import typer

from heeler.cli import output
from heeler.cli.output import JsonOption
from heeler.cli.places import IdArgument, StoreOption, UrlOption, ask, daemon_url
from heeler.cli.render import describe_request, harmless, residue_lines
from heeler.desk import forms
from heeler.review import Finding
from heeler.views import TaskView

CallOption = Annotated[str | None, typer.Option(help="The id of the call that you have looked at.")]
ByOption = Annotated[str | None, typer.Option(help="Who decides, for the record.")]
NoteOption = Annotated[str, typer.Option(help="For the record.")]


def cancel(
    task_id: IdArgument,
    undo: Annotated[bool | None, typer.Option(help="In place of the agent's undo_on.")] = None,
    store: StoreOption = None,
    url: UrlOption = None,
    json: JsonOption = False,
) -> None:
    """Stop a task and undo its effects. The status is 0 only if it is now cancelled."""
    task = ask(
        store, url, lambda desk: desk.cancel(task_id, forms.Cancelling(undo=undo)), acts=True
    )
    if task.stop is None:
        said = "No runtime has this task. The cancel is stored, for the next one that takes it."
    elif task.status != "cancelled":
        said = f"It was too late: the task has ended as {task.status}."
    else:
        said = "Cancelled."
    output.print_json(task) if json else _report(said, task)
    if task.status != "cancelled":
        raise typer.Exit(output.NOT_AS_HOPED if task.stop else output.TRY_LATER)


def approve(
    task_id: IdArgument,
    call: CallOption = None,
    by: ByOption = None,
    note: NoteOption = "",
    store: StoreOption = None,
    url: UrlOption = None,
    json: JsonOption = False,
) -> None:
    """Let the call that a task is waiting with run."""
    form = forms.Deciding(call, by, note)
    asked = ask(store, url, lambda desk: desk.approve(task_id, form), acts=True)
    output.print_json(asked) if json else print(f"Approved: {describe_request(asked)}")


def deny(
    task_id: IdArgument,
    call: CallOption = None,
    by: ByOption = None,
    note: Annotated[str, typer.Option(help="The reason. The model reads it.")] = "",
    store: StoreOption = None,
    url: UrlOption = None,
    json: JsonOption = False,
) -> None:
    """Refuse the call that a task is waiting with. The task goes on without it."""
    form = forms.Deciding(call, by, note)
    asked = ask(store, url, lambda desk: desk.deny(task_id, form), acts=True)
    output.print_json(asked) if json else print(f"Denied: {describe_request(asked)}")


def resolve(
    task_id: IdArgument,
    outcome: Annotated[
        Finding,
        typer.Option(help="It happened and stands; it never happened; or you have taken it back."),
    ],
    call: Annotated[
        str | None, typer.Option(help="Its call id or key, if the task has left several.")
    ] = None,
    note: NoteOption = "",
    store: StoreOption = None,
    url: UrlOption = None,
    json: JsonOption = False,
) -> None:
    """Record what became of an effect that a task left unsettled."""
    form = forms.Resolving(outcome, call, note)
    task = ask(store, url, lambda desk: desk.resolve(task_id, form), acts=True)
    said = f"Recorded.{'' if task.needs == 'person' else ' The task has no unsettled effect left.'}"
    output.print_json(task.result()) if json else _report(said, task)


def reload(url: UrlOption = None, json: JsonOption = False) -> None:
    """Have a daemon read its config file again. Unlike SIGHUP, this tells you how that went."""
    reloaded = ask(None, daemon_url(url), lambda desk: desk.reload())
    if json:
        return output.print_json(reloaded)
    print(harmless(f"Changed: {', '.join(reloaded.changed) or 'nothing'}"))
    if reloaded.needs_restart:
        print(harmless(f"These need a restart: {', '.join(reloaded.needs_restart)}"))


def _report(said: str, task: TaskView) -> None:
    output.console().print(said, *residue_lines(task.residue), sep="\n")
