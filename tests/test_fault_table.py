"""Heeler's column of the fault table, and proof that each rule can fail.

This module is also a side: plain asyncio, with a timeout, a blind retry and nothing else.
"""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress

import pytest

from benchmarks.faults import measure, missed, table
from benchmarks.faults.cases import FAULTS
from benchmarks.faults.observer import observe
from benchmarks.faults.report import errors
from benchmarks.faults.rules import NoFault
from benchmarks.faults.sides import SIDES
from benchmarks.faults.world import World

GIVES_UP = ()
# A starved machine can spoil a quick run, as by stopping a tool before its first line.
PACES = (0.4, 2)

pytestmark = pytest.mark.timeout(600)


@asynccontextmanager
async def runner(job):
    async def run():
        results = []
        while item := job.next_item(results):
            results.append("timed out")
            with suppress(TimeoutError):
                results[-1] = await asyncio.wait_for(job.call_async(item), job.limit)
        return "answered"

    yield run


def unexpected(held, cells):
    """The cells whose verdict is not `held`, even at a slow pace."""
    for pace in PACES:
        with ThreadPoolExecutor(6) as pool:
            running = {cell: pool.submit(observe, *cell, pace=pace) for cell in cells}
        cells = {cell: it.result() for cell, it in running.items() if it.result()["held"] != held}
    return cells


def test_heeler_holds_every_row(monkeypatch, tmp_path):
    # Where no bytecode is kept, compiling it for each host and worker is most of the work.
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    monkeypatch.setenv("PYTHONPYCACHEPREFIX", str(tmp_path))
    cells = [
        (SIDES["heeler"].module, name, title, "process" if form.escapes_the_loop else None)
        for name, fault in FAULTS.items()
        for title, form in fault.forms.items()
    ]
    assert unexpected(True, cells) == {}


def test_plain_asyncio_holds_none_of_the_faults():
    cells = [(__name__, name, list(fault.forms)[-1]) for name, fault in FAULTS.items()]
    assert unexpected(False, cells) == {}


@pytest.mark.parametrize("name", FAULTS)
def test_a_run_in_which_the_tool_never_ran_is_no_pass(name, tmp_path):
    fault, world = FAULTS[name], World(tmp_path, pace=1)
    world.note("began")
    world.note("ended", "answered")
    with pytest.raises(NoFault):
        fault.rule(fault.job(next(iter(fault.forms)), world))


def test_a_host_that_breaks_is_an_error_and_a_miss(monkeypatch):
    monkeypatch.setitem(SIDES, "heeler", SIDES["heeler"]._replace(module="no_such_side"))
    observations = json.loads(json.dumps(measure(["stubborn-model"], ["heeler"])))
    assert "| ERROR: the host exited with 1 |" in table(observations)
    assert "No module named 'no_such_side'" in errors(observations)[0]
    assert missed(observations)


@pytest.mark.parametrize(
    ("side", "form", "isolation", "is_a_miss"),
    [
        ("heeler", "`def`", None, True),
        ("heeler", "`async def`", "process", True),
        ("heeler", "`async def`", None, False),
        ("dbos", "`def`", None, False),
    ],
)
def test_every_failure_is_shown_and_only_a_broken_promise_is_a_miss(
    side, form, isolation, is_a_miss
):
    cell = {"fault": "held-gil", "form": form, "side": side, "isolation": isolation}
    observations = {"versions": {}, "cells": [cell | {"held": False, "seen": "frozen"}]}
    assert "No: frozen" in table(observations)
    assert missed(observations) is is_a_miss
