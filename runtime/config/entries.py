"""Checks that a file's models, agents and tools are whole, and name only what exists."""

import inspect
from collections.abc import Collection
from typing import Any

from heeler.config.errors import Key, Mistake, check_known
from heeler.config.schema import CALL, CLIENTS, MCP, MCP_SORTS, TOOL_SORTS, client_of
from heeler.config.shapes import IMPORT, Table, Variable, check_present
from heeler.supervisors.options import nearest

_SORTS = {"models": ("provider", "python"), "tools": tuple(TOOL_SORTS), "mcp": tuple(MCP_SORTS)}


def sort_of(section: Any, entry: Table) -> str | None:
    """A model's provider, or which of `python`, `command`, `url` and `agent` an entry has."""
    found = next((key for key in _SORTS.get(section, ()) if key in entry), None)
    return entry[found] if found == "provider" else found


def check_entries(file: Table) -> None:
    if not file.get("agents"):
        raise Mistake(("agents",), "The file declares no agent. Add an [agents.NAME] table.")
    if all(agent.get("internal") for agent in file["agents"].values()):
        raise Mistake(("agents",), "Every agent is internal, so none could be given a task.")
    for section, sorts in _SORTS.items():
        for name, entry in file.get(section, {}).items():
            if len(entry.keys() & sorts) != 1:
                raise Mistake((section, name), f"Give exactly one of: {', '.join(sorts)}.")
    checks = {"models": _model, "agents": _agent, "tools": _tool, "mcp": _server}
    for section, check in checks.items():
        for name, entry in file.get(section, {}).items():
            check(file, (section, name), entry)
    for place, secret in enumerate(file.get("secrets", ())):
        if not isinstance(secret, Variable):
            raise Mistake(("secrets", place), 'Name its variable, as in { env = "SHOP_TOKEN" }.')


def import_paths(file: Table) -> set[str]:
    """Of the agents and tools that are declared in Python."""
    agents, tools = file["agents"].values(), file.get("tools", {}).values()
    listed = {name for agent in agents for name in agent.get("tools", ()) if ":" in name}
    return listed | {entry["python"] for entry in (*agents, *tools) if "python" in entry}


def _model(file: Table, key: Key, entry: Table) -> None:
    sort = str(sort_of("models", entry))
    if sort in CLIENTS:
        _only(key, entry, ["provider", *inspect.signature(client_of(sort)).parameters], sort)
        check_present(key, entry, ["name"])
    elif sort == "scripted":
        _only(key, entry, ["provider", "turns"], sort)
        check_present(key, entry, ["turns"])
    else:
        _only(key, entry, ["python"], sort)


def _agent(file: Table, key: Key, entry: Table) -> None:
    check_present(key, entry, [] if "python" in entry else ["model"])
    if entry.keys() >= {"instructions", "instructions_file"}:
        raise Mistake(key, "Give instructions or instructions_file, not both.")
    if entry.get("model") == []:
        raise Mistake((*key, "model"), "Name at least one model.")
    for name in entry.get("model", ()):
        check_known((*key, "model"), "model", name, file.get("models", ()))
    known = {**file.get("tools", {}), **file.get("mcp", {})}
    for name in entry.get("tools", ()):
        if ":" in name:
            IMPORT(name, (*key, "tools"))
        else:
            check_known((*key, "tools"), "tool or MCP server", name, known)


def _tool(file: Table, key: Key, entry: Table) -> None:
    sort = str(sort_of("tools", entry))
    _only(key, entry, [*CALL, *TOOL_SORTS[sort]], sort)
    check_present(key, entry, ["effect"] if sort in ("command", "url") else [])
    for name, value in entry.get("env", {}).items():
        if isinstance(value, Variable) and value.secret:  # the runtime would leave it out
            raise Mistake(
                (*key, "env", name),
                "Secrets are kept from commands, whose output the model reads. To pass this "
                "variable on, and not hide it, add `secret = false`.",
            )
    _references(file, key, entry)


def _server(file: Table, key: Key, entry: Table) -> None:
    sort = str(sort_of("mcp", entry))
    _only(key, entry, [*MCP, *MCP_SORTS[sort]], sort)
    if key[-1] in file.get("tools", ()):
        raise Mistake(key, "A tool has this name too, so an agent's list could mean either.")
    _references(file, key, entry)
    for name, options in entry.get("options", {}).items():
        _references(file, (*key, "options", name), options)


def _references(file: Table, key: Key, entry: Table) -> None:
    for option, what in (("fallback", "tool"), ("pool", "pool"), ("agent", "agent")):
        if option in entry:
            check_known((*key, option), what, entry[option], file.get(f"{what}s", ()))


def _only(key: Key, entry: Table, allowed: Collection[str], sort: str) -> None:
    for name in entry:
        if name not in allowed:
            raise Mistake((*key, name), f"This does not go with {sort!r}.{nearest(name, allowed)}")
