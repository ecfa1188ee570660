"""Each kind of dirty state is planted in a clean journal, and the doctor has to find it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from heeler import Context, Runtime, tool
from heeler.testing import Call
from tests.support.agents import scripted
from tests.support.journals import findings, sql
from tests.support.shop import HANG, Acts


@tool(effect="read")
async def folder(ctx: Context):
    return str(ctx.tmp)


@pytest.fixture
async def clean(path):
    """A task that read twice, ordered twice, and had a write time out."""
    tools = [
        *(folder, Acts("10", "0").tool("read", "stock"), Acts().tool("keyed")),
        Acts(HANG).tool("write", "mail", timeout=0.01),
    ]
    calls = [
        Call("folder"),
        Call("stock"),
        Call("stock"),
        Call("order"),
        Call("order", {"units": 2}),
    ]
    agent = scripted([*calls, Call("mail"), "done"], tools)
    async with Runtime([agent], store=path) as runtime:
        result = await runtime.run(agent, "go", key="k")
    assert await findings(path) == []
    return result


def rewrite(path, change):
    """Put the log through `change`, which gets the list of events, and store it in one piece."""
    rows = sql(path, "SELECT task_id, lines FROM events ORDER BY first_seq")
    events = [json.loads(line) for _, lines in rows for line in lines.splitlines()]
    change(events)
    lines = "\n".join(json.dumps(event | {"seq": seq}) for seq, event in enumerate(events, 1))
    sql(path, "DELETE FROM events")
    sql(path, "INSERT INTO events VALUES (?, 1, ?, ?)", rows[0][0], len(events), lines.encode())


def of_kind(events, kind):
    return [event for event in events if event["kind"] == kind]


def two_readings_and_no_label(path, result):
    rewrite(path, lambda events: of_kind(events, "call_ended")[2].update(shown="0"))


def a_write_started_twice(path, result):
    def change(events):
        place = events.index(of_kind(events, "try_failed")[0])
        events.insert(place + 1, of_kind(events, "call_started")[-1])

    rewrite(path, change)


def a_lock_without_a_holder(path, result):
    sql(path, "INSERT INTO locks VALUES (1, 'stock', 'nobody', ?)", result.task_id)


def a_write_of_an_old_version(path, result):
    rewrite(path, lambda events: events[-2].update(version=2))


def a_folder(path, result):
    Path(result.calls[0].value).mkdir()


def a_process(path, result):
    left = {"kind": "process", "message": f"sh (pid {os.getpid()}) is still there"}
    rewrite(path, lambda events: events[-1]["residue"].append(left))


def one_key_for_two_orders(path, result):
    def change(events):
        of_kind(events, "call_started")[4]["key"] = result.calls[3].key

    rewrite(path, change)


def a_lost_submission_key(path, result):
    sql(path, "UPDATE keys SET task_id = 'another'")


def a_gap(path, result):
    sql(path, "DELETE FROM events WHERE first_seq = 1")


def heeler(*args):
    return subprocess.run([sys.executable, "-m", "heeler", *args], capture_output=True, text=True)


@pytest.mark.parametrize(
    ("plant", "kind"),
    [
        (two_readings_and_no_label, "contradiction"),
        (a_write_started_twice, "repeated_effect"),
        (a_lock_without_a_holder, "dead_lock"),
        (a_write_of_an_old_version, "stale_write"),
        (a_folder, "leftover"),
        (a_process, "leftover"),
        (one_key_for_two_orders, "duplicate_key"),
        (a_lost_submission_key, "duplicate_key"),
        (a_gap, "damage"),
    ],
)
async def test_the_doctor_finds(path, clean, plant, kind):
    plant(path, clean)
    try:
        [found] = await findings(path, clean.task_id)
        examined = heeler("doctor", "--store", path)
    finally:
        if plant is a_folder:
            Path(clean.calls[0].value).rmdir()
    assert (found.kind, found.task_id, examined.returncode) == (kind, clean.task_id, 1)
    assert found.message in examined.stdout
    assert found.advice in examined.stdout


async def test_an_operator_finds_and_resolves_what_waits_for_a_person(path, clean):
    def ask(*args):
        done = heeler(*args, "--store", path, "--json")
        assert (done.returncode, done.stderr) == (0, "")
        return json.loads(done.stdout)

    assert ask("doctor") == {"tasks": 1, "findings": [], "for_a_person": 1, "for_adoption": 0}
    [waiting] = ask("tasks", "--unsettled")
    assert (
        ask("resolve", waiting["id"], "--outcome", "none", "--note", "Not sent.")["residue"] == []
    )
    assert (ask("tasks", "--unsettled"), ask("doctor", waiting["id"])["for_a_person"]) == ([], 0)
    assert "Not sent." in heeler("show", waiting["id"], "--store", path).stdout
    again = heeler("resolve", waiting["id"], "--outcome", "done", "--store", path)
    assert (again.returncode, "no unsettled effect" in again.stderr) == (2, True)
