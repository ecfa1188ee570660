"""The `heeler` command."""

import io
import sys


def main() -> None:
    # Not at the top: the demo's worker imports this package too.
    from heeler.cli.commands import app

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # an ASCII terminal still gets the answer
    app(prog_name="heeler")
