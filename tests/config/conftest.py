import sys
from textwrap import dedent

import pytest


@pytest.fixture(autouse=True)
def _own_imports(monkeypatch, tmp_path):
    """Each test's modules are forgotten, and it runs in a folder that is not its file's."""
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.delenv("HEELER_ENV", raising=False)
    monkeypatch.chdir(tmp_path)
    yield
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


@pytest.fixture
def write(tmp_path):
    """Writes heeler.toml, and a Python module for each keyword."""
    folder = tmp_path / "my app"
    folder.mkdir()

    def write(*parts, **modules):
        for name, code in modules.items():
            (folder / f"{name}.py").write_text(dedent(code))
        (folder / "heeler.toml").write_text("\n".join(map(dedent, parts)))
        return folder / "heeler.toml"

    return write
