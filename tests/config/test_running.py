"""Files that are run, and reloaded while they run."""

import asyncio
import re
import sys
from pathlib import Path

import pytest

from heeler import Agent, Breaker, Limits, Runtime
from heeler.config import Config, ConfigError, Reloaded, apply_limits, write_starter
from heeler.testing import ScriptedModel
from tests.config.files import MODEL, agent, command

ROOT = Path(__file__).parents[2]
MEMORY = 'store = ":memory:"'
CODE = """
    import asyncio
    from heeler import Agent, Context, Limits, tool
    from heeler.testing import ScriptedModel

    started, release = asyncio.Event(), asyncio.Event()

    @tool(effect="read", timeout=77, retries=0)
    async def wait() -> str:
        started.set()
        await release.wait()
        return "released"

    coded = Agent("coded", model=ScriptedModel(["Hi."]), tools=[wait],
                  limits=Limits(deadline=50, max_steps=3, max_calls=3, attempts=3))
"""


def limits_of(runtime, name):
    return runtime._tuning.limits_of(runtime.agents[name])


def tuned(runtime, agent, name):
    return runtime._tuning.tuned(next(it for it in runtime.agents[agent].tools if it.name == name))


async def test_the_starter_runs_with_no_key_and_overwrites_nothing(tmp_path):
    path, tools = write_starter(tmp_path / "new")
    Config.load(path, "production")
    async with Config.load(path).runtime() as runtime:
        result = await runtime.run("assistant", "hello")
    assert [result.status] + [call.status for call in result.calls] == ["completed"] * 3
    assert [it.read_text() for it in path.with_name("notes").iterdir()] == ["Tried Heeler."]
    assert path.with_name(".heeler").is_dir()
    path.unlink()
    with pytest.raises(ConfigError, match=f"{tools.name} exists already"):
        write_starter(path.parent)
    assert not path.exists()


def test_the_starter_loads_with_its_comments_switched_on_and_advice_appended(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "a-key-for-the-test")
    monkeypatch.setenv("SHOP_TOKEN", "a-token-for-the-test")
    path, _ = write_starter(tmp_path)
    text = re.sub(r"(?m)^# (?=\[|[\w.]+ = )", "", path.read_text())
    text = text.replace('= "script"', '= "real"').replace('["now",', '["search", "order", "now",')
    path.write_text(
        text + '[limits.tools.now]\ntimeout = "1.2s"\n[limits.agents.assistant]\nmodel = "20s"'
    )
    runtime = Config.load(path).runtime()
    assert runtime.agents["assistant"].models[0].name == "the-model-name"
    assert tuned(runtime, "assistant", "now").timeout == 1.2
    assert limits_of(runtime, "assistant").model == 20


def test_the_example_in_the_docs_loads(write, monkeypatch):
    monkeypatch.setenv("MODEL_KEY", "a-key-for-the-test")
    monkeypatch.setenv("SHOP_TOKEN", "a-token-for-the-test")
    example = re.search(r"(?s)```toml\n(.*?)```", (ROOT / "docs/config.md").read_text())[1]
    path = write(example, shop="def stock(sku: str): ...\nasync def refund(ctx, call): ...")
    runtime = Config.load(path, "production").runtime()
    assert (limits_of(runtime, "shop").deadline, tuned(runtime, "shop", "stock").timeout) == (
        90,
        1.2,
    )
    schema = tuned(runtime, "shop", "order").spec().parameters
    assert schema["required"] == ["customer", "sku"]
    assert schema["properties"]["sku"] == {"type": "string", "description": "The article number."}


async def test_each_sort_of_tool_runs_from_the_folder_of_its_file(write, monkeypatch):
    monkeypatch.setenv("REGION", "north")
    names = ["pooled", "script", "down", "helper"]
    calls = "[{tool='pooled'}, {tool='script'}, {tool='down'}, {tool='helper', args={task='Go'}}]"
    path = write(
        MEMORY,
        "deps = 'shop:DEPS'",
        agent(*names, calls=calls),
        """
        [pools.one]
        setup = "shop:setup"
        [tools]
        pooled = { python = "shop:deps", effect = "read", pool = "one" }
        down = { python = "shop:down", effect = "read", retries = 0, fallback = "spare", faults = "builtins:KeyError" }
        spare = { python = "shop:spare", effect = "read" }
        helper = { agent = "helper" }
        script = { command = ["./say"], effect = "read", env.T = { env = "REGION", secret = false } }
        [agents.helper]
        model = "brief"
        internal = true
        [models.brief]
        provider = "scripted"
        turns = ["Helped."]
        """,  # noqa: E501
        shop="""
        from heeler import Context
        DEPS = "from deps"
        def setup(): return "from setup"
        def deps(ctx: Context): return ctx.deps
        async def down(): raise KeyError
        async def spare(ctx: Context): return ctx.deps
        """,
    )
    path.with_name("say").write_text('#!/bin/sh\nprintf %s "$T"')
    path.with_name("say").chmod(0o755)
    async with Config.load(path).runtime() as runtime:
        result = await runtime.run("shop", "Go")
    values = {call.tool: call.value for call in result.calls}
    assert list(runtime.agents) == ["shop"]
    assert values.pop("script")["stdout"] == "north"
    assert set(values.values()) - {None} == {"from setup", "from deps", "Helped."}


