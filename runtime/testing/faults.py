"""Makes the first tries of a real tool go wrong, wherever it runs."""

import asyncio
import copy
from collections import deque
from collections.abc import Awaitable
from enum import Enum

import msgspec

from heeler.actors.tool import BaseTool
from heeler.actors.verdict import Awaited, Failure, Verdict, failure_from
lazy from heeler.actors.tries import Runner, Try
lazy from heeler.actors.values import Value


class Mishap(Enum):
    HANG = "The tool does nothing until it is stopped."
    LOST_REPLY = "The tool does its work, and the connection breaks before its reply."


HANG, LOST_REPLY = Mishap.HANG, Mishap.LOST_REPLY


def with_faults[T: BaseTool](tool: T, *faults: BaseException | Mishap | None) -> T:
    """A copy of a tool that meets one of these in each try, and then works.

    An exception is raised in place of running the tool. None lets a try through.
    """
    for fault in faults:
        if not isinstance(fault, BaseException | Mishap | None):
            raise TypeError(f"A fault is an exception, HANG, LOST_REPLY or None; got {fault!r}.")

    def intercept(runner: Runner) -> Runner:
        def run(this: Try) -> Awaitable[Value | Failure] | None:
            fault = left.popleft() if left else None
            if fault is LOST_REPLY:
                this.invoke = msgspec.structs.replace(this.invoke, reply=_Losing(this.invoke.reply))
            return runner(this) if fault in (None, LOST_REPLY) else _suffer(this, fault)

        return run

    left, faulty = deque(faults), object.__new__(type(tool))
    vars(faulty).update(copy.copy(vars(tool)), intercept=intercept)
    return faulty


async def _suffer(this: Try, fault: object) -> Failure:
    this.begin()
    if isinstance(fault, BaseException):
        return failure_from(fault, this.tool.faults)
    return await asyncio.Future()


class _Losing(Awaited):
    def __init__(self, real: Awaited) -> None:
        self._real = real

    def give(self, verdict: Verdict) -> None:
        lost = failure_from(ConnectionResetError("The reply was lost."))
        self._real.give(
            msgspec.structs.replace(verdict, value=None, failure=verdict.failure or lost)
        )
