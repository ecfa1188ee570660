"""The commands that change nothing."""

from typing import Annotated

import typer

from heeler.actors.events import Event
from heeler.actors.store import ListedStatus, TaskSummary
from heeler.advice import as_toml
from heeler.cli import output, tables
from heeler.cli.output import JsonOption
from heeler.cli.places import IdArgument, StoreOption, UrlOption, ask, complete_id, daemon_url
from heeler.cli.render import Timeline, report_lines, residue_lines
from heeler.desk import forms
from heeler.desk.reader import Reader
from heeler.views import TaskView


def tasks(
    limit: Annotated[int, typer.Option(min=1, max=10**9, help="How many to list.")] = 20,
    status: Annotated[ListedStatus | None, typer.Option(help="Only these.")] = None,
    unsettled: Annotated[
        bool, typer.Option("--unsettled", help="Only those that run, or wait for something.")
    ] = False,
    before: Annotated[str | None, typer.Option(metavar="ID", help="Only older ones.")] = None,
    store: StoreOption = None,
    url: UrlOption = None,
    json: JsonOption = False,
) -> None:
    """List the newest tasks."""

    async def read(desk: Reader) -> list[TaskSummary]:
        found: list[TaskSummary] = []
        place = before
        while wanted := min(limit - len(found), forms.MAX_PAGE):
            page = await desk.tasks(forms.Listing(wanted, place, status, unsettled=unsettled))
            found += page.tasks
            if (place := page.next) is None:
                break
        return found

    found = ask(store, url, read)
    if json:
        output.print_json(found)
    elif found:
        output.print_wide(tables.task_table(found))
    else:
        print(f"The journal holds no {'such ' if unsettled or status or before else ''}tasks.")


def show(
    task_id: IdArgument,
    follow: Annotated[
        bool,
        typer.Option("--follow", "-f", help="Wait for its end. The status is then as for run."),
    ] = False,
    store: StoreOption = None,
    url: UrlOption = None,
    json: JsonOption = False,
) -> None:
    """Show one task's timeline and result."""
    console, seen = output.console(quiet=json), list[Event]()
    timeline = Timeline(console, details=True)

    async def read(desk: Reader) -> TaskView:
        task = await desk.task(task_id)
        console.print(f"Task {task.id}")
        async for events in desk.events(task_id, forms.Following(follow=follow)):
            for event in events:
                seen.append(event) if json else timeline.show(event)
        return task if task.stop else await desk.task(task_id)

    task = ask(store, url, read, acts=follow)
    if json:
        output.print_json(
            {"id": task.id, "status": task.status, "result": task.result(), "events": seen}
        )
    elif task.stop is None:
        console.print(
            "No final state is stored: the task runs, or waits for a runtime or a person."
        )
    else:
        for line in residue_lines(task.residue):
            console.print(line)
        console.print(f"Tokens: {task.usage.input_tokens:,} in, {task.usage.output_tokens:,} out\n")
        output.print_answer(task.output)
    if follow and task.status != "completed":
        raise typer.Exit(output.NOT_AS_HOPED)


def approvals(
    limit: Annotated[int, typer.Option(min=1, max=forms.MAX_PAGE, help="How many to list.")] = 50,
    store: StoreOption = None,
    url: UrlOption = None,
    json: JsonOption = False,
) -> None:
    """List the calls that wait for a person, with their arguments in full."""
    page = ask(store, url, lambda desk: desk.approvals(forms.Paging(limit)))
    output.print_json(page) if json else print(*tables.approval_lines(page), sep="\n")


def tree(store: StoreOption = None, url: UrlOption = None, json: JsonOption = False) -> None:
    """Show a daemon's supervision tree, and the runtimes that share a store."""
    view = ask(store, url, lambda desk: desk.tree())
    output.print_json(view) if json else output.print_wide(tables.tree(view))


def tools(url: UrlOption = None, json: JsonOption = False) -> None:
    """Show the breakers, load and limits of a daemon's tools and models."""
    workforce = ask(None, daemon_url(url), lambda desk: desk.tools())
    output.print_json(workforce) if json else output.print_wide(tables.tool_table(workforce))


def doctor(
    task_id: Annotated[
        str | None, typer.Argument(metavar="[ID]", autocompletion=complete_id)
    ] = None,
    store: StoreOption = None,
    url: UrlOption = None,
    json: JsonOption = False,
) -> None:
    """Check one task or the whole store for dirty state. The exit status is 1 if there is any."""
    report = ask(store, url, lambda desk: desk.doctor(forms.Examining(task_id)))
    output.print_json(report) if json else output.console().print(*report_lines(report), sep="\n")
    if report.findings:
        raise typer.Exit(output.NOT_AS_HOPED)


def advise(
    tasks: Annotated[int, typer.Option(min=1, help="How many of the newest to read.")] = 10_000,
    store: StoreOption = None,
    url: UrlOption = None,
    json: JsonOption = False,
) -> None:
    """Work out time limits for tools and models from the journal, as TOML to paste."""
    advice = ask(store, url, lambda desk: desk.advice(forms.Sampling(tasks)))
    output.print_json(advice) if json else print(as_toml(advice), end="")
