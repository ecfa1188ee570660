"""Whole programs that embed Heeler, run as processes so that they can be signalled."""

import os
import subprocess
import sys
import textwrap
from contextlib import contextmanager
from pathlib import Path

from tests.support.waiting import PATIENCE

ROOT = Path(__file__).parents[2]
ENV = {**os.environ, "PYTHONPATH": str(ROOT)}
PREAMBLE = """\
import asyncio, os, signal, sys, time
from heeler import *
from heeler.testing import Call, ScriptedModel
from tests.support import faulty
from tests.support.agents import *
from tests.support.waiting import *
"""


@contextmanager
def host(folder, code, *args, wrapper=(), first=""):
    (folder / "host.py").write_text(first + PREAMBLE + textwrap.dedent(code))
    argv = [*wrapper, sys.executable, "-u", "host.py", *args]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(argv, cwd=folder, env=ENV, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def output_of(folder, code, *args, quiet=True, **options):
    with host(folder, code, *args, **options) as process:
        stdout, stderr = process.communicate(timeout=3 * PATIENCE)
    assert process.returncode == 0, stderr
    assert not (quiet and stderr)
    return stdout
