"""The `heeler` command."""

import gc
import io
import os
import signal
import sys

lazy from heeler.cli.commands import app
lazy from heeler.cli.first_process import stay_behind_as_init


def main() -> None:
    if os.getpid() == 1:
        stay_behind_as_init()
    if sys.argv[1:2] in (["serve"], ["worker"]):  # until it has started, there is nothing to drain
        signal.signal(signal.SIGHUP, lambda *_: None)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: os._exit(0))
    # By default the collector goes over everything again and again: first over the modules as they
    # load, and in a daemon over a crowd of tasks.
    gc.set_threshold(50_000, 10, 10)
    run = app  # which loads them
    gc.freeze()  # nor need it go over them at the exit
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # an ASCII terminal still gets the answer
    run(prog_name="heeler")
