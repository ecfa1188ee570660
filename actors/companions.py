"""The functions that go with a tool: undo, check, health check and hooks.

Each is made a tool itself, so it is timed, killed, retried and logged by the same code.
"""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, cast

from msgspec.structs import replace

from heeler.actors.context import Context
from heeler.actors.errors import Reject, Retry
from heeler.actors.function_tool import Tool, is_async
from heeler.actors.host_state import reliance_on_host
from heeler.actors.records import CallRecord
from heeler.actors.signature import Signature, signature_of
from heeler.actors.tool import BaseTool, CallOptions, Isolation, Role, ToolLimits, takes
from heeler.actors.values import to_json
from heeler.supervisors.origins import package_of


def companion_of(tool: BaseTool, role: Role, function: Any) -> Tool[..., Any]:
    count = _count_parameters(tool, role, function)
    asynchronous = is_async(function)
    isolation: Isolation = "loop" if asynchronous else "thread"
    if tool.isolation == "process" and not (asynchronous and tool.isolation_is_default):
        isolation = "process"
        if tool.isolation_is_default and (reliance := reliance_on_host(function)):
            raise TypeError(
                f"The {role} of tool {tool.name!r} {reliance}, but runs in another process like "
                "its tool, where it would change only a copy. Make it `async def`."
            )
    options: CallOptions = {"kind": tool.kind, "faults": tool.faults}
    options.update(cast(CallOptions, limits_of_companion(tool, role)))
    adapter = _Adapter(function, role, count, tool.signature, _blank_result(tool))
    made = Tool(
        adapter.run_async if asynchronous else adapter.run,
        tool.name,
        tool.effect if role == "undo" else "read",
        isolation,
        tool.pool if isolation == "process" else None,
        options,
    )
    made.name, made.is_companion = f"{tool.name}.{role}", True
    made.__module__ = getattr(function, "__module__", None) or __name__
    made.package = package_of(made.__module__)
    return made


def limits_of_companion(tool: BaseTool, role: Role) -> ToolLimits:
    return {
        "timeout": tool.timeout,
        "connect_timeout": tool.connect_timeout,
        "read_timeout": tool.read_timeout,
        "concurrency": tool.concurrency,
        "retries": tool.retries if role in ("undo", "check") else 0,
        "breaker": None,  # each has a cap of its own, and an undo is owed its tries
    }


def check_fallback(tool: BaseTool, fallback: object) -> None:
    if not isinstance(fallback, BaseTool):
        raise TypeError(
            f"Tool {tool.name!r}: fallback must be a tool; got {fallback!r}. "
            "For a fixed value, use default=."
        )
    if fallback.effect == "workspace" or (tool.effect == "read" and fallback.effect != "read"):
        raise ValueError(
            f"Tool {tool.name!r}: a {fallback.effect!r} tool cannot be the fallback of a "
            f"{tool.effect!r} one."
        )
    if tool.name in (each.name for each in fallback.chain):
        raise ValueError(f"Tool {tool.name!r}: its fallback needs another name.")
    ours = {each.name for each in tool.signature.parameters}
    theirs = {each.name: each for each in fallback.signature.parameters}
    required = {name for name, each in theirs.items() if each.default is inspect.Parameter.empty}
    if odd := (ours - theirs.keys()) | (required - ours):
        raise TypeError(
            f"Tool {tool.name!r}: its fallback {fallback.name!r} gets the same arguments, but only "
            f"one of them takes {min(odd)!r}."
        )
    for own in (
        tool.signature.parameters if isinstance(tool, Tool) and isinstance(fallback, Tool) else ()
    ):
        defaults = own.default, theirs[own.name].default
        if inspect.Parameter.empty not in defaults and defaults[0] != defaults[1]:
            raise TypeError(
                f"Tool {tool.name!r}: its fallback {fallback.name!r} gets the same arguments, so "
                f"{own.name!r} needs the same default in both."
            )


class _Adapter:
    """Gives a user's function the signature of a tool, however its own is named and annotated."""

    def __init__(
        self,
        function: Callable[..., Any],
        role: Role,
        count: int,
        signature: Signature,
        blank: tuple[object, ...],
    ) -> None:
        self._function = function
        self._role = role
        self._takes = count
        self._signature = signature
        self._blank = blank

    def run(self, ctx: Context, call: CallRecord | None = None) -> object:
        try:
            return self._result(self._bound(ctx, call)())
        except Retry as error:
            return self._not_found(error)

    async def run_async(self, ctx: Context, call: CallRecord | None = None) -> object:
        try:
            return self._result(await self._bound(ctx, call)())
        except Retry as error:
            return self._not_found(error)

    def _bound(self, ctx: Context, call: CallRecord | None) -> Callable[[], Any]:
        if call is not None and self._signature.parameters:  # as the tool got them
            call = replace(call, args=self._signature.bind(to_json(call.args).decode()))
        return partial(self._function, *(ctx, call)[: self._takes])

    def _result(self, value: object) -> object:
        if inspect.iscoroutine(value):
            value.close()
            raise Reject(f"The {self._role} returned a coroutine: make it `async def`.")
        if self._role == "health" and value is False:
            raise Reject("The health check returned False.")
        if self._role != "check":
            return value
        blank = (value is None or value is False) and value not in self._blank
        if blank or isinstance(value, BaseException | type):
            raise Reject(
                f"The check returned {value!r}. Return the call's value if the effect has "
                "happened, and raise heeler.Retry if it has not."
            )
        return {"found": True, "value": value}

    def _not_found(self, error: Retry) -> object:
        if self._role != "check" or error.after is not None:  # "ask later" is not "not found"
            raise error
        return {"found": False}


def _count_parameters(tool: BaseTool, role: Role, function: Any) -> int:
    for count in (1, 0) if role == "health" else (2,):
        if takes(function, count):
            return count
    expected = "(ctx), or nothing" if role == "health" else "(ctx, call)"
    raise TypeError(f"Tool {tool.name!r}: {role} must be a function that takes {expected}.")


def _blank_result(tool: BaseTool) -> tuple[object, ...]:
    """Which of None and False is plainly a result of this tool, and not a check's "not found"."""
    function = getattr(tool, "function", None)
    returns = signature_of(function).return_annotation if function else ""
    return (None,) if returns in (None, "None") else (False,) if returns in (bool, "bool") else ()
