"""The commands, in the order of `--help`."""

import typer

from heeler.cli import acting, looking, running, serving

app = typer.Typer(
    help="Run LLM agent tasks under supervision, and see what they did.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)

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
