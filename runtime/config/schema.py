"""Every key that a file may have."""

from importlib import import_module
from typing import Any, Literal, get_args

import msgspec

from heeler.actors.records import UNDO_ON
from heeler.actors.tool import Effect, Isolation, Kind, Role
from heeler.config.errors import Key
from heeler.config.shapes import (
    ADDRESS,
    COUNT,
    CREDENTIAL,
    DURATION,
    FLAG,
    IMPORT,
    NAME,
    NUMBER,
    SIZE,
    TEXT,
    Shape,
    anything,
    choice,
    count,
    duration,
    list_of,
    literal,
    named,
    one_or_more,
    or_off,
    table,
)
from heeler.web_request import Method, Place

Keys = dict[str, Shape]
_LogFormat = Literal["text", "json"]
_LogLevel = Literal["debug", "info", "warning", "error"]

CLIENTS = {
    "openai-chat": "OpenAIChat",
    "openai-responses": "OpenAIResponses",
    "anthropic": "Anthropic",
}
TYPES = {"string": str, "integer": int, "number": float, "boolean": bool, "object": dict[str, Any]}

_EFFECT = choice(get_args(Effect))
_PYTHON = literal(IMPORT)
_SCRIPTED_CALL = table({"tool": NAME, "args": named(anything)}, required=["tool"])


class ServeSettings(msgspec.Struct, frozen=True, kw_only=True):
    """The [serve] table."""

    host: str = "127.0.0.1"
    port: int = 8000
    max_body: int = 8 * 2**20
    max_requests: int = 10_000
    log_format: _LogFormat = "text"
    log_level: _LogLevel = "info"
    log_content: bool = False
    tracing: bool = False


def client_of(provider: str) -> Any:
    """Imported only now, since most commands read a file just to find its store."""
    return getattr(import_module("heeler.models"), CLIENTS[provider])


def _turn(value: Any, key: Key) -> Any:
    return value if isinstance(value, str) else one_or_more(_SCRIPTED_CALL)(value, key)


def _approval(value: Any, key: Key) -> Any:
    return (IMPORT if isinstance(value, str) else FLAG)(value, key)


def _param(value: Any, key: Key) -> Any:
    return table(_PARAM)({"type": value} if isinstance(value, str) else value, key)


AGENT_LIMITS: Keys = {
    **dict.fromkeys(("deadline", "model", "approval"), DURATION),
    **dict.fromkeys(("reserve", "step"), or_off(DURATION)),
    **dict.fromkeys(("max_steps", "max_calls"), COUNT),
    **dict.fromkeys(("tokens", "context"), or_off(COUNT)),
    "model_retries": count(0),
    "attempts": count(1, 100),
}
TOOL_LIMITS: Keys = {
    **dict.fromkeys(("timeout", "connect_timeout"), DURATION),
    "read_timeout": or_off(DURATION),
    "retries": count(0),
    "concurrency": or_off(count(1, 1_000_000)),
    "max_output": count(100),
    "settle": duration(zero=True),
    "breaker": or_off(
        table({"faults": count(1, 10_000), "within": DURATION, "open_for": DURATION})
    ),
}
FUNCTIONS = (*get_args(Role), "allow")
CALL: Keys = {
    **TOOL_LIMITS,
    **dict.fromkeys(FUNCTIONS, IMPORT),
    **dict.fromkeys(("stale_for", "cache_for", "health_every"), DURATION),
    "description": TEXT,
    "kind": choice(get_args(Kind)),
    "faults": one_or_more(IMPORT),
    "fallback": NAME,
    "default": anything,
    "approval": _approval,
}

