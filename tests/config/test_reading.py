"""Values, overlays, variables and errors."""

import dataclasses
import inspect
import traceback

import pytest

from heeler import Limits, MCPServer, Pool
from heeler.actors.secrets import Secrets
from heeler.actors.tool import CallOptions, ToolLimits
from heeler.config import Config, ConfigError, ServeSettings, read_store, schema
from heeler.config.units import bytes_in, seconds_in
from tests.config.files import MODEL, agent, command

SECRET = "hunter2-hunter2"
REAL = '[models.main]\nprovider = "anthropic"\nname = "m"\napi_key = { env = "SHOP_KEY" }\n'
URL = '[tools.t]\nurl = "http://127.0.0.1/"\neffect = "read"\n'
SHOP = '[agents.shop]\nmodel = "main"\n'


def error_of(path, env=None):
    with pytest.raises(ConfigError) as caught:
        Config.load(path, env)
    assert str(caught.value).startswith(str(path))
    assert SECRET not in "".join(traceback.format_exception(caught.value))
    return str(caught.value)


def test_durations_and_sizes_are_read_exactly():
    texts = ["30", "30s", "250ms", "1m30s", "1h 5m", "1.5h", "2d", "1.1s", "1m5ms"]
    assert list(map(seconds_in, texts)) == [30, 30, 0.25, 90, 3900, 5400, 172_800, 1.1, 60.005]
    assert list(map(bytes_in, ["12", "8MiB", "1.5 GB", "2kB"])) == [12, 2**23, 15 * 10**8, 2000]


@pytest.mark.parametrize("text", ["", "1m30", "1M", "1,5s", "30s1m", "1s1s", "-1s", "1:30", "nan"])
def test_an_ambiguous_duration_is_refused(text):
    with pytest.raises(ValueError, match="not a duration"):
        seconds_in(text)


@pytest.mark.parametrize("text", ["8M", "8Mb", "1.5", "1,000"])
def test_an_ambiguous_size_is_refused(text):
    with pytest.raises(ValueError, match="not a size"):
        bytes_in(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (command("t", "timout = 1"), "tools.t.timout: There is no key 'timout'. Did you mean 'ti"),
        (command("t", "timeout = '1m30'"), "tools.t.timeout: Expected a duration above 0"),
        (command("t", "timeout = true"), "tools.t.timeout: Expected a duration"),
        (command("t", "retries = 1.5"), "tools.t.retries: Expected a whole number from 0; got 1.5"),
        (command("t", "kind = 'locl'"), "got 'locl'. Did you mean 'local'?"),
        (command("t", "url = 'http://x'"), "tools.t: Give exactly one of"),
        (command("t", "method = 'GET'"), "tools.t.method: This does not go with 'command'"),
        (command("t", "fallback = 't'"), "It depends on itself: tools.t -> tools.t"),
        (command("t", "undo = 'os:getcwd'"), "tools.t: Tool 't': undo= is for tools whose"),
        (command("t", "env.A = { env = 'A' }"), "tools.t.env.A: Secrets are kept from commands"),
        (
            URL + "params.n = { type = 'integer', default = 'a' }",
            "params.n.default: Expected `int`",
        ),
        (command("tt"), "agents.shop.tools: There is no tool or MCP server 't'. Did you mean 'tt'"),
        ("[tools.t]\ncommand = 'ls -l'", "tools.t.command: Expected a list"),
        ("[tools.t]\npython = 'os:getcwd'", "tools.t.effect: This key is required"),
        ("[tools.t]\npython = 'os:getcdw'", "no attribute 'getcdw'. Did you mean 'getcwd'?"),
        ("[tools.t]\npython = 'shop.py:f'", "tools.t.python: Expected an import path"),
        ("[tools.t]\npython = 'shopp:f'", "or installed. Did you mean 'shop'?"),
        ("[tools.t]\nagent = 'shop'", "agents.shop -> tools.t -> agents.shop"),
        (command("t") + "[limits.tools.tt]", "limits.tools.tt: There is no tool 'tt'. Did you"),
        (command("t") + "[limits.agents.shp]", "There is no agent 'shp'. Did you mean 'shop'?"),
        (command("t") + "[limits]\nreserve = '1h'", "reserve=3600 leaves no time"),
        (command("t") + "[env.live.serve]\nprot = 1", "env.live.serve.prot: There is no key"),
        (command("t") + "[env.live.limits.tools.tt]", "(with env.live): limits.tools.tt: There"),
        (command("t") + "[env.live.agents.shop]\nmodel = 'man'", "no model 'man'. Did you mean"),
        ("[tools.t\n", "not valid TOML: Expected ']' at the end of a table declaration (at line"),
        ("x = " + "[" * 5000 + "]" * 5000, "nested 32 deep"),
    ],
    ids=lambda value: value[-30:],
)
def test_an_error_names_the_file_the_key_and_the_nearest_name(write, text, expected):
    assert expected in error_of(write(agent("t"), text, shop=""))


def test_the_schema_has_every_option_of_what_it_declares():
    def keys(section):
        return inspect.getclosurevars(inspect.getclosurevars(section).nonlocals["shape"]).nonlocals

    assert schema.AGENT_LIMITS.keys() == Limits().as_dict.keys()
    assert schema.TOOL_LIMITS.keys() == ToolLimits.__annotations__.keys()
    assert schema.CALL.keys() == CallOptions.__annotations__.keys()
    assert keys(schema.FILE["pools"])["keys"].keys() == {it.name for it in dataclasses.fields(Pool)}
    server = inspect.signature(MCPServer).parameters.keys() - {"name", "shared"}
    assert server <= keys(schema.FILE["mcp"])["keys"].keys()
    for client in map(schema.client_of, schema.CLIENTS):
        assert (
            inspect.signature(client).parameters.keys()
            <= keys(schema.FILE["models"])["keys"].keys()
        )


