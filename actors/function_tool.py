"""Declares a function as a tool, and settles where it runs."""

import functools
import inspect
from collections.abc import Callable
from typing import (
    Any,
    Unpack,
    get_args,
)

from heeler.actors.host_state import reliance_on_host
from heeler.actors.model import ToolSpec
from heeler.actors.signature import Signature, read_docstring
from heeler.actors.tool import BaseTool, CallOptions, Effect, Isolation, Pool
from heeler.supervisors.options import (
    check_choice,
)
from heeler.supervisors.origins import package_of
lazy from heeler.actors.shipping import find_function, found_by_name, unchanged

_MAX_THREADS = 64


class Tool[**P, R](BaseTool):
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
        self.is_async = is_async(function)
        name = name or getattr(function, "__name__", "")
        self.usual_concurrency = _MAX_THREADS if isolation == "thread" else None
        super().__init__(name, effect, "external" if self.is_async else "local", options)
        self.package = package_of(getattr(function, "__module__", None))
        self.pool = pool
        self.isolation_is_default = isolation is None and pool is None
        self.isolation = isolation or ("loop" if self.is_async and not pool else "process")
        check_choice("isolation", self.isolation, get_args(Isolation))
        try:
            self.signature = Signature.of(function)
            self._check_placement()
        except TypeError as error:
            raise TypeError(f"Tool {name!r}: {error}.") from None
        self.check_host_state()
        self._finish_declaring()

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        """In a worker a tool is its plain function, imported by name where that works."""
        if found_by_name(self, name := getattr(self, "__qualname__", "")):
            return find_function, (self.__module__, name)
        return unchanged, (self.function,)

    def spec(self) -> ToolSpec:
        summary, described = read_docstring(inspect.getdoc(self.function) or "")
        return ToolSpec(self.name, self.description or summary, self.signature.schema(described))

    def check_host_state(self) -> None:
        """Called again by `Agent`, since a module-level list may be defined below the tool."""
        by_default = self.isolation_is_default and self.isolation == "process"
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


def tool[**P, R](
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
        undo: `(ctx, call)`. Takes an effect back when its task fails or is cancelled.
        check: `(ctx, call)`. Returns the value of a call whose outcome is unknown, or raises
            `Retry` if it has not happened.
        settle: Seconds after a try in which its effect may still land, so that a `check` which
            finds nothing does not count; the timeout by default, and at least 5.
        fallback: A tool with the same parameters, for when this one is down.
        stale_for: How old a read's last good result may be, to be given when the tool is down.
        health: Raises or returns False if the tool is down. Three misses withdraw it.
        allow: `(ctx)`. Whether this task's user is offered the tool, and may call it.
        approval: True, or `(ctx, args)`. Whether a person has to approve the call first.
    """
    return lambda function: Tool(function, name, effect, isolation, pool, options)


def is_async(function: Callable[..., Any]) -> bool:
    candidates = (function, inspect.unwrap(function), type(function).__call__)
    return any(map(inspect.iscoroutinefunction, candidates))
