"""The `heeler` command."""

import io
import os
import sys


def main() -> None:
    if os.getpid() == 1:
        from heeler.cli.first_process import stay_behind_as_init

        stay_behind_as_init()
    # Not at the top: the demo's worker imports this package too.
    from heeler.cli.commands import app

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # an ASCII terminal still gets the answer
    app(prog_name="heeler")
