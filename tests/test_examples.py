"""The examples that need no model run as they are, and show what they say."""

import re
import subprocess
import sys

import pytest

from tests.support.hosts import ROOT

SHOWN = {
    "lost_reply": r"needs_review\n.*timed_out refused refused\n.*: 1\n.*completed\n.*\n.*: 1\n",
    "stale_read": r"\['10'\]\n.*\[\]\n.*\['0'\]\nSold out",
    "late_child": r"plain child is cancelled.*\n.*detached child is refused.\n.*still: new",
    "stubborn_model": "9 calls, 3 executions. The archive is down",
    "database_down": r"Down: 0 answered, 2\d requests\nUp: 200 answered.*\n.*: 1 1 2 ",
}


@pytest.mark.parametrize("name", SHOWN)
def test_example(name, tmp_path):
    argv = [sys.executable, ROOT / "examples" / f"{name}.py"]
    ran = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True)
    assert (ran.returncode, ran.stderr) == (0, "")
    assert re.search(SHOWN[name], ran.stdout), ran.stdout
