"""Runs each cell in a fresh process, and judges it from outside."""

import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib.metadata import distributions
from pathlib import Path

from benchmarks.faults.cases import FAULTS
from benchmarks.faults.rules import NoFault
from benchmarks.faults.sides import SIDES
from benchmarks.faults.world import World
from benchmarks.harness import NO_TELEMETRY

_ROOT = Path(__file__).parents[2]
_AT_ONCE = 6
"""A cell mostly waits."""
_HOST_LIMIT = 120
_POLL = 0.02


def measure(faults=FAULTS, sides=SIDES, pace=1):
    """Gives {"versions": {package: version}, "cells": [...]}."""
    cells = [
        {"fault": fault, "form": form, "side": side, "isolation": isolation}
        for fault in faults
        for form in FAULTS[fault].forms
        for side in sides
        for isolation in _isolations(side, FAULTS[fault].forms[form])
    ]

    def fill(cell):
        module = SIDES[cell["side"]].module
        return cell | observe(module, cell["fault"], cell["form"], cell["isolation"], pace)

    packages = {package for side in sides for package in SIDES[side].packages}
    versions = {it.name: it.version for it in distributions() if it.name in packages}
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        return {"versions": dict(sorted(versions.items())), "cells": list(pool.map(fill, cells))}


def _isolations(side, form):
    return [None, "process"] if side == "heeler" and form.escapes_the_loop else [None]


def observe(module, fault, form, isolation=None, pace=1):
    """Gives "held" and "seen". If the run shows nothing, "held" is None and "error" says why."""
    with tempfile.TemporaryDirectory(prefix="faults-", ignore_cleanup_errors=True) as folder:
        world = World(Path(folder), pace)
        world.note("observing")
        arguments = [module, fault, form, folder, pace, isolation]
        limit = _HOST_LIMIT * max(pace, 1)
        try:
            if FAULTS[fault].kills_host:
                with _host(world, *arguments, False) as first:
                    _kill_after_commit(first, world, limit)
            with _host(world, *arguments, FAULTS[fault].kills_host) as host:
                _see_out(host, limit)
            held, seen = FAULTS[fault].rule(FAULTS[fault].job(form, world))
        except NoFault as error:
            output = (world.folder / "output").read_text(errors="replace")
            return {"held": None, "seen": str(error), "error": output[-3000:]}
    return {"held": held, "seen": seen}


@contextmanager
def _host(world, *arguments):
    argv = [sys.executable, "-m", "benchmarks.faults.host", json.dumps(arguments)]
    env = {**os.environ, **NO_TELEMETRY, "PYTHONPATH": str(_ROOT)}
    # A file, because a child that survives would keep a pipe open.
    with open(world.folder / "output", "a") as output:
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        with subprocess.Popen(argv, cwd=world.folder, env=env, **streams) as host:
            try:
                yield host
            finally:
                host.kill()


def _kill_after_commit(host, world, limit):
    give_up = time.monotonic() + limit
    while not world.notes("withheld"):
        if host.poll() is not None or time.monotonic() > give_up:
            raise NoFault("the first host never placed its order")
        time.sleep(_POLL)
    host.kill()
    world.note("killed")


def _see_out(host, limit):
    try:
        if status := host.wait(limit):
            raise NoFault(f"the host exited with {status}")
    except subprocess.TimeoutExpired:
        raise NoFault(f"the host was still running after {limit:g} s") from None
