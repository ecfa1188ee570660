"""What the manual links to, lists and configures is there."""

import importlib
import inspect
import json
import re
import sys
import tomllib

import pytest
import typer

import heeler
from heeler.actors import events
from heeler.actors.tool import CallOptions
from heeler.cli.commands import app
from heeler.config import Config
from heeler.history import read_history_file
from tests.docs.pages import PAGES, anchors, blocks, prose, text_of
from tests.docs.stand_ins import CONFIG
from tests.support.hosts import ROOT

MODULES = ["heeler", "heeler.models", "heeler.testing", "heeler.config", "heeler.daemon"]
MODULES += ["heeler.telemetry", "heeler.advice"]

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda it: str(it.relative_to(ROOT)))


def quoted(text):
    """The words that are set as code."""
    return set(re.findall(r"\w+", " ".join(re.findall("`([^`]+)`", prose(text)))))


def section(page, heading):
    return text_of(page).partition(f"\n## {heading}\n")[2].partition("\n## ")[0]


def first_cells(text):
    return "\n".join(re.findall(r"(?m)^\| (.*?) \|", text))


@each_page
def test_every_link_leads_to_a_file_and_heading(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page.read_text())):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target.read_text())):
            broken.append(link)
    assert broken == []


def test_the_readme_lists_every_page_and_the_examples_readme_every_example():
    listed = set(re.findall(r"docs/(\w+)\.md", section("README", "Documentation")))
    assert listed == {page.stem for page in (ROOT / "docs").glob("*.md")}
    index = (ROOT / "examples/README.md").read_text()
    assert [it.name for it in ROOT.glob("examples/*.py") if f"({it.name})" not in index] == []


def test_no_block_escapes_these_tests_by_the_name_of_its_language():
    known = {"python", "toml", "json", "console", "sh", ""}
    assert [str(block) for block in blocks() if block.language not in known] == []


@pytest.mark.parametrize("module", MODULES)
def test_the_reference_has_exactly_the_public_names(module):
    listed = quoted(first_cells(section("reference", f"`{module}`")))
    assert listed == set(importlib.import_module(module).__all__)


@pytest.mark.parametrize(
    ("name", "pages"),
    [
        ("Agent", "agents"),
        ("Breaker", "failures"),
        ("Child", "actors"),
        ("MCPServer", "mcp"),
        ("Pool", "tools"),
        ("Program", "actors"),
        ("Runtime", "tasks"),
        ("command", "tools"),
        ("http_tool", "config"),
        ("tool", "tools effects"),
    ],
)
def test_every_option_is_on_its_page(name, pages):
    parameters = inspect.signature(getattr(heeler, name)).parameters.values()
    options = {it.name for it in parameters if it.kind is it.KEYWORD_ONLY}
    options |= set(CallOptions.__annotations__) if name == "tool" else set()
    text = "".join(map(text_of, pages.split()))
    assert options - quoted(text) - set(re.findall(r"(\w+)=", text)) == set()


@pytest.mark.parametrize(
    ("name", "page", "heading"),
    [
        ("Context", "tools", "Context"),
        ("Task", "tasks", "Task"),
        ("Runtime", "tasks", "Runtime"),
        *((name, "tasks", "Results") for name in ("Result", "Stop", "CallRecord")),
    ],
)
def test_every_member_is_in_its_section(name, page, heading):
    members = {it for it in dir(getattr(heeler, name)) if not it.startswith("_")}
    assert members - quoted(section(page, heading)) == set()


def test_the_table_of_events_has_every_kind():
    kinds = {
        it.__struct_config__.tag
        for it in vars(events).values()
        if inspect.isclass(it) and issubclass(it, events.Event) and it is not events.Event
    }
    assert quoted(first_cells(section("tasks", "Events"))) - {"kind"} == kinds


@each_page
def test_every_heeler_command_exists_with_its_options(page):
    commands = typer.main.get_command(app).commands
    text = page.read_text()
    typed = re.findall(r"(?m)^heeler (?=\w)[^#\n]*", text)
    typed += re.findall(r"`(heeler\s\w[^`]*)`", prose(text))
    for _, name, *words in map(str.split, typed):
        known = {flag for it in commands[name].params for flag in it.opts + it.secondary_opts}
        assert {word for word in words if word.startswith("--")} <= known, name


def test_the_command_lines_page_has_every_command():
    table = first_cells(text_of("cli").partition("\n## ")[0])
    assert set(re.findall(r"`([a-z]+)", table)) == set(typer.main.get_command(app).commands)


@pytest.mark.parametrize("block", [it for it in blocks("toml") if not it.file], ids=str)
def test_a_config_sample_loads_with_each_of_its_overlays(block, tmp_path, monkeypatch):
    """The tutorial's file is served by its own test."""
    monkeypatch.setattr("sys.path", [*sys.path])
    monkeypatch.setenv("MODEL_KEY", "a-key-for-the-test")
    monkeypatch.setenv("SHOP_TOKEN", "a-token-for-the-test")
    keys = tomllib.loads(block.text)
    file = tmp_path / "heeler.toml"
    # Under a name that no other test's module has.
    text = block.text.replace('"shop:', '"docs_shop:')
    file.write_text(text if "agents" in keys else CONFIG + text)
    (tmp_path / "docs_shop.py").write_text("def stock(sku: str): ...\ndef refund(ctx, call): ...")
    for overlay in (None, *keys.get("env", ())):
        assert Config.load(file, overlay).runtime().agents


@pytest.mark.parametrize("block", blocks("json"), ids=str)
def test_a_json_sample_is_a_history_or_a_failure(block, tmp_path):
    found = json.loads(block.text)
    if isinstance(found, list):
        (tmp_path / "history.json").write_text(block.text)
        assert len(read_history_file(tmp_path / "history.json")) == len(found)
    else:
        assert tuple(found["error"]) == heeler.CallError.__struct_fields__
