"""A real `Context`, for calling a tool's function directly in a test."""

import asyncio
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AsyncExitStack, ExitStack
from functools import partial
from typing import Any

from heeler.actors.context import Context
from heeler.actors.function_tool import tool
from heeler.actors.tool import Effect
lazy from heeler.runtime import Runtime
lazy from heeler.sync import SyncRuntime


class context:
    """`async with context(deps=shop) as ctx` for an `async def` tool, and `with` for a plain one.

    It is that of a call which lasts for the block, so all of it works, and is cleared up after.
    """

    def __init__(
        self,
        *,
        deps: Any = None,
        user: str | None = None,
        data: Any = None,
        effect: Effect = "keyed",
        timeout: float = 300.0,
    ) -> None:
        self._deps, self._effect, self._timeout = deps, effect, timeout
        self._whose: dict[str, Any] = {"user": user, "data": data}

    async def __aenter__(self) -> Context:
        lent: asyncio.Future[Context] = asyncio.Future()
        over = asyncio.Event()

        @tool(effect=self._effect, timeout=self._timeout, retries=0)
        async def test(ctx: Context) -> None:
            lent.set_result(ctx)
            await over.wait()

        async with AsyncExitStack() as stack:
            runtime = await stack.enter_async_context(Runtime(store=":memory:", deps=self._deps))
            call = asyncio.ensure_future(runtime.call(test, **self._whose))
            stack.push_async_callback(asyncio.wait_for, call, None)
            stack.callback(over.set)
            call.add_done_callback(partial(_fail_unless_lent, lent))
            ctx, self._async_stack = await lent, stack.pop_all()
        return ctx

    async def __aexit__(self, *_: object) -> None:
        await self._async_stack.aclose()

    def __enter__(self) -> Context:
        lent: Future[Context] = Future()
        over = threading.Event()

        @tool(effect=self._effect, timeout=self._timeout, retries=0, isolation="thread")
        def test(ctx: Context) -> None:
            lent.set_result(ctx)
            over.wait()

        with ExitStack() as stack:
            runtime = stack.enter_context(SyncRuntime(store=":memory:", deps=self._deps))
            caller = stack.enter_context(ThreadPoolExecutor(1))
            stack.callback(over.set)
            call = caller.submit(runtime.call, test, **self._whose)
            call.add_done_callback(partial(_fail_unless_lent, lent))
            ctx, self._stack = lent.result(), stack.pop_all()
        return ctx

    def __exit__(self, *_: object) -> None:
        self._stack.close()


def _fail_unless_lent(lent: Any, call: Any) -> None:
    if not lent.done():
        lent.set_exception(call.exception() or RuntimeError(call.result().error.message))
