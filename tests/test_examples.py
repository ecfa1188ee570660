"""The examples that need no model run as they are, and show what they say."""

import json
import re
import subprocess
import sys

import pytest

from tests.support.hosts import ROOT
from tests.support.waiting import existing

SHOWN = {
    "lost_reply": r"needs_review\n.*timed_out refused refused\n.*: 1\n.*completed\n.*\n.*: 1\n",
    "stale_read": r"\['10'\]\n.*\[\]\n.*\['0'\]\nSold out",
    "late_child": r"plain child is cancelled.*\n.*detached child is refused.\n.*still: new",
    "stubborn_model": "9 calls, 3 executions. The archive is down",
    "database_down": r"Down: 0 answered, 2\d requests\nUp: 200 answered.*\n.*: 1 1 2 ",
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
