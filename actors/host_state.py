"""Finds functions that would silently work on a copy of the host's state in another process."""

import dis
import inspect
from collections import deque
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any

_MUTABLE = (list, dict, set, deque, bytearray)


def reliance_on_host(function: Callable[..., Any]) -> str | None:
    """How the function depends on objects of this process, if it visibly does."""
    if inspect.ismethod(function):
        return "is a bound method"
    function = inspect.unwrap(function)
    if inspect.isbuiltin(function):
        return None
    if not inspect.isfunction(function):
        return f"is a {type(function).__name__} object"
    if function.__code__.co_freevars:
        return f"is a closure over {function.__code__.co_freevars[0]!r}"
    reached = [function]  # grows by the helpers that it calls in its own module
    for each in reached:
        for instruction in _instructions(each.__code__):
            name = instruction.argval
            if instruction.opname == "STORE_GLOBAL":
                return f"assigns the module-level name {name!r}"
            if instruction.opname == "LOAD_GLOBAL":
                found = function.__globals__.get(name)
                if isinstance(found, _MUTABLE):
                    return f"uses the module-level {type(found).__name__} {name!r}"
                is_new = inspect.isfunction(found) and found not in reached
                if is_new and found and found.__globals__ is each.__globals__:
                    reached.append(found)
    return None


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)
