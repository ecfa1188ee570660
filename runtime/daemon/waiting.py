"""The replies that take long, and last only while their client and the server both stay."""

import asyncio
from collections.abc import AsyncGenerator, Coroutine, Iterator
from contextlib import aclosing, contextmanager, suppress
from typing import Any

from starlette.types import Receive, Scope, Send

from heeler.actors.errors import JournalError, Suspended, UnknownTask
from heeler.actors.events import Event
from heeler.actors.values import to_json
from heeler.supervisors.errors import Overloaded

KEEP_ALIVE = 15.0

_STREAM_HEADERS = [(b"content-type", b"text/event-stream"), (b"x-accel-buffering", b"no")]


class Waits:
    def __init__(self, most: int) -> None:
        self._most = most
        self.open = 0
        self._watches: set[asyncio.Task[None]] = set()

    @contextmanager
    def place(self) -> Iterator[None]:
        if self.open >= self._most:
            raise Overloaded(f"The daemon is at its limit of {self._most:,} streams and waits.")
        self.open += 1
        try:
            yield
        finally:
            self.open -= 1

    async def attend[T](self, work: Coroutine[Any, Any, T], receive: Receive) -> T | None:
        """Cancels the work, and gives None, if the client leaves or `end_all` is called."""
        working, watch = asyncio.Task(work), asyncio.Task(_until_client_leaves(receive))
        watch.add_done_callback(lambda _: working.cancel())
        self._watches.add(watch)
        try:
            return await working
        except asyncio.CancelledError:
            if not watch.done() or ((ours := asyncio.current_task()) and ours.cancelling()):
                raise
            return None
        finally:
            self._watches.discard(watch)
            watch.cancel()

    def end_all(self) -> None:
        for watch in self._watches:
            watch.cancel()


class EventStream:
    """A client that is slow only holds up its own reading of the journal."""

    def __init__(self, batches: AsyncGenerator[list[Event]], waits: Waits) -> None:
        self._batches = batches
        self._waits = waits

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._waits.place():
            await anext(self._batches)  # which raises if there is no such task
            await send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
            if scope["method"] != "HEAD":
                await self._waits.attend(self._pour(send), receive)
        await send({"type": "http.response.body"})

    async def _pour(self, send: Send) -> None:
        async def write(data: bytes) -> None:
            await send({"type": "http.response.body", "body": data, "more_body": True})

        async def keep_alive() -> None:
            while True:
                await write(b":\n\n")  # at once too, since some proxies hold back bare headers
                await asyncio.sleep(KEEP_ALIVE)

        ticking = asyncio.Task(keep_alive())
        try:
            # The client sees no `task_ended`, and so comes back, to hear why or to go on.
            with suppress(Suspended, JournalError, UnknownTask):
                async with aclosing(self._batches) as batches:
                    async for events in batches:
                        await write(b"".join(map(_frame, events)))
        finally:
            ticking.cancel()


def _frame(event: Event) -> bytes:
    return b"id: %d\nevent: %s\ndata: %s\n\n" % (event.seq, event.kind.encode(), to_json(event))


async def _until_client_leaves(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
