"""What every kind of tool has: its options, their defaults, and their checks."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import (
    Any,
    Literal,
    Self,
    TypedDict,
    get_args,
)

from heeler.actors.breaker import Breaker
from heeler.actors.faults import OwnFaults
from heeler.actors.model import ToolSpec
from heeler.actors.signature import Signature, signature_of
from heeler.actors.values import encode_value
from heeler.supervisors.options import (
    check_choice,
    check_count,
    check_names,
    check_seconds,
    nearest,
)
from heeler.supervisors.processes.commands import check_usage
lazy from heeler.actors.companions import check_fallback, companion_of, limits_of_companion
lazy from heeler.actors.function_tool import Tool
lazy from heeler.actors.tries import Runner

Effect = Literal["read", "keyed", "write", "workspace"]
Kind = Literal["external", "internal", "local"]
Isolation = Literal["loop", "process", "thread"]

Role = Literal["undo", "check", "health", "before_retry", "on_success", "on_failure", "on_cancel"]

_BY_KIND = {"external": (5.0, 10.0, 2), "internal": (3.0, 8.0, 3), "local": (5.0, None, 1)}
"""The limits on connecting and on reading, and the retries."""
_LEAST_SETTLE = 5.0
ONLY_FOR = {
    **dict.fromkeys(("undo", "check", "settle"), ("keyed", "write")),
    **dict.fromkeys(("cache_for", "stale_for", "default"), ("read",)),
    "fallback": ("read", "keyed", "write"),
}
_MOST_AT_ONCE = 1_000_000
_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")  # what providers accept


@dataclass(frozen=True, kw_only=True, eq=False)
class Pool:
    """Worker processes for the tools that name this pool."""

    setup: Callable[[], Any] | None = None
    """Runs once in each worker. What it returns is `ctx.deps` there."""
    size: int = 16
    """The most workers alive at once. Further calls wait."""
    startup: float = 120.0
    """Seconds for a worker's imports and `setup`. They are not charged to a tool."""
    memory: int | None = None
    """Bytes that a worker and its children may hold; half of the machine's by default."""
    cpu: float | None = None
    """Seconds of CPU time for one call, children included."""
    max_calls: int = 100_000
    """After this many calls a worker is replaced, with whatever it has leaked."""

    def __post_init__(self) -> None:
        if self.setup is not None and not callable(self.setup):
            raise TypeError(f"setup must be a function; got {self.setup!r}.")
        check_count("size", self.size)
        check_seconds("startup", self.startup)
        check_usage(self.memory, self.cpu)
        check_count("max_calls", self.max_calls)


class ToolLimits(TypedDict, total=False):
    """The options that can change while a runtime runs."""

    timeout: float
    retries: int
    concurrency: int | None
    max_output: int
    connect_timeout: float
    read_timeout: float | None
    settle: float
    breaker: Breaker | None


class CallOptions(ToolLimits, total=False):
    """The options that functions and commands share."""

    description: str
    kind: Kind
    faults: OwnFaults
    undo: Callable[[Any, Any], object]
    check: Callable[[Any, Any], object]
    fallback: BaseTool
    stale_for: float
    cache_for: float
    default: object
    health: Callable[..., object]
    health_every: float
    before_retry: Callable[[Any, Any], object]
    on_success: Callable[[Any, Any], object]
    on_failure: Callable[[Any, Any], object]
    on_cancel: Callable[[Any, Any], object]
    allow: Callable[[Any], object]
    approval: bool | Callable[[Any, dict[str, Any]], object]


