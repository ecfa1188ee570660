"""The examples run as they are, and show what they say."""

import json
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from heeler import Runtime
from heeler.history import read_history_file
from tests.support.hosts import ROOT
from tests.support.model_server import KEY, calls, says
from tests.support.waiting import existing

SHOWN = {
    "lost_reply": r"needs_review\n.*timed_out refused refused\n.*: 1\n.*completed\n.*\n.*: 1\n",
    "stale_read": r"\['10'\]\n.*\[\]\n.*\['0'\]\nSold out",
    "late_child": r"plain child is cancelled.*\n.*detached child is refused.\n.*still: new",
    "stubborn_model": "9 calls, 3 executions. The archive is down",
    "database_down": r"Down: 0 answered, 2\d requests\nUp: 200 answered.*\n.*: 1 1 2 ",
    "coding_agent": r"<h1>Helo</h1>.*\n.*\n.*<h1>Hello</h1>.*\ncompleted",
}


def output_of(name, folder):
    argv = [sys.executable, ROOT / "examples" / f"{name}.py"]
    ran = subprocess.run(argv, cwd=folder, capture_output=True, text=True)
    assert (ran.returncode, ran.stderr) == (0, "")
    return ran.stdout


@pytest.mark.parametrize("name", SHOWN)
def test_example(name, tmp_path):
    output = output_of(name, tmp_path)
    assert re.search(SHOWN[name], output), output


@pytest.mark.parametrize("framework", ["langgraph", "pydantic_ai", "openai_agents"])
def test_a_hung_tool_and_its_child_are_gone_when_a_frameworks_model_is_told(framework, tmp_path):
    told, *fates, answer = output_of(f"frameworks/with_{framework}", tmp_path).splitlines()
    error = json.loads(told.removeprefix("The model is told: "))["error"]
    assert (error["tool"], error["code"], answer) == ("convert", "timeout", "I could not read it.")
    gone = {int(pid) for pid in re.findall(r"process (\d+), is gone", " ".join(fates))}
    assert (len(gone), existing(gone)) == (2, []), fates


async def test_the_coding_agents_server_answers_and_is_gone_with_its_task():
    agent = runpy.run_path(str(ROOT / "examples" / "coding_agent.py"))["agent"]
    async with Runtime([agent], store=":memory:") as runtime:  # which outlives the task
        result = await runtime.run(agent, "go")
        wrote, before, _, after = (call.value for call in result.calls)
        assert (before["page"], after["page"]) == ("<h1>Helo</h1>", "<h1>Hello</h1>")
        assert before["server"] == after["server"]
        assert existing([after["server"]]) == []
        folder = Path(wrote["output"].strip())
        assert (folder.is_absolute(), folder.exists(), result.residue) == (True, False, [])


async def test_the_weather_agent_asks_the_server_it_is_given_and_outlives_lima(server, monkeypatch):
    monkeypatch.setenv("MODEL_URL", server.url)
    monkeypatch.setenv("MODEL_KEY", KEY)
    server.replies += [calls(("get_weather", '{"city": "Lima"}')), says("I cannot tell.")]
    agent = runpy.run_path(str(ROOT / "examples" / "weather.py"))["agent"]
    history = read_history_file(ROOT / "examples" / "weather_history.json")
    async with Runtime([agent], store=":memory:") as runtime:
        result = await runtime.run(agent, "What is the weather in Lima?", history=history)
    assert (result.output, result.calls[0].status) == ("I cannot tell.", "timed_out")


def test_the_converter_loses_only_the_document_that_hangs(tmp_path):
    lines = output_of("document_converter", tmp_path).splitlines()
    assert re.fullmatch(r"corrupt.pdf: timed_out, None; worker \d+ is gone", lines.pop(1))
    assert [line.partition(";")[0] for line in lines] == [
        f"{name}.pdf: completed, 'the text of {name}.pdf'"
        for name in ("invoice", "letter", "manual", "report")
    ]