def test_an_overlay_merges_deeply_and_an_unknown_one_lists_the_others(write, monkeypatch):
    path = write(
        agent(), "[serve]\nport = 1\nmax_body = '1KiB'\n[env.live.serve]\nport = 2\n[env.b]"
    )
    assert Config.load(path).serve == ServeSettings(port=1, max_body=1024)
    monkeypatch.setenv("HEELER_ENV", "live")
    assert Config.load(path).serve == ServeSettings(port=2, max_body=1024)
    assert "no overlay 'liv'. The file has: live, b. Did you mean 'live'?" in error_of(path, "liv")


def test_an_overlay_may_swap_a_model_and_then_needs_none_of_its_variables(write):
    path = write(REAL, SHOP, MODEL.replace("[models", "[env.dev.models"))
    assert Config.load(path, "dev").runtime().agents["shop"].models[0].name == "scripted"
    assert "models.main.api_key: The environment variable 'SHOP_KEY' is not set" in error_of(path)


def test_a_variable_is_read_as_its_key_expects_or_has_its_default(write, monkeypatch):
    path = write(
        "max_tasks = { env = 'MOST', default = 5 }",
        "serve = { host = { env = 'WHERE', default = 'a' }, tracing = { env = 'TRACE' } }",
        agent(),
    )
    monkeypatch.setenv("TRACE", "True")
    config = Config.load(path)
    assert (config.runtime().max_tasks, config.serve) == (5, ServeSettings(host="a", tracing=True))
    monkeypatch.setenv("MOST", "7\r")
    assert Config.load(path).runtime().max_tasks == 7
    monkeypatch.setenv("MOST", SECRET)
    assert "max_tasks: The environment variable 'MOST' must hold a whole number" in error_of(path)


def test_a_secret_reaches_the_runtime_and_no_error(write, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", SECRET)
    runtime = Config.load(write(REAL, SHOP)).runtime(secrets=["another-secret"])
    assert runtime.secrets == (SECRET, "another-secret")
    assert "[secret]" in error_of(write(REAL, "base_url = { env = 'SHOP_KEY' }", SHOP))
    leaky = "import os\nraise OSError(os.environ['SHOP_KEY'])"
    path = write("secrets = [{ env = 'SHOP_KEY' }]\ndeps = 'leaky:x'", agent(), leaky=leaky)
    assert "OSError: [secret]" in error_of(path)
    assert "Name its variable" in error_of(write(f"secrets = ['{SECRET}']", agent()))
    monkeypatch.setenv("SHOP_KEY", "short")
    assert "add `secret = false`" in error_of(write(REAL, SHOP))


@pytest.mark.parametrize("store", [":memory:", "postgresql://db/shop", "/var/x.db", "data/x.db"])
def test_the_store_is_read_without_code_or_other_secrets(write, store):
    path = write(f"store = '{store}'\ndeps = 'missing:x'", REAL, SHOP)
    assert read_store(path) == (str(path.parent / store) if store == "data/x.db" else store)


def test_a_file_saved_on_windows_reads_the_same(write):
    path = write(MODEL, SHOP, 'instructions = """\nOné\nTwo"""')
    text = path.read_text() + '\n[agents.other]\nmodel = "main"\ninstructions_file = "say.txt"'
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    path.with_name("say.txt").write_text("Oné\nTwo", encoding="utf-8-sig", newline="\r\n")
    agents = Config.load(path).runtime().agents.values()
    assert [it.instructions for it in agents] == ["Oné\nTwo"] * 2
    path.write_text(text, encoding="utf-16")
    assert "is UTF-16. Save it as UTF-8." in error_of(path)
    path.write_text(text, encoding="cp1252")
    assert "is not UTF-8, at line 10" in error_of(path)


def test_a_module_that_another_hides_is_not_silently_swapped(write):
    assert "is hidden by another module" in error_of(write("deps = 'json:dumps'", agent(), json=""))


def test_a_usual_max_tasks_gives_way_to_one_that_a_reload_adds(write):
    runtime = (config := Config.load(write(agent()))).runtime(usual_max_tasks=50)
    found = [runtime.max_tasks]
    for top in ("max_tasks = 2", ""):
        write(top, agent())
        found.append((config.reload(runtime).changed, runtime.max_tasks))
    assert found == [50, (["max_tasks"], 2), (["max_tasks"], 50)]


def test_the_parts_of_a_secret_url_that_a_server_may_quote_are_hidden(write, monkeypatch):
    monkeypatch.setenv("HOOK", "http://bob:pass%2Fword@127.0.0.1/hooks/T0123456789abcdef0")
    tool = '[tools.t]\nurl = { env = "HOOK" }\neffect = "read"\n'
    hide = Secrets(Config.load(write(MODEL, SHOP, 'tools = ["t"]', tool)).runtime().secrets).hide
    quoted = r"/hooks/T0123456789abcdef0 Basic Ym9iOnBhc3Mvd29yZA== pass\/word"
    assert hide(quoted) == "/hooks/[secret] Basic [secret] [secret]"


def test_text_that_could_be_meant_in_two_ways_is_refused(write, monkeypatch):
    monkeypatch.setenv("WORD", "pa{ssword12345}x")
    tool = '[tools.t]\ncommand = ["echo", { env = "WORD" }]\neffect = "read"\n'
    message = error_of(write(MODEL, SHOP, 'tools = ["t"]', tool))
    assert ("in braces" in message, "ssword" in message) == (True, False)
    assert 'Write { env = "HOME" }' in error_of(write('store = "${HOME}/j.db"', agent()))
