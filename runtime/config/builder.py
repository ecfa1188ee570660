"""Declares a file's agents, and the models and tools that they use.

Limits are left out, so that one which is later deleted from the file goes back to its default.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import msgspec

from heeler.actors.agent import Agent
from heeler.actors.command import command
from heeler.actors.function_tool import tool
from heeler.actors.tool import BaseTool, Pool
from heeler.config.document import Document, read_text
from heeler.config.errors import Key, Mistake, at, dotted
from heeler.config.imports import find
from heeler.config.limits import with_breaker
from heeler.config.schema import CLIENTS, FUNCTIONS, TOOL_LIMITS, TYPES, client_of
from heeler.config.shapes import Table, check_present
from heeler.mcp.server import MCPServer
from heeler.testing.scripted import Call, ScriptedModel
from heeler.web_tool import http_tool

_IMPORTED = ("python", "output", "setup", "approval", *FUNCTIONS)


class Builder:
    def __init__(self, document: Document) -> None:
        self._document = document
        self._built: dict[Key, Any] = {}
        self._building: list[Key] = []
        self.imported: set[str] = set()
        self.texts: dict[Key, tuple[Path, str]] = {}
        """The other files that were read."""

    def get(self, section: str, name: str) -> Any:
        """Each entry is built once, and only if it is used."""
        key = section, name
        if key in self._building:
            circle = " -> ".join(map(dotted, [*self._building[self._building.index(key) :], key]))
            raise Mistake(key, f"It depends on itself: {circle}.")
        if key not in self._built:
            builders: dict[str, Callable[[Key, str, Table], Any]] = {
                "models": self._model,
                "agents": self._agent,
                "tools": self._tool,
                "mcp": self._server,
                "pools": lambda key, name, entry: Pool(**entry),
            }
            self._building.append(key)
            entry = self._document.variables.fill(self._document.file[section][name])
            with at(*key):
                self._built[key] = builders[section](key, name, self._linked(key, entry))
            self._building.pop()
        return self._built[key]

    def has(self, section: str, name: str) -> bool:
        return (section, name) in self._built

    def find(self, path: str, key: Key) -> Any:
        self.imported.add(path)
        return find(path, self._document.path.parent, key)

    def _linked(self, key: Key, entry: Table) -> Table:
        """With objects in place of import paths and names."""
        for option in _IMPORTED:
            if isinstance(entry.get(option), str):
                entry[option] = self.find(entry[option], (*key, option))
        for option, section in (("fallback", "tools"), ("pool", "pools"), ("agent", "agents")):
            if option in entry:
                entry[option] = self.get(section, entry[option])
        if "faults" in entry:
            found = [self.find(path, (*key, "faults")) for path in entry["faults"]]
            entry["faults"] = found[0] if len(found) == 1 else found
        if "command" in entry:
            entry["cwd"] = self._document.locate(entry.get("cwd", "."))
        return entry

    def _model(self, key: Key, name: str, entry: Table) -> Any:
        if "python" in entry:
            if isinstance(entry["python"], type) or not hasattr(entry["python"], "connect"):
                raise Mistake((*key, "python"), "Expected a model, such as OpenAIChat('name').")
            return entry["python"]
        if (provider := entry.pop("provider")) in CLIENTS:
            return client_of(provider)(**entry)
        return ScriptedModel(
            [it if isinstance(it, str) else [Call(**call) for call in it] for it in entry["turns"]]
        )

    def _agent(self, key: Key, name: str, entry: Table) -> Agent:
        fields: Table = {
            it: entry[it] for it in ("instructions", "output", "undo_on") if it in entry
        }
        if "instructions_file" in entry:
            path, its_key = (
                self._document.locate(entry["instructions_file"]),
                (*key, "instructions_file"),
            )
            fields["instructions"] = read_text(path, its_key)
            self.texts[its_key] = path, fields["instructions"]
        if "model" in entry:
            fields["model"] = [self.get("models", model) for model in entry["model"]]
        if "tools" in entry:
            fields["tools"] = [self._listed((*key, "tools"), it) for it in entry["tools"]]
        if "python" not in entry:
            return Agent(name, **fields)
        if not isinstance(agent := entry["python"], Agent):
            raise Mistake((*key, "python"), f"Expected an Agent; got a {type(agent).__name__}.")
        return agent.replace(name=name, **fields) if fields or name != agent.name else agent

    def _listed(self, key: Key, name: str) -> Any:
        if ":" in name:
            return self.find(name, key)
        return self.get("mcp" if name in self._document.file.get("mcp", ()) else "tools", name)

    def _tool(self, key: Key, name: str, entry: Table) -> Any:
        entry = {option: it for option, it in entry.items() if option not in TOOL_LIMITS}
        if "command" in entry:
            return command(name, entry.pop("command"), **entry)
        if "url" in entry:
            params = {
                each: _param((*key, "params", each), it)
                for each, it in entry.pop("params", {}).items()
            }
            return http_tool(name, params=params, **entry)
        if "agent" in entry:
            return entry.pop("agent").as_tool(name=name, **entry)
        found = entry.pop("python")
        if isinstance(found, BaseTool):
            return _as_declared(key, name, found, entry)
        if not callable(found):
            raise Mistake((*key, "python"), f"Expected a function; got a {type(found).__name__}.")
        check_present(key, entry, ["effect"])
        return tool(name=name, **entry)(found)

    def _server(self, key: Key, name: str, entry: Table) -> MCPServer:
        options = {
            each: with_breaker(self._linked((*key, "options", each), its))
            for each, its in entry.pop("options", {}).items()
        }
        return MCPServer(name=name, options=options, **with_breaker(entry))


def _as_declared(key: Key, name: str, declared: BaseTool, options: Table) -> BaseTool:
    """The code knows what its tool does to the world, so the file may change only its limits."""
    if declared.name != name:
        raise Mistake(key, f"The tool is named {declared.name!r}. Give its table that name.")
    for option, value in options.items():
        if (option, value) != ("effect", declared.effect):
            message = "This tool is declared in Python, so only its limits can be set here."
            raise Mistake((*key, option), message)
    return declared


def _param(key: Key, entry: Table) -> Table:
    named = entry.pop("type", "string")
    kind: Any = TYPES[named.removesuffix("[]")]
    if "choices" in entry:
        kind = Literal[tuple(entry.pop("choices"))]
    entry["type"] = list[kind] if named.endswith("[]") else kind
    if "default" in entry:
        with at(*key, "default"):
            entry["default"] = msgspec.convert(entry["default"], entry["type"])
    if not entry.pop("required", True):
        entry.setdefault("default", None)
    return entry