_PROGRAM: Keys = {
    "command": list_of(ADDRESS),
    "cwd": TEXT,
    "env": named(CREDENTIAL),
    "memory": SIZE,
}
_ENDPOINT: Keys = {"url": ADDRESS, "headers": named(CREDENTIAL)}
_PARAM: Keys = {
    "type": choice([*TYPES, *(f"{name}[]" for name in TYPES)]),
    "choices": list_of(anything),
    "description": TEXT,
    "default": anything,
    "required": FLAG,
    "place": choice(get_args(Place)),
    "sent_as": TEXT,
}
TOOL_SORTS: dict[str, Keys] = {
    "python": {
        "python": _PYTHON,
        "effect": _EFFECT,
        "isolation": choice(get_args(Isolation)),
        "pool": NAME,
    },
    "command": {**_PROGRAM, "effect": _EFFECT, "cpu": DURATION},
    "url": {
        **_ENDPOINT,
        "effect": _EFFECT,
        "method": choice(get_args(Method)),
        "params": named(_param),
    },
    "agent": {"agent": NAME},
}
MCP_SORTS: dict[str, Keys] = {"command": {**_PROGRAM, "trust_cancel": FLAG}, "url": _ENDPOINT}
MCP: Keys = {
    **CALL,
    **dict.fromkeys(("trusted", "harmless_errors"), FLAG),
    "tools": list_of(NAME),
    "prefix": TEXT,
    "effects": named(_EFFECT),
    "options": named(table(CALL)),
    "startup": DURATION,
    "max_reply": SIZE,
}
_MODEL: Keys = {
    "provider": literal(choice([*CLIENTS, "scripted"])),
    "python": _PYTHON,
    "turns": list_of(_turn),
    **dict.fromkeys(("name", "version"), TEXT),
    "base_url": ADDRESS,
    "api_key": CREDENTIAL,
    "headers": named(CREDENTIAL),
    **dict.fromkeys(("temperature", "top_p"), NUMBER),
    **dict.fromkeys(("max_tokens", "top_k"), COUNT),
    **dict.fromkeys(("connect_timeout", "read_timeout"), DURATION),
    **dict.fromkeys(("thinking", "reasoning", "extra_body"), named(anything)),
    "seed": count(0),
    "stop": one_or_more(TEXT),
    "cache": FLAG,
}
_AGENT: Keys = {
    "python": _PYTHON,
    "model": one_or_more(NAME),
    **dict.fromkeys(("instructions", "instructions_file"), TEXT),
    "tools": list_of(NAME),
    "output": IMPORT,
    "undo_on": list_of(choice(UNDO_ON)),
    "internal": literal(FLAG),
    "limits": table(AGENT_LIMITS),
}
_POOL: Keys = {
    "setup": IMPORT,
    **dict.fromkeys(("size", "max_calls"), COUNT),
    **dict.fromkeys(("startup", "cpu"), DURATION),
    "memory": SIZE,
}
_SERVE: Keys = {
    "host": TEXT,
    "port": count(0, 65_535),
    "max_body": SIZE,
    "max_requests": COUNT,
    "log_format": choice(get_args(_LogFormat)),
    "log_level": choice(get_args(_LogLevel)),
    **dict.fromkeys(("log_content", "tracing"), FLAG),
}


def _of_any_sort(shared: Keys, sorts: dict[str, Keys]) -> Shape:
    return named(table({key: it for keys in (*sorts.values(), shared) for key, it in keys.items()}))


LIMITS_FILE: Keys = {
    "drain": duration(zero=True),
    "max_tasks": COUNT,
    "limits": table(
        {**AGENT_LIMITS, "agents": named(table(AGENT_LIMITS)), "tools": named(table(TOOL_LIMITS))}
    ),
}
FILE: Keys = {
    **LIMITS_FILE,
    "store": ADDRESS,
    "lease": DURATION,
    "slots": count(0),
    "retain": or_off(DURATION),
    **dict.fromkeys(("deps", "task_deps"), IMPORT),
    "secrets": list_of(CREDENTIAL),
    "serve": table(_SERVE),
    "models": named(table(_MODEL)),
    "agents": named(table(_AGENT)),
    "tools": _of_any_sort(CALL, TOOL_SORTS),
    "pools": named(table(_POOL)),
    "mcp": _of_any_sort(MCP, MCP_SORTS),
}
