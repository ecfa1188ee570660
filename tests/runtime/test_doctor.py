"""Each kind of dirty state is planted in a clean journal, and the doctor has to find it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest

from heeler import Context, Runtime, tool
from heeler.actors.store import Owner
from heeler.stores import is_postgres
from heeler.testing import Call
from tests.support.agents import scripted
from tests.support.journals import findings, sql
from tests.support.shop import HANG, Acts


@tool(effect="read")
async def folder(ctx: Context):
    return str(ctx.tmp)


@pytest.fixture
async def clean(shared):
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
    async with Runtime([agent], store=shared) as runtime:
        result = await runtime.run(agent, "go", key="k")
    assert await findings(shared) == []
    return result


def rewrite(shared, change):
    """Put the log through `change`, which gets the list of events, and store it in one piece."""
    rows = sql(shared, "SELECT task_id, lines FROM events ORDER BY first_seq")
    events = [json.loads(line) for _, lines in rows for line in lines.splitlines()]
    change(events)
    lines = "\n".join(json.dumps(event | {"seq": seq}) for seq, event in enumerate(events, 1))
    sql(shared, "DELETE FROM events")
    sql(shared, "INSERT INTO events VALUES (?, 1, ?, ?)", rows[0][0], len(events), lines.encode())


def of_kind(events, kind):
    return [event for event in events if event["kind"] == kind]


def two_readings_and_no_label(shared, result):
    rewrite(shared, lambda events: of_kind(events, "call_ended")[2].update(shown="0"))


def a_write_started_twice(shared, result):
    def change(events):
        place = events.index(of_kind(events, "try_failed")[0])
        events.insert(place + 1, of_kind(events, "call_started")[-1])

    rewrite(shared, change)


def a_lock_without_a_holder(shared, result):
    if is_postgres(shared):  # where a lock cannot outlast its owner's row
        about = msgspec.json.encode(Owner("nobody", "", 0, "", 0))
        sql(shared, "SELECT renew('nobody', 0, ?)", about)
    sql(shared, "INSERT INTO locks VALUES (1, 'stock', 'nobody', ?)", result.task_id)


def a_write_of_an_old_version(shared, result):
    rewrite(shared, lambda events: events[-2].update(version=2))


def a_folder(shared, result):
    Path(result.calls[0].value).mkdir()


def a_process(shared, result):
    left = {"kind": "process", "message": f"sh (pid {os.getpid()}) is still there"}
    rewrite(shared, lambda events: events[-1]["residue"].append(left))


def one_key_for_two_orders(shared, result):
    def change(events):
        of_kind(events, "call_started")[4]["key"] = result.calls[3].key

    rewrite(shared, change)


def a_lost_submission_key(shared, result):
    if not is_postgres(shared):
        sql(shared, "UPDATE keys SET task_id = 'another'")
        return
    steal = """
        CREATE TEMP TABLE thief AS SELECT * FROM tasks; UPDATE thief SET id = 'another';
        UPDATE tasks SET key = NULL; INSERT INTO tasks SELECT * FROM thief
    """
    sql(shared, steal)


def a_gap(shared, result):
    sql(shared, "DELETE FROM events WHERE first_seq = 1")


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
async def test_the_doctor_finds(shared, clean, plant, kind):
    plant(shared, clean)
    if plant is a_process and is_postgres(shared):  # there, the pid may be another machine's
        assert await findings(shared, clean.task_id) == []
        return
    try:
        [found] = await findings(shared, clean.task_id)
        examined = heeler("doctor", "--store", shared)
    finally:
        if plant is a_folder:
            Path(clean.calls[0].value).rmdir()
    assert (found.kind, found.task_id, examined.returncode) == (kind, clean.task_id, 1)
    assert found.message in examined.stdout
    assert found.advice in examined.stdout


async def test_an_operator_finds_and_resolves_what_waits_for_a_person(shared, clean):
    def ask(*args):
        done = heeler(*args, "--store", shared, "--json")
        assert (done.returncode, done.stderr) == (0, "")
        return json.loads(done.stdout)

    assert ask("doctor") == {"tasks": 1, "findings": [], "for_a_person": 1, "for_adoption": 0}
    [waiting] = ask("tasks", "--unsettled")
    assert (
        ask("resolve", waiting["id"], "--outcome", "none", "--note", "Not sent.")["residue"] == []
    )
    assert (ask("tasks", "--unsettled"), ask("doctor", waiting["id"])["for_a_person"]) == ([], 0)
    assert "Not sent." in heeler("show", waiting["id"], "--store", shared).stdout
    again = heeler("resolve", waiting["id"], "--outcome", "done", "--store", shared)
    assert (again.returncode, "no unsettled effect" in again.stderr) == (2, True)
