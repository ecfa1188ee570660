"""The commands that run a task in the foreground, or write something to run."""

import asyncio
import logging
import shlex
import signal
import sys
from contextlib import AsyncExitStack, redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer

from heeler.cli import output, places
from heeler.cli.apps import AppArgument, EnvOption, choose_agent, load_app
from heeler.cli.render import Timeline, residue_lines
from heeler.desk import forms
from heeler.desk.desk import Desk
from heeler.history import read_history_file
from heeler.runtime import Runtime
from heeler.views import TaskView

_DRAIN_ON_A_DAEMON = 10.0


def demo() -> None:
    """Watch a hung tool be killed, and an order not be placed twice. No key is needed."""
    from heeler.cli.demo_kill import show_kill
    from heeler.cli.demo_order import show_order

    if not all(output.carry_out(part(output.console())) for part in (show_kill, show_order)):
        raise typer.Exit(output.NOT_AS_HOPED)


def init(
    folder: Annotated[Path, typer.Argument(metavar="[FOLDER]")] = Path(),
    json: output.JsonOption = False,
) -> None:
    """Write a config file and tools that run with no key. Nothing is overwritten."""
    from heeler.config import write_starter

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
    # What the app prints must not mix with the answer.
    with redirect_stdout(sys.stderr):
        place: str | Runtime = target
        if "://" not in target:
            loaded = load_app(target, env, store).runtime()
            place = loaded.replace([loaded.agents[agent := choose_agent(loaded.agents, agent)]])
        elif store or env:
            output.fail("A daemon has its own --store and --env.")
        task = output.carry_out(_run_task(place, agent, fields, key, quiet=json))
    output.print_json(task.result()) if json else output.print_answer(task.output)
    if task.status != "completed":
        raise typer.Exit(output.NOT_AS_HOPED)


async def _run_task(
    place: str | Runtime, agent: str | None, fields: dict[str, Any], key: str | None, *, quiet: bool
) -> TaskView:
    console = output.console(stderr=True, quiet=quiet)
    async with AsyncExitStack() as stack:
        if isinstance(place, Runtime):
            form = forms.Submission(agent or "", **fields)
            form.changed_limits()  # a mistake there should not even make a journal
            desk, drain = Desk(await stack.enter_async_context(place)), place.drain
        else:
            desk, drain = (
                await stack.enter_async_context(places.daemon_at(place)),
                _DRAIN_ON_A_DAEMON,
            )
            offered = [it.name for it in (await desk.tools()).agents if it.takes_tasks]
            form = forms.Submission(choose_agent(offered, agent), **fields)
        task_id = (await desk.submit(form, key)).id
        cancels: list[asyncio.Task[TaskView]] = []

        def on_signal() -> None:
            seconds = 0 if cancels else drain
            if seconds:
                console.print(f"Stopping: running calls get {seconds:g} s. Ctrl-C again to force.")
            cancels.append(asyncio.Task(desk.cancel(task_id, forms.Cancelling(drain=seconds))))

        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
                asyncio.get_running_loop().add_signal_handler(number, on_signal)
        console.print(f"Task {task_id}")
        timeline = Timeline(console)
        async for events in desk.events(task_id, forms.Following()):
            for event in events:
                timeline.show(event)
        await asyncio.gather(*cancels, return_exceptions=True)
        task = await desk.task(task_id)
    for line in residue_lines(task.residue):
        console.print(line)
    return task


def _explain(error: Exception) -> str:
    if isinstance(error, UnicodeDecodeError):
        return "It is not UTF-8 text: save it as UTF-8."
    return getattr(error, "strerror", None) or str(error)
