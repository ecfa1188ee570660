"""The `heeler` command."""


def main() -> None:
    # Not at the top: the demo's worker imports this package too.
    from heeler.cli.commands import app

    app(prog_name="heeler")
