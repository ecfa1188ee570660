"""The commands and their options."""

import asyncio
import logging
import signal
import sys
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import aclosing, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn, TypeVar

import msgspec
import typer
from rich.console import Console

from heeler.actors.errors import JournalError, UnknownTask, WorkerError
from heeler.actors.events import Event
from heeler.actors.limits import Limits
from heeler.actors.records import Result
from heeler.actors.store import SharedStore, TaskSummary, read_log
from heeler.actors.task_state import TaskState
from heeler.actors.values import to_json
from heeler.cli.apps import UsageError, choose_agent, load_app
from heeler.cli.render import (
    Timeline,
    describe_request,
    harmless,
    report_lines,
    residue_lines,
    task_table,
)
from heeler.history import read_history_file
from heeler.review import Finding
from heeler.runtime import Runtime, TaskOptions
from heeler.stores import DEFAULT_STORE, open_store
from heeler.task import Task

if TYPE_CHECKING:
    from heeler.doctor import Report

T = TypeVar("T")

app = typer.Typer(
    help="Run LLM agent tasks under supervision, and see what they did.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

_STORE = typer.Option(envvar="HEELER_STORE", metavar="FILE", help="The journal.")
StoreOption = Annotated[str, _STORE]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
IdArgument = Annotated[str, typer.Argument(metavar="ID")]
CallOption = Annotated[str | None, typer.Option(help="The id of the call that you have looked at.")]
ByOption = Annotated[str | None, typer.Option(help="Who decides, for the record.")]


@app.command()
def demo() -> None:
    """Watch a hung tool be killed, and an order not be placed twice. No key is needed."""
    from heeler.cli.demo_kill import show_kill
    from heeler.cli.demo_order import show_order

    if not all(_carry_out(part(_console())) for part in (show_kill, show_order)):
        raise typer.Exit(1)


@app.command()
def run(
    target: Annotated[str, typer.Argument(metavar="APP", help="An agent, as module:attribute.")],
    prompt: Annotated[str, typer.Argument(metavar="PROMPT", help="What to ask.")],
    history: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Earlier messages, as JSON.")
    ] = None,
    agent: Annotated[str | None, typer.Option(help="Which agent, if APP has several.")] = None,
    deadline: Annotated[float | None, typer.Option(help="Seconds for the whole task.")] = None,
    key: Annotated[str | None, typer.Option(help="The same key gives the same task.")] = None,
    session: Annotated[str | None, typer.Option(help="The conversation to go on with.")] = None,
    user: Annotated[str | None, typer.Option(help="Whose task it is.")] = None,
    store: Annotated[str | None, _STORE] = None,
    json: JsonOption = False,
) -> None:
    """Run one task. Progress goes to stderr, and the exit status is 0 only if it completed."""
    logging.basicConfig(format="heeler: %(message)s")
    try:
        earlier = read_history_file(history) if history else ()
    except (OSError, ValueError, RecursionError) as error:
        _fail(f"Cannot use {history} as history. {_explain(error)}")
    # What the app prints must not mix with the answer.
    with redirect_stdout(sys.stderr):
        try:
            loaded = load_app(target)
            chosen = choose_agent(loaded, agent)
        except UsageError as error:
            _fail(str(error))
        runtime = Runtime(
            [chosen],
            store=store or loaded.store,
            deps=loaded.deps,
            task_deps=loaded.task_deps,
            secrets=loaded.secrets,
            drain=loaded.drain,
            lease=loaded.lease,
            retain=loaded.retain,
        )
        options = TaskOptions(history=earlier, key=key, session=session, user=user)
        result = _carry_out(_run_task(runtime, prompt, options, deadline, quiet=json))
    if json:
        _print_json(result)
    elif result.output is not None:
        print(
            harmless(
                result.output if isinstance(result.output, str) else to_json(result.output).decode()
            )
        )
    if result.status != "completed":
        raise typer.Exit(1)


@app.command()
def tasks(
    limit: Annotated[int, typer.Option(min=1, max=10**9, help="How many to list.")] = 20,
    unsettled: Annotated[
        bool, typer.Option("--unsettled", help="Only those that run, or wait for something.")
    ] = False,
    store: StoreOption = DEFAULT_STORE,
    json: JsonOption = False,
) -> None:
    """List the newest tasks."""
    found = _carry_out(_read_summaries(store, limit, unsettled))
    if json:
        _print_json(found)
    elif found:
        # Wide enough for any row, since an id that is cut short is of no use.
        Console(width=200, highlight=False).print(task_table(found))
    else:
        print(f"The journal holds no {'unsettled ' if unsettled else ''}tasks.")


@app.command()
def show(
    task_id: IdArgument,
    store: StoreOption = DEFAULT_STORE,
    json: JsonOption = False,
) -> None:
    """Show one task's timeline and result."""
    events, result = _carry_out(_read_task(store, task_id))
    if json:
        status = result.status if result else "running"
        _print_json({"id": task_id, "status": status, "result": result, "events": events})
        return
    console = _console()
    timeline = Timeline(console, details=True)
    console.print(f"Task {task_id}")
    for event in events:
        timeline.show(event)
    if result is None:
        console.print(
            "No final state is stored: the task runs, or waits for a runtime or a person."
        )
        return
    for line in residue_lines(result):
        console.print(line)
    console.print(f"Tokens: {result.usage.input_tokens:,} in, {result.usage.output_tokens:,} out")
    if result.output is not None:
        print(f"\n{harmless(result.output)}")


