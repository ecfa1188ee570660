"""The `heeler` command, as a process."""

import ast
import json
import signal
import subprocess
import sys
import tomllib
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

import pytest

from tests.support.waiting import existing, pids_in, until_blocking

HEELER = str(Path(sys.executable).with_name("heeler"))
APP = """
import os, time
from heeler import Agent, Context, Runtime, tool
from heeler.testing import Call, ScriptedModel

print("noise at import")

@tool(effect="read", retries=0)
def shout(text: str) -> str:
    if text == "hang":
        with open("pids", "w") as pids:
            print(os.getpid(), file=pids)
        for _ in range(1500):
            time.sleep(0 if os.path.exists("release") else 0.01)
    return text.upper()

def model(request):
    last = request.messages[-1]
    if last.role == "user":
        return Call("shout", {"text": last.content})
    return f"{last.content} after {len(request.messages)} messages"

agent = Agent("crier", model=ScriptedModel(model), tools=[shout])
both = [agent, agent.replace(name="other")]

@tool(effect="read")
async def deps(ctx: Context):
    return ctx.deps

script = ScriptedModel([Call("deps"), lambda request: request.messages[-1].content])
runtime = Runtime([Agent("a", model=script, tools=[deps])], store="own.db", deps="the shop")
"""


@pytest.fixture
def cli(tmp_path):
    (tmp_path / "app.py").write_text(APP)

    def run(*args):
        return subprocess.run([HEELER, *args], cwd=tmp_path, capture_output=True, text=True)

    return run


def test_run_then_tasks_then_show(cli):
    ran = cli("run", "app:agent", "hello")
    assert (ran.returncode, ran.stdout) == (0, "HELLO after 3 messages\n")
    assert 'shout {"text":"hello"}' in ran.stderr

    [task] = json.loads(cli("tasks", "--json").stdout)
    assert (task["agent"], task["status"], task["prompt"]) == ("crier", "completed", "hello")
    assert task["id"] in cli("tasks").stdout

    timeline = cli("show", task["id"]).stdout
    assert all(line in timeline for line in ran.stderr.splitlines()[1:])
    assert (
        json.loads(cli("show", task["id"], "--json").stdout)["result"]["calls"][0]["value"]
        == "HELLO"
    )


def test_the_version_is_that_of_the_project(cli):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    asked = cli("--version")
    assert (asked.returncode, asked.stdout) == (0, f"heeler {project['version']}\n")


def test_history_comes_from_a_file(cli, tmp_path):
    earlier = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    (tmp_path / "history.json").write_text(json.dumps(earlier))
    ran = cli("run", "app.py:both", "a", "--agent", "other", "--history", "history.json", "--json")
    assert json.loads(ran.stdout)["output"] == "A after 5 messages"


def test_an_app_can_be_a_runtime_with_its_own_store_and_deps(cli):
    assert cli("run", "app:runtime", "hi").stdout == "the shop\n"
    assert "completed" in cli("tasks", "--store", "own.db").stdout


def test_a_task_that_does_not_complete_exits_with_1(cli):
    ran = cli("run", "app:agent", "hang", "--deadline", "0.5", "--json")
    assert (ran.returncode, json.loads(ran.stdout)["status"]) == (1, "deadline_exhausted")


@contextmanager
def hanging_run(tmp_path):
    argv = [HEELER, "run", "app:agent", "hang"]
    with subprocess.Popen(argv, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as host:
        read_until(host, "(window 30 s)")  # progress is live
        pids = until_blocking(lambda: pids_in(tmp_path / "pids"))
        yield host
        assert "cancelled by user" in host.stderr.read()
    assert (host.returncode, existing(pids)) == (1, [])


def read_until(host, text):
    while text not in (line := host.stderr.readline()):
        assert line


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_p13_one_signal_lets_the_running_call_finish(cli, tmp_path, number):
    with hanging_run(tmp_path) as host:
        host.send_signal(number)
        read_until(host, "Ctrl-C again")
        (tmp_path / "release").touch()
        read_until(host, "shout completed")
    assert json.loads(cli("tasks", "--json").stdout)[0]["status"] == "cancelled"


def test_p13_a_second_forces(cli, tmp_path):
    with hanging_run(tmp_path) as host:
        host.send_signal(signal.SIGINT)
        read_until(host, "Ctrl-C again")
        host.send_signal(signal.SIGINT)
        read_until(host, "shout cancelled")


def test_text_stays_text_in_the_terminal(cli):
    hostile = "\x1b]0;title\x07[bold]x[/oops] :smile: \x9b2J \u202e"
    ran = cli("run", "app:agent", hostile)
    [task] = json.loads(cli("tasks", "--json").stdout)
    for shown in (ran.stdout + ran.stderr, cli("tasks").stdout, cli("show", task["id"]).stdout):
        assert not set(shown) & set("\x1b\x07\x9b\u202e")
        assert "[bold]x[/oops] :smile:" in shown


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["run", "app", "hi"], "module:attribute"),
        (["run", "nowhere:agent", "hi"], "no module 'nowhere'"),
        (["run", "app:agnt", "hi"], "Did you mean 'agent'"),
        (["run", "app:shout", "hi"], "must be an Agent"),
        (["run", "app:both", "hi"], "--agent: crier, other"),
        (["run", "app:agent", "hi", "--history", "none.json"], "No such file"),
        (["run", "app:agent", "hi", "--history", "app.py"], "Line 2, column 1 is not valid JSON"),
        (["run", "app:agent", "hi", "--deadline", "0"], "deadline must be"),
        (["tasks"], "There is no journal at"),
        (["show", "1", "--store", "app.py"], "not a database"),
    ],
)
def test_a_mistake_gets_one_clear_line(cli, tmp_path, args, message):
    ran = cli(*args)
    assert ran.returncode == 2
    assert message in ran.stderr
    assert "Traceback" not in ran.stderr
    assert not (tmp_path / ".heeler").exists()


def test_the_demo_kills_a_real_tree_and_says_that_its_model_is_scripted(cli):
    ran = cli("demo")
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert "model here is scripted" in ran.stdout
    assert ran.stdout.count("is gone") == 2
    assert "the shop has 1 order" in ran.stdout


def test_importing_heeler_loads_nothing_heavy():
    code = (
        "import sys; from heeler import *; from heeler.models import OpenAIChat; "
        "heavy = {'aiohttp', 'aiosqlite', 'cloudpickle', 'psutil', 'rich', 'tempfile', 'typer'}; "
        "print(*heavy & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


def test_a_command_that_only_reads_a_store_loads_no_runtime(tmp_path):
    subprocess.run([HEELER, "init"], cwd=tmp_path, capture_output=True, check=True)
    argv = [sys.executable, "-X", "importtime", HEELER, "tasks"]
    said = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True).stderr
    loaded = {line.rpartition("|")[2].strip() for line in said.splitlines()}
    assert {"heeler.config.schema", "heeler.stores.sqlite"} <= loaded
    assert not loaded & {"heeler.runtime", "heeler.mcp", "heeler.models.client", "aiohttp"}


@pytest.mark.parametrize("name", ["heeler", "heeler.config", "heeler.telemetry"])
def test_a_package_lists_the_names_that_it_imports_and_each_can_be_loaded(name):
    package = import_module(name)
    nodes = ast.walk(ast.parse(Path(package.__file__).read_text()))
    assert sorted(it.name for it in nodes if isinstance(it, ast.alias)) == sorted(package.__all__)
    assert all(getattr(package, it).__name__ == it for it in package.__all__)
