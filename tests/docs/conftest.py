import os
import sys
from pathlib import Path

import pytest

from tests.docs.terminal import Terminal


@pytest.fixture(autouse=True)
def _a_new_users_environment(monkeypatch, tmp_path):
    """An empty folder, Heeler on the PATH, and no key, proxy or store of whoever runs the tests."""
    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        if name.startswith(("HEELER_", "MODEL_")) or name.upper().endswith(("_PROXY", "_API_KEY")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)


@pytest.fixture
def terminal(tmp_path, tmp_path_factory):
    env = {name: os.environ[name] for name in ("PATH", "HOME", "TMPDIR") if name in os.environ} | {
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        # Without bytecode, each command would spend most of its time compiling.
        "PYTHONPYCACHEPREFIX": str(tmp_path_factory.getbasetemp() / "bytecode"),
    }
    with Terminal(tmp_path, env) as terminal:
        yield terminal