@app.command()
def resolve(
    task_id: IdArgument,
    outcome: Annotated[
        Finding,
        typer.Option(help="It happened and stands; it never happened; or you have taken it back."),
    ],
    call: Annotated[
        str | None, typer.Option(help="Its call id or key, if the task has left several.")
    ] = None,
    note: Annotated[str, typer.Option(help="For the record.")] = "",
    store: StoreOption = DEFAULT_STORE,
    json: JsonOption = False,
) -> None:
    """Record what became of an effect that a task left unsettled."""
    result = _act(store, task_id, lambda task: task.resolve(call, outcome=outcome, note=note))
    if json:
        _print_json(result)
        return
    settled = not any(left.is_effect for left in result.residue)
    print(f"Recorded.{' The task has no unsettled effect left.' if settled else ''}")
    for line in residue_lines(result):
        _console().print(line)


@app.command()
def approve(
    task_id: IdArgument,
    call: CallOption = None,
    by: ByOption = None,
    note: Annotated[str, typer.Option(help="For the record.")] = "",
    store: StoreOption = DEFAULT_STORE,
    json: JsonOption = False,
) -> None:
    """Let the call that a task is waiting with run."""
    asked = _act(store, task_id, lambda task: task.approve(call, by=by, note=note))
    _print_json(asked) if json else print(f"Approved: {describe_request(asked)}")


@app.command()
def deny(
    task_id: IdArgument,
    call: CallOption = None,
    by: ByOption = None,
    note: Annotated[str, typer.Option(help="The reason. The model reads it.")] = "",
    store: StoreOption = DEFAULT_STORE,
    json: JsonOption = False,
) -> None:
    """Refuse the call that a task is waiting with. The task goes on without it."""
    asked = _act(store, task_id, lambda task: task.deny(call, by=by, note=note))
    _print_json(asked) if json else print(f"Denied: {describe_request(asked)}")


@app.command()
def doctor(
    task_id: Annotated[str | None, typer.Argument(metavar="[ID]")] = None,
    store: StoreOption = DEFAULT_STORE,
    json: JsonOption = False,
) -> None:
    """Check one task or the whole store for dirty state. The exit status is 1 if there is any."""
    report = _carry_out(_examine(store, task_id))
    if json:
        _print_json(report)
    else:
        _console().print(*report_lines(report), sep="\n")
    if report.findings:
        raise typer.Exit(1)


async def _run_task(
    runtime: Runtime,
    prompt: str,
    options: TaskOptions,
    deadline: float | None,
    *,
    quiet: bool,
) -> Result:
    console = _console(stderr=True, quiet=quiet)
    timeline = Timeline(console)
    options["limits"] = None if deadline is None else Limits(deadline=deadline)
    [agent] = runtime.agents
    async with runtime:
        task = await runtime.submit(agent, prompt, **options)
        cancels: list[asyncio.Task[Result]] = []

        def on_signal() -> None:
            drain = 0 if cancels else runtime.drain
            if drain:
                console.print(f"Stopping: running calls get {drain:g} s. Ctrl-C again to force.")
            cancels.append(asyncio.create_task(task.cancel(drain=drain)))

        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
                asyncio.get_running_loop().add_signal_handler(number, on_signal)
        console.print(f"Task {task.id}")
        async for event in task.events():
            timeline.show(event)
        result = await task.result()
    for line in residue_lines(result):
        console.print(line)
    return result


async def _read_summaries(where: str, limit: int, unsettled: bool) -> list[TaskSummary]:
    async with aclosing(await open_store(where, create=False)) as store:
        return await store.summaries(limit, unsettled=unsettled)


async def _read_task(where: str, task_id: str) -> tuple[list[Event], Result | None]:
    async with aclosing(await open_store(where, create=False)) as store:
        events = await read_log(store, task_id)
    return events, TaskState.of(events).result(task_id)


def _act(where: str, task_id: str, action: Callable[[Task], Awaitable[T]]) -> T:
    async def act() -> T:
        await _read_task(where, task_id)  # a mistyped path must not make a new journal
        async with Runtime(store=where) as runtime:
            return await action(await runtime.task(task_id))

    return _carry_out(act())


async def _examine(where: str, task_id: str | None) -> "Report":
    from heeler.doctor import examine

    async with aclosing(await open_store(where, create=False)) as store:
        if not isinstance(store, SharedStore):
            raise JournalError("A journal in memory is gone with its runtime. Name a file.")
        return await examine(store, task_id)


def _carry_out(work: Coroutine[Any, Any, T]) -> T:
    try:
        return asyncio.run(work)
    except (JournalError, UnknownTask, WorkerError, ValueError) as error:
        _fail(str(error))


def _explain(error: Exception) -> str:
    if isinstance(error, UnicodeDecodeError):
        return "It is not UTF-8 text: save it as UTF-8."
    return getattr(error, "strerror", None) or str(error)


def _console(*, stderr: bool = False, quiet: bool = False) -> Console:
    return Console(stderr=stderr, quiet=quiet, markup=False, highlight=False, soft_wrap=True)


def _print_json(value: object) -> None:
    # As ASCII, so that no text in it can act on a terminal.
    from json import dumps

    print(dumps(msgspec.json.decode(to_json(value)), indent=2))


def _fail(message: str) -> NoReturn:
    print(f"heeler: {harmless(message)}", file=sys.stderr)
    raise typer.Exit(2)
