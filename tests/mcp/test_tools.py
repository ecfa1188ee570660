"""How a server's tools are declared, called and answered."""

import re
import sys

import pytest

from heeler import MCPServer, tool
from heeler.testing import Call
from tests.support.agents import echo, play, told
from tests.support.hosts import output_of
from tests.support.mcp_servers import having, puppet
from tests.support.waiting import pids_in

URL = "http://127.0.0.1:1/mcp"  # never connected to


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either command"),
        ({"command": ["x"], "url": URL}, "not both"),
        ({"command": "x --flag"}, "must be a list"),
        ({"command": ["x"], "headers": {}}, "headers= is for"),
        ({"command": ["x"], "env": {"A": 1}}, "env must map"),
        ({"url": URL, "cwd": "."}, "need command="),
        ({"url": "localhost/mcp"}, "url must be"),
        ({"url": URL, "headers": {"X-Key": "abc\n"}}, "Header 'X-Key'"),
        ({"url": URL, "timeuot": 1}, "Did you mean 'timeout'"),
        ({"url": URL, "effect": "read"}, "Did you mean 'effects'"),
        ({"url": URL, "effects": {"a": "raed"}}, "Did you mean 'read'"),
        ({"url": URL, "options": {"a": {"retry": 1}}}, "Did you mean 'retries'"),
        ({"url": URL, "tools": "add"}, "list of names"),
        ({"url": URL, "prefix": "a.b"}, "prefix is"),
    ],
)
def test_a_mistake_is_refused_where_it_is_declared(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        MCPServer(**options)


def test_declaring_a_server_does_not_load_the_sdk(tmp_path):
    code = "MCPServer(command=['x']); print({'mcp', 'jsonschema', 'httpx2'} & set(sys.modules))"
    assert output_of(tmp_path, code) == "set()\n"


def test_without_the_extra_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    with pytest.raises(ImportError, match=r"heeler\[mcp\]"):
        MCPServer(command=["x"])


def test_secrets_are_listed_and_not_shown():
    headers = {"Authorization": "Bearer abcdefgh", "X-Api-Key": "12345678", "Accept": "text/plain"}
    server = MCPServer(url="http://me:p%40ss@127.0.0.1:1/mcp?token=qwertyui", headers=headers)
    expected = {"Bearer abcdefgh", "abcdefgh", "12345678", "p%40ss", "p@ss", "qwertyui"}
    assert set(server.secrets) == expected | {"bWU6cEBzcw=="}  # as basic authentication sends it
    assert repr(server) == "<MCPServer '127.0.0.1'>"


def test_a_signed_url_holds_a_secret_and_a_variable_about_signals_does_not():
    assert MCPServer(url="http://127.0.0.1:1/mcp?sig=qwertyui").secrets == ("qwertyui",)
    assert MCPServer(command=["x"], env={"SIGNALS": "SIGTERM", "DESIGN": "brutalist"}).secrets == ()


@pytest.mark.parametrize(
    ("options", "effects"),
    [
        ({}, ["write", "write", "write"]),
        ({"trusted": True}, ["write", "read", "keyed"]),
        (
            {"trusted": True, "effects": {"add": "read", "count": "write"}},
            ["read", "write", "keyed"],
        ),
    ],
)
async def test_annotations_count_only_for_a_trusted_server(tmp_path, options, effects):
    server = puppet(tmp_path, **options)
    async with having(server):
        assert [server.tool(name).effect for name in ("add", "count", "request")] == effects


async def test_options_apply_to_all_tools_that_they_suit_and_to_single_ones(tmp_path):
    @tool(effect="read")
    async def spare(a: int, b: int = 1) -> int: ...

    own = {"add": {"timeout": 2, "fallback": spare}}
    server = puppet(tmp_path, trusted=True, timeout=7, cache_for=60, options=own)
    async with having(server):
        add, count = server.tool("add"), server.tool("count")
        assert (add.timeout, add.cache_for, count.timeout, count.cache_for) == (2, None, 7, 60)
    with pytest.raises(RuntimeError, match="0 running runtimes"):
        server.tool("add")


@pytest.mark.parametrize(
    "options", [{"tools": ["cuont"]}, {"effects": {"cuont": "read"}}, {"options": {"cuont": {}}}]
)
async def test_a_name_that_the_server_lacks_is_an_error(tmp_path, options):
    with pytest.raises(LookupError, match="Did you mean 'count'"):
        await play(["done"], [puppet(tmp_path, **options)])


async def test_tools_from_every_page_get_names_that_providers_accept(tmp_path):
    picked = ["add", "files.read", "files_read", "x" * 80]
    offered = []

    def call_all(request):
        offered.extend(spec.name for spec in request.tools)
        return [Call(name) for name in offered[1:]]

    result = await play([call_all, "done"], [puppet(tmp_path, tools=picked, prefix="p_")])
    assert (offered[0], offered[2]) == ("p_add", "p_files_read")
    assert all(re.fullmatch(r"[\w-]{1,64}", name) for name in offered)
    assert [call.value["name"] for call in result.calls] == picked[1:]


async def test_only_a_keyed_tool_is_sent_its_key(tmp_path):
    script = [[Call("request", {"x": None}), Call("odd", {"x": 1})], "done"]
    keyed, plain = (await play(script, [puppet(tmp_path, trusted=True)])).calls
    assert keyed.value["_meta"]["heeler/idempotency-key"] == keyed.key
    assert keyed.value["arguments"] == {"x": None}
    assert "_meta" not in plain.value


@pytest.mark.parametrize("arguments", [{}, {"a": "one"}, "[1]", "{"])
async def test_wrong_arguments_never_reach_the_server(tmp_path, arguments):
    result = await play([Call("add", arguments), echo], [puppet(tmp_path)])
    assert (result.status, told(result)["code"]) == ("completed", "invalid_arguments")
    assert not pids_in(tmp_path / "calls")


async def test_a_default_makes_no_difference_to_the_ledger(tmp_path):
    twice = [Call("add", {"a": 1}), Call("add", {"b": 1, "a": 1})]
    result = await play([twice, echo], [puppet(tmp_path)])
    assert told(result)["code"] == "duplicate_call"


async def test_a_failed_task_undoes_its_calls(tmp_path):
    undone = []

    async def undo(ctx, call):
        undone.append((call.args, call.value))

    result = await play([Call("add", {"a": 1})], [puppet(tmp_path, undo=undo)])
    assert (result.status, undone) == ("failed", [({"a": 1}, "2")])


ERROR_RESULT = {"result": {"content": [{"type": "text", "text": "No."}], "isError": True}}


@pytest.mark.parametrize(
    ("reply", "options", "code", "outcome"),
    [
        (ERROR_RESULT, {}, "tool_error", "unknown"),
        (ERROR_RESULT, {"effects": {"reply": "read"}}, "tool_error", "none"),
        (ERROR_RESULT, {"harmless_errors": True}, "rejected", "none"),
        ({"error": {"code": -32602, "message": "No."}}, {}, "rejected", "none"),
        ({"error": {"code": -32000, "message": "No."}}, {}, "tool_error", "unknown"),
    ],
)
async def test_an_error_is_an_answer(tmp_path, reply, options, code, outcome):
    [call] = (await play([Call("reply", reply), echo], [puppet(tmp_path, **options)])).calls
    assert (call.error.code, call.error.message, call.outcome) == (code, "No.", outcome)
    assert len(pids_in(tmp_path / "calls")) == 1


async def test_content_of_every_kind_gives_a_value(tmp_path):
    words = {"type": "text", "text": "Here:"}
    image = {"type": "image", "mimeType": "image/png", "data": "AAAA" * 1000}
    file = {"type": "resource", "resource": {"uri": "file:///a", "text": "A"}}
    link = {"type": "resource_link", "uri": "file:///b", "name": "B"}
    cases = [
        ({"content": []}, ""),
        ({"content": [words], "structuredContent": {"n": 1}}, {"n": 1}),
        ({"content": [words], "structuredContent": {"result": [1]}}, [1]),
        ({"content": [words, image]}, "Here:\n[image, image/png, 3,000 bytes: not shown]"),
        ({"content": [file, link]}, "[resource file:///a]\nA\n[link to resource file:///b: B]"),
    ]
    server = puppet(tmp_path)
    async with having(server) as runtime:
        for result, value in cases:
            assert (await runtime.call(server.tool("reply"), {"result": result})).value == value
        malformed = await runtime.call(server.tool("reply"), {"result": {"content": 1}})
        garbled = await runtime.call(server.tool("garble"))
    assert malformed.error.code == garbled.error.code == "tool_error"
