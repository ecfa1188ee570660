"""Declares tools."""

import functools
import inspect
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, Literal, ParamSpec, TypedDict, TypeVar, Unpack, get_args

from heeler.actors.host_state import reliance_on_host
from heeler.actors.model import ToolSpec
from heeler.actors.signature import Signature, read_docstring
from heeler.supervisors.options import check_choice, check_count, check_seconds, nearest
from heeler.supervisors.origins import package_of
from heeler.supervisors.processes.commands import check_usage

P = ParamSpec("P")
R = TypeVar("R")

Effect = Literal["read", "keyed", "write", "workspace"]
Kind = Literal["external", "internal", "local"]
Isolation = Literal["loop", "process", "thread"]

_RETRIES = {"external": 2, "internal": 3, "local": 1}
_MAX_THREADS = 64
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


class CallOptions(TypedDict, total=False):
    """The options that functions and commands share."""

    description: str
    kind: Kind
    timeout: float
    retries: int
    concurrency: int
    max_output: int


class BaseTool:
    """What the model is told about a tool, and the rules for calling it."""

    signature: Signature
    isolation: Isolation | None = None
    package = ""

    def __init__(self, name: str, effect: Effect, usual_kind: Kind, options: CallOptions) -> None:
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise ValueError(
                f"A tool's name is 1 to 64 ASCII letters, digits, '_' or '-'; got {name!r}. "
                "Pass name=."
            )
        for option in options.keys() - CallOptions.__annotations__.keys():
            hint = nearest(option, [*CallOptions.__annotations__, "isolation", "pool"])
            raise TypeError(f"Tool {name!r} has no option {option!r}.{hint}")
        check_choice("effect", effect, get_args(Effect))
        self.name = name
        self.effect = effect
        self.kind = options.get("kind", usual_kind)
        check_choice("kind", self.kind, get_args(Kind))
        self.description = options.get("description")
        self.timeout = options.get("timeout", 30.0)
        self.retries = options.get("retries", _RETRIES[self.kind])
        self.concurrency = options.get("concurrency")
        self.max_output = options.get("max_output", 20_000)
        check_seconds("timeout", self.timeout)
        check_count("retries", self.retries, least=0)
        check_count("concurrency", self.concurrency, optional=True)
        check_count("max_output", self.max_output, least=100)

    def __repr__(self) -> str:
        return f"<tool {self.name!r} effect={self.effect!r}>"

    def check_arguments(self, json: str) -> dict[str, Any]:
        return self.signature.bind(json)

    def spec(self) -> ToolSpec:
        return ToolSpec(self.name, self.description or "", self.signature.schema({}))


class Tool(BaseTool, Generic[P, R]):
    """A function with the rules for calling it. Calling it directly runs it unsupervised."""

    def __init__(
        self,
        function: Callable[P, R],
        name: str | None,
        effect: Effect,
        isolation: Isolation | None,
        pool: Pool | None,
        options: CallOptions,
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function = function
        self.is_async = _is_async(function)
        name = name or getattr(function, "__name__", "")
        super().__init__(name, effect, "external" if self.is_async else "local", options)
        self.package = package_of(getattr(function, "__module__", None))
        self.pool = pool
        self._isolation_is_default = isolation is None and pool is None
        self.isolation = isolation or ("loop" if self.is_async and not pool else "process")
        check_choice("isolation", self.isolation, get_args(Isolation))
        if self.isolation == "thread" and self.concurrency is None:
            self.concurrency = _MAX_THREADS
        try:
            self.signature = Signature.of(function)
            self._check_placement()
        except TypeError as error:
            raise TypeError(f"Tool {name!r}: {error}.") from None
        self.check_host_state()

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        """In a worker a tool is its plain function, imported by name where that works."""
        from heeler.actors.shipping import find_function, importable, unchanged

        module, name = self.__module__, getattr(self, "__qualname__", "")
        if getattr(sys.modules.get(module), name, None) is self and importable(module):
            return find_function, (module, name)
        return unchanged, (self.function,)

    def spec(self) -> ToolSpec:
        summary, described = read_docstring(inspect.getdoc(self.function) or "")
        return ToolSpec(self.name, self.description or summary, self.signature.schema(described))

    def check_host_state(self) -> None:
        """Called again by `Agent`, since a module-level list may be defined below the tool."""
        by_default = self._isolation_is_default and self.isolation == "process"
        if by_default and (reliance := reliance_on_host(self.function)):
            raise TypeError(
                f"Tool {self.name!r} {reliance}, but a plain def runs in another process, where it "
                "would change only a copy. Choose: isolation='process' if a copy is right; "
                "isolation='thread' to share objects (a thread cannot be killed); or `async def`."
            )

    def _check_placement(self) -> None:
        inner = inspect.unwrap(self.function)
        if inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner):
            raise TypeError("a tool returns one value, so it cannot be a generator")
        if self.isolation == "loop" and not self.is_async:
            raise TypeError("a plain def would block the loop; use 'process' or 'thread'")
        if self.isolation == "thread" and self.is_async:
            raise TypeError("an async def runs with isolation 'loop' or 'process', not 'thread'")
        if self.pool is not None and not isinstance(self.pool, Pool):
            raise TypeError(f"pool must be a heeler.Pool; got {self.pool!r}")
        if self.pool is not None and self.isolation != "process":
            raise TypeError(f"a pool holds processes, but isolation is {self.isolation!r}")


def tool(
    *,
    effect: Effect,
    name: str | None = None,
    isolation: Isolation | None = None,
    pool: Pool | None = None,
    **options: Unpack[CallOptions],
) -> Callable[[Callable[P, R]], Tool[P, R]]:
    """Declare a function as a tool. Its signature and docstring are what the model sees.

    Args:
        effect: What a call does to the world, which decides whether it may be repeated.
        isolation: Where it runs: "loop" for `async def` and "process" for `def` by default.
        timeout: Seconds for one try; 30 by default. Then the try is stopped.
        retries: Further tries after a fault; 1 to 3 by default, according to `kind`.
        concurrency: The most calls running at once, across all tasks.
        max_output: Characters of the result that the model is shown; 20,000 by default.
    """
    return lambda function: Tool(function, name, effect, isolation, pool, options)


def _is_async(function: Callable[..., Any]) -> bool:
    candidates = (function, inspect.unwrap(function), type(function).__call__)
    return any(map(inspect.iscoroutinefunction, candidates))