class BaseTool:
    """What the model is told about a tool, and the rules for calling it."""

    signature: Signature
    isolation: Isolation | None = None
    isolation_is_default = True
    pool: Pool | None = None
    package = ""
    runner: Runner | None = None
    """For a tool that is neither a function nor a command."""
    intercept: Callable[[Runner], Runner] | None = None
    is_companion = False
    checks_are_final = False
    """Its check knows at once that nothing can land later."""
    usual_concurrency: int | None = None

    def __init__(self, name: str, effect: Effect, usual_kind: Kind, options: CallOptions) -> None:
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise ValueError(
                f"A tool's name is 1 to 64 ASCII letters, digits, '_' or '-'; got {name!r}. "
                "Pass name=."
            )
        for option in options.keys() - CallOptions.__annotations__.keys():
            hint = nearest(option, {*CallOptions.__annotations__, "isolation", "pool"} - {option})
            raise TypeError(f"Tool {name!r} has no option {option!r}.{hint}")
        check_choice("effect", effect, get_args(Effect))
        self.name = name
        self.effect = effect
        self.kind = options.get("kind", usual_kind)
        check_choice("kind", self.kind, get_args(Kind))
        self.description = options.get("description")
        self._read_limits(options)
        self.faults = options.get("faults", ())
        self.fallback = options.get("fallback")
        self.stale_for = options.get("stale_for")
        self.cache_for = options.get("cache_for")
        self.default = encode_value(options["default"]) if "default" in options else None
        self.health_every = options.get("health_every", 30.0)
        self.allow = options.get("allow")
        self.approval = options.get("approval", False)
        self.guarded: bool = bool(self.allow or self.approval) or getattr(
            self.fallback, "guarded", False
        )
        self._functions: dict[Role, Any] = {
            role: function for role in get_args(Role) if (function := options.get(role)) is not None
        }
        self.companions: dict[Role, Tool[..., Any]] = {}
        """Its undo, check, health check and hooks, each as a tool."""
        self._check_options(options)

    @property
    def chain(self) -> Iterator[BaseTool]:
        """This tool, its fallback, the fallback of that, and so on."""
        tool: BaseTool | None = self
        while tool is not None:
            yield tool
            tool = tool.fallback

    @property
    def origin(self) -> str:
        """Tells tools of one name apart, from one process to the next."""
        return f"{self.__module__}:{getattr(self, '__qualname__', self.name)}"

    def with_limits(self, limits: ToolLimits) -> Self:
        """A copy, as if it had been declared with these. Its companions follow."""
        copy = object.__new__(type(self))
        vars(copy).update(vars(self))
        copy._read_limits(self._limits | limits)
        copy.companions = {
            role: companion.with_limits(limits_of_companion(copy, role))
            for role, companion in self.companions.items()
        }
        return copy

    def _read_limits(self, limits: ToolLimits) -> None:
        self._limits = limits
        connect, read, retries = _BY_KIND[self.kind]
        self.timeout = limits.get("timeout", 30.0)
        check_seconds("timeout", self.timeout)
        self.connect_timeout = limits.get("connect_timeout", connect)
        self.read_timeout = limits.get("read_timeout", None if "timeout" in limits else read)
        self.retries = limits.get("retries", retries)
        check_count("concurrency", limits.get("concurrency"), most=_MOST_AT_ONCE, optional=True)
        self.concurrency = limits.get("concurrency") or self.usual_concurrency
        self.max_output = limits.get("max_output", 20_000)
        self.settle = limits.get("settle", max(self.timeout, _LEAST_SETTLE))
        self.breaker = limits.get("breaker", Breaker())
        check_seconds("connect_timeout", self.connect_timeout, optional=True)
        check_seconds("read_timeout", self.read_timeout, optional=True)
        check_count("retries", self.retries, least=0)
        check_count("max_output", self.max_output, least=100)
        check_seconds("settle", self.settle, zero=True)
        if not isinstance(self.breaker, Breaker | None):
            raise TypeError(f"breaker must be a heeler.Breaker or None; got {self.breaker!r}.")

    def _check_options(self, options: CallOptions) -> None:
        for option, effects in ONLY_FOR.items():
            if options.get(option) is not None and self.effect not in effects:
                raise ValueError(
                    f"Tool {self.name!r}: {option}= is for tools whose effect is "
                    f"{' or '.join(map(repr, effects))}, not {self.effect!r}."
                )
        for option in ("stale_for", "cache_for"):
            check_seconds(option, getattr(self, option), optional=True)
        check_seconds("health_every", self.health_every)
        if not (self.allow is None or takes(self.allow, 1)):
            raise TypeError(f"Tool {self.name!r}: allow must be a function that takes (ctx).")
        if not (isinstance(self.approval, bool) or takes(self.approval, 2)):
            raise TypeError(f"Tool {self.name!r}: approval must be a bool, or take (ctx, args).")
        if isinstance(self.faults, type):
            self.faults = (self.faults,)
        if not callable(self.faults) and not (
            isinstance(self.faults, list | tuple)
            and all(isinstance(it, type) and issubclass(it, BaseException) for it in self.faults)
        ):
            raise TypeError(f"faults must be exception types or a function; got {self.faults!r}.")
        if self.default is not None and self.default.lost:
            raise TypeError(f"default must have a JSON form; got {options['default']!r}.")

    def _finish_declaring(self) -> None:
        """Once the signature and the place are known."""
        if self.fallback is not None:
            check_fallback(self, self.fallback)
        for role, function in self._functions.items():
            self.companions[role] = companion_of(self, role, function)

    def __repr__(self) -> str:
        return f"<tool {self.name!r} effect={self.effect!r}>"

    def check_arguments(self, json: str) -> dict[str, Any]:
        return self.signature.bind(json)

    def spec(self) -> ToolSpec:
        return ToolSpec(self.name, self.description or "", self.signature.schema({}))


def check_limits(name: str, limits: ToolLimits) -> None:
    """Without the tool, which an MCP server may be yet to list."""
    check_names(limits, ToolLimits.__annotations__, f"Tool {name!r} has no limit")
    BaseTool(name, "write", "local", {})._read_limits(limits)


def takes(function: Any, count: int) -> bool:
    try:
        signature_of(function).bind(*[None] * count)
    except TypeError, ValueError:
        return False
    return True
