"""Works out which of a file's limits hold for each agent and tool, and puts them in force."""

from collections.abc import Collection
from typing import Any

from heeler.actors.breaker import Breaker
from heeler.actors.limits import Limits
from heeler.briefing import with_children
from heeler.config.errors import Key, at, check_known
from heeler.config.schema import AGENT_LIMITS, LIMITS_FILE, TOOL_LIMITS
from heeler.config.shapes import Table
from heeler.runtime import Runtime
from heeler.tuning import all_tool_names, own_tool_names


def is_limit(key: Key) -> bool:
    match key:
        case ("agents", _, "limits", *_):
            return True
        case ("tools", _, option, *_):
            return option in TOOL_LIMITS
    return key[0] in LIMITS_FILE


def limits_in(file: Table) -> Table:
    """The part of a file that can change while it runs."""
    found = {key: file[key] for key in LIMITS_FILE if key in file}
    for section in ("agents", "tools"):
        found[section] = {
            name: {key: it for key, it in entry.items() if is_limit((section, name, key))}
            for name, entry in file.get(section, {}).items()
        }
    return found


def check_names(file: Table, runtime: Runtime) -> None:
    """That [limits] names only what the file declares or the runtime has."""
    agents = with_children(runtime.agents.values())
    limits = file.get("limits", {})
    for name in limits.get("agents", ()):
        check_known(("limits", "agents", name), "agent", name, agents | file.get("agents", {}))
    tools = all_tool_names(agents.values())
    if tools is not None and not file.get("mcp"):  # a server's tools are known only once it runs
        known = sorted(tools.union(file.get("tools", ())))
        for name in limits.get("tools", ()):
            check_known(("limits", "tools", name), "tool", name, known)


def put_in_force(runtime: Runtime, limits: Table, unused: Collection[str] = ()) -> None:
    """`limits` is from `limits_in`. `unused` are the [tools] entries that were not built."""
    final = limits.get("limits", {})
    for_all = {key: it for key, it in final.items() if key in AGENT_LIMITS}
    changes: Any = {key: limits[key] for key in ("drain", "max_tasks") if key in limits}
    changes |= {"agents": {}, "tools": {}}
    agents = with_children(runtime.agents.values())
    for name, agent in agents.items():
        own = limits["agents"].get(name, {}).get("limits", {})
        with at("agents", name, "limits"):
            chosen = for_all | own | final.get("agents", {}).get(name, {})
            changes["agents"][name] = Limits(**agent.limits.as_dict | chosen)
    absent = set(unused) - own_tool_names(agents.values())
    for name in {**limits["tools"], **final.get("tools", {})}.keys() - absent:
        own, wins = limits["tools"].get(name, {}), final.get("tools", {}).get(name, {})
        chosen = own | wins
        if own.get("breaker") and wins.get("breaker"):
            chosen["breaker"] = own["breaker"] | wins["breaker"]
        if chosen:
            changes["tools"][name] = with_breaker(chosen)
    with at("limits"):
        runtime.set_limits(reset=True, **changes)


def with_breaker(options: Table) -> Any:
    given = options.get("breaker")
    return options if given is None else options | {"breaker": Breaker(**given)}
