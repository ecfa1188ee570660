"""The commands, in the order of `--help`."""

from typing import Annotated
lazy from importlib.metadata import version

import typer

from heeler.cli import acting, looking, running, serving

app = typer.Typer(
    help="Run LLM agent tasks under supervision, and see what they did.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"heeler {version('heeler')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Print Heeler's version.", callback=_print_version)
    ] = False,
) -> None:
    pass


for panel, commands in {
    "Run": (running.demo, running.init, running.run, serving.serve, serving.worker),
    "Look": (
        *(looking.tasks, looking.show, looking.approvals, looking.tree, looking.tools),
        *(looking.doctor, looking.advise),
    ),
    "Act": (acting.cancel, acting.approve, acting.deny, acting.resolve, acting.reload),
}.items():
    for command in commands:
        app.command(rich_help_panel=panel)(command)
