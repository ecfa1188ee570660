"""Runs an `async def` tool to its end, on the host's loop or on a worker's."""

import asyncio
from collections.abc import Awaitable

from heeler.actors.context import Context
from heeler.actors.values import Value, encode_value
from heeler.actors.verdict import ChildFailed
from heeler.supervisors.scope import Scope
from heeler.supervisors.timing import clock_of


async def run_body(
    body: Awaitable[object], ctx: Context | None, scope: Scope, grace: float
) -> Value:
    """The tool, then the tasks that it started, then what it deferred."""
    try:
        value = encode_value(await body)
        if not scope.empty:
            await scope.join()
        return value
    except Exception as error:
        if scope.active:
            raise ChildFailed(error) from None
        raise
    finally:
        if ctx is not None and ctx._deferred:
            scope.cleaning_up = True
            # A lock must not be released under a task that is still using it.
            await scope.cancel_tasks(clock_of(asyncio.get_running_loop())() + grace / 2)
            await ctx._unwind_async()
