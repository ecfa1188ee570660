"""The commands that run a task in the foreground, or write something to run."""

import logging
import shlex
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from heeler.cli import output, places
from heeler.cli.places import AppArgument, EnvOption
from heeler.desk import forms
from heeler.history import read_history_file
lazy from heeler.cli.demo_kill import show_kill
lazy from heeler.cli.demo_order import show_order
lazy from heeler.cli.foreground import place_for, run_task
lazy from heeler.config import write_starter


def demo() -> None:
    """Watch a hung tool be killed, and an order not be placed twice. No key is needed."""
    if not all(output.carry_out(part(output.console())) for part in (show_kill, show_order)):
        raise typer.Exit(output.NOT_AS_HOPED)


def init(
    folder: Annotated[Path, typer.Argument(metavar="[FOLDER]")] = Path(),
    json: output.JsonOption = False,
) -> None:
    """Write a config file and tools that run with no key. Nothing is overwritten."""
    with output.failing_in_one_line():
        written = list(map(str, write_starter(folder)))
    if json:
        return output.print_json({"written": written})
    config = shlex.quote(written[0])
    print(f"Wrote {' and '.join(written)}. Try:\n")
    print(f'    heeler run {config} "hello"\n    heeler serve {config}')


def run(
    target: AppArgument,
    prompt: Annotated[str, typer.Argument(metavar="PROMPT", help="What to ask.")],
    history: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Earlier messages, as JSON.")
    ] = None,
    agent: Annotated[str | None, typer.Option(help="Which agent, if APP has several.")] = None,
    deadline: Annotated[float | None, typer.Option(help="Seconds for the whole task.")] = None,
    key: Annotated[str | None, typer.Option(help="The same key gives the same task.")] = None,
    session: Annotated[str | None, typer.Option(help="The conversation to go on with.")] = None,
    user: Annotated[str | None, typer.Option(help="Whose task it is.")] = None,
    env: EnvOption = None,
    store: places.StoreOption = None,
    json: output.JsonOption = False,
) -> None:
    """Run one task, here or on a daemon whose URL is APP. Exits with 0 only if it completed."""
    logging.basicConfig(format="heeler: %(message)s")
    try:
        earlier = read_history_file(history) if history else []
    except (OSError, ValueError, RecursionError) as error:
        output.fail(f"Cannot use {history} as history. {_explain(error)}")
    limits = None if deadline is None else forms.LimitsForm(deadline=deadline)
    fields = {
        "input": prompt,
        "session": session,
        "user": user,
        "history": earlier,
        "limits": limits,
    }
    with redirect_stdout(sys.stderr):  # what the app prints must not mix with the answer
        place = place_for(target, agent, env, store)
        task = output.carry_out(run_task(place, agent, fields, key, quiet=json))
    output.print_json(task.result()) if json else output.print_answer(task.output)
    if task.status != "completed":
        raise typer.Exit(output.NOT_AS_HOPED)


def _explain(error: Exception) -> str:
    if isinstance(error, UnicodeDecodeError):
        return "It is not UTF-8 text: save it as UTF-8."
    return getattr(error, "strerror", None) or str(error)
