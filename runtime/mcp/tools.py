"""Makes Heeler's tools of those that a server lists."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from hashlib import blake2b
from itertools import islice
from typing import Any, cast

import jsonschema
import msgspec
import referencing
from mcp import types

from heeler.actors.model import ToolSpec
from heeler.actors.signature import Parameter, Signature
from heeler.actors.text import clean, clip
from heeler.actors.tool import ONLY_FOR, BaseTool, CallOptions, Effect
from heeler.actors.values import check_depth
from heeler.mcp.calls import Caller
from heeler.mcp.link import Link
from heeler.mcp.settings import Program, Selection
from heeler.supervisors.options import nearest
lazy from heeler.mcp.server import MCPServer

_MAX_NAME = 64
_MAX_DESCRIPTION = 10_000
_MAX_AT_ONCE = 64
_MAX_MISTAKES = 20
_REFUSED_IN_NAMES = re.compile(r"[^A-Za-z0-9_-]")
_decode_object = msgspec.json.Decoder(dict[str, Any]).decode


class _Listed(Signature):
    """Only the names, to compare with a fallback's. They need not be Python identifiers."""

    def __init__(self, names: Collection[str], required: Collection[str]) -> None:
        super().__init__([])
        self.parameters = [
            Parameter(name, Any) if name in required else Parameter(name, Any, None)
            for name in names
        ]

    def bind(self, json: str) -> dict[str, Any]:
        return _decode_object(json)


class MCPTool(BaseTool):
    def __init__(self, server: MCPServer, link: Link, listed: types.Tool, name: str) -> None:
        effect = _effect_of(listed, server.selection)
        options: CallOptions = {
            "description": clip(clean(listed.description or listed.title or ""), _MAX_DESCRIPTION),
            "concurrency": _MAX_AT_ONCE,
            "health": link.check_health,
        }
        options.update(_suited_to(effect, server.selection.for_all))
        options.update(server.selection.for_each.get(listed.name, {}))
        is_local = isinstance(server.place, Program)
        super().__init__(name, effect, "local" if is_local else "external", options)
        self.runner = Caller(server, link, listed.name)

        schema = listed.input_schema
        kind = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
        # The default registry would fetch any URL that a schema refers to.
        self._validator = kind(schema, registry=referencing.Registry())
        properties, required = schema.get("properties") or {}, schema.get("required") or ()
        self._schema = {**schema, "type": "object", "properties": properties}
        self._schema.pop("$schema", None)  # some providers refuse it
        self._defaults = {
            key: about["default"]
            for key, about in properties.items()
            if isinstance(about, dict) and "default" in about
        }
        self.signature = _Listed(properties, required)
        self._origin = f"mcp:{server.name}:{listed.name}"
        self._finish_declaring()

    @property
    def origin(self) -> str:
        return self._origin

    def spec(self) -> ToolSpec:
        return ToolSpec(self.name, self.description or "", self._schema)

    def check_arguments(self, json: str) -> dict[str, Any]:
        """With defaults filled in, so that the ledger can tell equal calls."""
        check_depth(json)
        arguments = _decode_object(json)
        mistakes: list[jsonschema.ValidationError] = []
        # A schema that cannot be applied is not the model's mistake, so the server decides.
        with suppress(Exception):
            mistakes.extend(islice(self._validator.iter_errors(arguments), _MAX_MISTAKES))
        if mistakes:
            worst = jsonschema.exceptions.best_match(mistakes)
            raise ValueError(f"{worst.message} - at `{worst.json_path}`")
        return self._defaults | arguments


def make_tools(server: MCPServer, link: Link, listed: Sequence[types.Tool]) -> dict[str, BaseTool]:
    """By the server's own names."""
    selection, by_name = server.selection, {tool.name: tool for tool in listed}
    named = {"tools": selection.picked or (), "effects": selection.effects}
    for option, names in (*named.items(), ("options", selection.for_each)):
        for name in names:
            if name not in by_name:
                hint = nearest(name, by_name) or f" It has: {clip(', '.join(by_name), 1_000)}."
                raise LookupError(
                    f"{option}= names {name!r}, but MCP server {server.name!r} has no such tool."
                    + hint
                )
    shown = _acceptable_names(by_name, selection.prefix)
    tools: dict[str, BaseTool] = {
        name: MCPTool(server, link, by_name[name], shown[name])
        for name in (by_name if selection.picked is None else selection.picked)
    }
    link.probe_every = min((tool.health_every for tool in tools.values()), default=30.0)
    link.attention.set()
    return tools


def _acceptable_names(names: Collection[str], prefix: str) -> dict[str, str]:
    """The same whatever the order of the list, since the journal holds them."""
    plain = {name: _REFUSED_IN_NAMES.sub("_", prefix + name) for name in names}
    uses = Counter(plain.values())
    for name, shown in plain.items():
        if not 0 < len(shown) <= _MAX_NAME or (uses[shown] > 1 and shown != prefix + name):
            digest = blake2b(name.encode(errors="replace"), digest_size=4).hexdigest()
            plain[name] = f"{shown[: _MAX_NAME - 9]}_{digest}"
    return plain


def _effect_of(listed: types.Tool, selection: Selection) -> Effect:
    if listed.name in selection.effects:
        return selection.effects[listed.name]
    if selection.trusted and (hints := listed.annotations):
        if hints.read_only_hint:
            return "read"
        if hints.idempotent_hint:
            return "keyed"
    return "write"


def _suited_to(effect: Effect, options: CallOptions) -> CallOptions:
    suited = {key: it for key, it in options.items() if effect in ONLY_FOR.get(key, (effect,))}
    return cast(CallOptions, suited)
