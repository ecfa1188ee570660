"""The `heeler` command."""

import gc
import io
import os
import signal
import sys


def main() -> None:
    if os.getpid() == 1:
        from heeler.cli.first_process import stay_behind_as_init

        stay_behind_as_init()
    if sys.argv[1:2] in (["serve"], ["worker"]):  # until it has started, there is nothing to drain
        signal.signal(signal.SIGHUP, lambda *_: None)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: os._exit(0))
    # By default the collector goes over everything again and again: first over the modules as they
    # load, and in a daemon over a crowd of tasks.
    gc.set_threshold(50_000, 10, 10)
    # Not at the top: the demo's worker imports this package too.
    from heeler.cli.commands import app

    gc.freeze()  # nor need it go over them at the exit
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # an ASCII terminal still gets the answer
    app(prog_name="heeler")
