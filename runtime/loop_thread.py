"""A thread with an event loop and a running `Runtime`, for other threads to wait on."""

import asyncio
import os
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from functools import partial
from typing import Any

from heeler.runtime import Runtime
from heeler.supervisors.timing import post, wake

CLOSED = "This SyncRuntime has been closed."
_FORK_PATIENCE = 30.0


class LoopThread(threading.Thread):
    def __init__(self, runtime: Runtime) -> None:
        super().__init__(name="heeler", daemon=True)
        self.runtime = runtime
        self.pid = os.getpid()
        self._lock = threading.Lock()
        self._open = True
        self._requests: set[asyncio.Future[Any]] = set()
        self._resumed: Future[None] | None = None
        self._ready: Future[None] = Future()
        self._done: Future[None] = Future()
        self.start()
        try:
            self._ready.result()
        except KeyboardInterrupt:
            self._ready.add_done_callback(lambda _: post(self._loop, self._owner.cancel))
            raise

    def run(self) -> None:
        try:
            asyncio.run(self._own())
        except BaseException as error:
            (self._done if self._ready.done() else self._ready).set_exception(error)
        else:
            self._done.set_result(None)

    def wait_for[T](self, work: Callable[[], Awaitable[T]], *, even_if_closed: bool = False) -> T:
        if threading.current_thread() is self:
            raise RuntimeError("An async tool would block the loop that has to answer this call.")
        outcome: Future[T] = Future()
        started: list[asyncio.Future[T]] = []

        async def carry_out() -> T:
            return await work()

        def start() -> None:
            started.append(task := asyncio.Task(carry_out()))
            self._requests.add(task)
            task.add_done_callback(partial(self._hand_over, outcome))

        with self._lock:
            if is_open := self._open:
                self._loop.call_soon_threadsafe(start)
        if not is_open:
            if not even_if_closed:
                raise RuntimeError(CLOSED)
            return asyncio.run(carry_out())  # an ended task only reads its journal
        try:
            return outcome.result()
        except BaseException:
            if not outcome.done():  # KeyboardInterrupt, or a server's own timeout signal
                post(self._loop, lambda: started[0].cancel())
                outcome.exception()
            raise

    def close(self) -> None:
        post(self._loop, wake, self._closing)
        try:
            self._done.result()
        except KeyboardInterrupt:
            post(self._loop, self._owner.cancel)
            self._done.exception()
            raise
        self.join()

    def pause_store(self) -> bool:
        """An SQLite connection that crosses a fork can corrupt the file, so none stays open."""
        paused = threading.Event()
        self._resumed = resumed = Future[None]()

        async def pause() -> None:
            async with self.runtime._roster.journal.store.paused():
                paused.set()
                await asyncio.wrap_future(resumed)

        with self._lock:
            if not self._open:
                return True
            asyncio.run_coroutine_threadsafe(pause(), self._loop)
        return paused.wait(_FORK_PATIENCE)

    def resume_store(self) -> None:
        if self._resumed is not None and not self._resumed.done():
            self._resumed.set_result(None)

    async def _own(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._closing: asyncio.Future[None] = self._loop.create_future()
        self._owner = asyncio.Task(self._keep_running())
        try:
            await self._owner
        finally:
            with self._lock:
                self._open = False
            await asyncio.sleep(0)  # requests that were on their way
            if self._requests:
                await asyncio.wait(self._requests, timeout=1.0)

    async def _keep_running(self) -> None:
        async with self.runtime:
            self._ready.set_result(None)
            await self._closing

    def _hand_over[T](self, outcome: Future[T], task: asyncio.Future[T]) -> None:
        self._requests.discard(task)
        if task.cancelled():
            outcome.set_exception(RuntimeError(CLOSED))
        elif error := task.exception():
            outcome.set_exception(error)
        else:
            outcome.set_result(task.result())