async def test_limits_reach_the_tools_of_an_mcp_server(write, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "t" * 500)
    server = """
        import os
        from mcp.server.mcpserver import MCPServer
        server = MCPServer("x")
        @server.tool()
        def long() -> str: return "x" * len(os.environ["T"])
        server.run()
    """
    path = write(
        MEMORY,
        agent("local", calls="{ tool = 'm_long' }"),
        f"[mcp.local]\ncommand = ['{sys.executable}', 'server.py']\nprefix = 'm_'\nstartup = '90s'",
        "env.T = { env = 'SHOP_TOKEN' }\neffects.long = 'read'\noptions.long.breaker.faults = 2",
        "[limits.tools.m_long]\ntimeout = '88s'",
        server=server,
    )
    async with Config.load(path).runtime() as runtime:
        result = await runtime.run("shop", "Go")
        [station] = runtime._tree.toolbox.by_name["m_long"]
    assert "x" * 500 in str(result.calls[0].value)
    assert (station.tool.timeout, station.tool.breaker) == (88, Breaker(faults=2))


def test_the_more_specific_limit_wins(write):
    path = write(
        """
        [agents.coded]
        python = "shop:coded"
        limits = { max_calls = 5, attempts = 5 }
        [limits]
        max_steps = 4
        max_calls = 4
        agents.coded.attempts = 6
        tools.wait = { breaker = false, retries = 1 }
        """,
        shop=CODE,
    )
    runtime = Config.load(path).runtime()
    assert limits_of(runtime, "coded") == Limits(deadline=50, max_steps=4, max_calls=5, attempts=6)
    wait = tuned(runtime, "coded", "wait")
    assert (wait.timeout, wait.retries, wait.breaker) == (77, 1, None)


@pytest.mark.parametrize(
    "entry", ["wait]\nundo = 'os:getcwd'", "wait]\neffect = 'write'", "other]"]
)
def test_a_file_cannot_change_what_a_python_tool_does(write, entry):
    path = write(agent(entry.partition("]")[0]), f"[tools.{entry}\npython = 'shop:wait'", shop=CODE)
    with pytest.raises(ConfigError, match=r"only its limits|The tool is named 'wait'"):
        Config.load(path)


async def test_a_reload_changes_limits_under_a_running_task_and_drops_none(write):
    parts = MEMORY, agent("wait", calls="{ tool = 'wait' }"), "[tools.wait]\npython = 'shop:wait'"
    config = Config.load(write(*parts, shop=CODE))
    shop = sys.modules["shop"]
    async with config.runtime() as runtime:
        first = await runtime.submit("shop", "Go")
        await shop.started.wait()
        write(*parts, "timeout = '10ms'\n[serve]\nport = 1", shop="raise SystemExit")
        assert config.reload(runtime) == Reloaded(["tools.wait.timeout"], ["serve.port"])
        assert config.reload(runtime) == Reloaded([], ["serve.port"])
        assert (await runtime.run("shop", "Go")).calls[0].status == "timed_out"
        shop.release.set()
        assert (await asyncio.wait_for(first.result(), 60)).calls[0].value == "released"
        write(*parts)
        assert config.reload(runtime) == Reloaded(["tools.wait.timeout"], [])
        assert tuned(runtime, "shop", "wait").timeout == 77


@pytest.mark.parametrize(
    "text",
    [
        "",
        MODEL,
        MODEL + "[agents.other]\nmodel = 'main'",
        agent() + "[limits]\ndeadline = '1",
        "max_tasks = 9" + agent() + "[limits.tools.nothing]\ntimeout = 1",
        "max_tasks = 9" + agent() + "[limits]\ndeadline = '2d'",
    ],
)
def test_a_bad_file_changes_nothing(write, text):
    config = Config.load(write("max_tasks = 3\nretain = '1d'", agent(), "limits.deadline = 5"))
    runtime = config.runtime()
    write(text)
    with pytest.raises(ConfigError, match=r"heeler\.toml: "):
        config.reload(runtime)
    assert (runtime.max_tasks, limits_of(runtime, "shop").deadline) == (3, 5)


def test_what_needs_a_restart_is_listed_and_not_applied(write):
    instructions = "instructions_file = 'say.txt'"
    path = write("max_tasks = 3", agent("old"), instructions, command("old", "timeout = 4"))
    path.with_name("say.txt").write_text("One")
    config = Config.load(path)
    runtime = config.runtime(max_tasks=8)
    path.with_name("say.txt").write_text("Two")
    write(
        "max_tasks = 4",
        agent("new"),
        instructions,
        command("new"),
        "[limits.tools.new]\nretries = 0",
    )
    assert config.reload(runtime).needs_restart == [
        *("agents.shop.instructions_file", "agents.shop.tools"),
        *("tools.new.command", "tools.new.effect", "tools.old.command", "tools.old.effect"),
    ]
    assert (runtime.max_tasks, tuned(runtime, "shop", "old").timeout) == (8, 4)


def test_a_runtime_declared_in_code_takes_a_file_of_limits(write):
    runtime = Runtime([Agent("shop", model=ScriptedModel([]), limits=Limits(max_steps=3))])
    apply_limits(runtime, write("[limits]\ndeadline = 9\n[env.live.limits]\nstep = 2"), "live")
    for bad in ("", agent(), "[limits.agents.shp]"):
        with pytest.raises(ConfigError):
            apply_limits(runtime, write(bad))
    assert limits_of(runtime, "shop") == Limits(max_steps=3, deadline=9, step=2)
    apply_limits(runtime, write("[limits]"))
    assert limits_of(runtime, "shop") == Limits(max_steps=3)


async def test_the_starter_takes_its_note_back_when_the_task_fails(tmp_path):
    path, _ = write_starter(tmp_path)
    path.write_text(re.sub('"Hello!.*', "", path.read_text()))
    async with Config.load(path).runtime() as runtime:
        result = await runtime.run("assistant", "hello")
    assert (result.status, list(path.with_name("notes").iterdir())) == ("failed", [])
