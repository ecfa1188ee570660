import json
import logging

import pytest

from heeler import tool
from heeler.actors.events import Event
from heeler.telemetry import EventLog, log_to_stderr
from heeler.telemetry.facts import _FIELDS
from heeler.testing import Call
from tests.support.agents import events_of, kinds, scripted
from tests.support.waiting import first
from tests.telemetry.cast import PRIVATE, SECRET, hang, lose, observed, pay, run_observed, talkative

virtual = pytest.mark.looptime
app = logging.getLogger("shop")


@pytest.fixture
def stderr(capsys):
    root, ours = logging.getLogger(), logging.getLogger("heeler")
    levels = root.level, ours.level
    yield lambda: capsys.readouterr().err.splitlines()
    root.handlers[:] = [it for it in root.handlers if it.name != "heeler.stderr"]
    root.setLevel(levels[0])
    ours.setLevel(levels[1])


async def test_an_ordinary_task_is_one_line(stderr):
    log_to_stderr()
    log_to_stderr()
    result = await run_observed(EventLog(), talkative())
    [line] = stderr()
    assert (
        f"INFO heeler.events [{result.task_id} v1] task_ended agent=test status=completed" in line
    )


@virtual
async def test_what_an_operator_must_see_is_logged_without_content(stderr):
    log_to_stderr("json")
    script = [Call("hang"), Call("pay", {"note": PRIVATE}), Call("lose"), "done"]
    agent = scripted(script, [hang, pay, lose])
    async with observed(EventLog(), agent) as runtime:
        task = await runtime.submit(agent, "go")
        await first(task, "approval_asked")
        await task.approve(by=PRIVATE, note=PRIVATE)
        await task.result()
    lines = list(map(json.loads, stderr()))
    assert [(it["level"], it["event"], it.get("tool")) for it in lines] == [
        ("warning", "try_failed", "hang"),
        ("info", "call_retrying", "hang"),
        ("warning", "try_failed", "hang"),
        ("info", "call_ended", "hang"),
        ("info", "approval_asked", "pay"),
        ("info", "approval_decided", None),
        ("warning", "task_ended", None),
    ]
    assert lines[-1]["residue"] == f"unknown_effect:{task.id}-3"
    assert {(it["task_id"], it["version"]) for it in lines} == {(task.id, 1)}
    assert PRIVATE not in str(lines)


async def test_debug_has_every_event_and_still_no_content(stderr, shared):
    log_to_stderr("json", "debug")
    async with observed(EventLog(), agent := talkative(), store=shared) as runtime:
        stored = await events_of(await runtime.submit(agent, PRIVATE, user=PRIVATE, key=PRIVATE))
    lines = stderr()
    assert [json.loads(line)["event"] for line in lines] == kinds(stored)
    assert PRIVATE not in str(lines)


def test_every_listed_fact_is_a_field_of_its_event():
    for kind, fields in _FIELDS.items():
        assert issubclass(kind, Event)
        for field in fields.split():
            assert field.split("=")[-1].split(".")[0] in kind.__struct_fields__


async def test_content_comes_on_request_and_without_secrets_for_any_handler(caplog):
    caplog.set_level("DEBUG", "heeler.events")
    await run_observed(EventLog(content=True), talkative())
    assert f"{PRIVATE} answer [secret]" in caplog.text
    assert SECRET not in caplog.text
    assert all(message.isprintable() for message in caplog.messages)


@pytest.mark.parametrize("isolation", ["loop", "thread"])
async def test_a_tools_own_records_name_its_call_and_hide_secrets(stderr, isolation):
    def in_thread() -> None:
        app.info("Using %s", SECRET)

    async def on_loop() -> None:
        in_thread()

    log_to_stderr("json")
    chatty = tool(effect="read", isolation=isolation)(on_loop if isolation == "loop" else in_thread)
    async with observed(EventLog(), secrets=[SECRET]) as runtime:
        call = await runtime.call(chatty)
        app.info("Outside")
    inside, ended, outside = map(json.loads, stderr())
    assert (inside["message"], inside["call_id"]) == ("Using [secret]", call.call_id)
    assert (inside["task_id"], inside["version"]) == (ended["task_id"], 1)
    assert "task_id" not in outside


async def test_text_cannot_forge_a_line_and_a_bad_record_raises_nothing(stderr, monkeypatch):
    monkeypatch.setattr(logging.getLogger(), "handlers", [])  # pytest's raise on a bad record
    log_to_stderr()
    async with observed(EventLog(), secrets=[SECRET]):
        app.error("a\nb\x1b[2J\u2028", exc_info=ValueError("c\nERROR d\r"))
        app.error("%d", SECRET)
    *lines, bad = stderr()
    assert lines[0].endswith(r"ERROR shop a\nb\x1b[2J\u2028")
    assert lines[1:] == ["    ValueError: c", r"    ERROR d\r"]
    assert bad.endswith("Log arguments do not fit '%d'")


def test_a_wrong_format_or_level_is_explained():
    with pytest.raises(ValueError, match="json"):
        log_to_stderr("jsn")
    with pytest.raises(ValueError, match="warning"):
        log_to_stderr(level="warn")
