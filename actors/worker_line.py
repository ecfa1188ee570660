"""A worker's line to the host: orders come in, and a running tool's requests go out."""

import asyncio
import itertools
import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any

from heeler.actors.requests import Answer, Request
from heeler.actors.worker_messages import (
    ERRORS,
    TO_WORKER,
    Answered,
    Ask,
    Load,
    Refused,
    Run,
    Withdraw,
)
from heeler.supervisors.processes.frames import Channel


class Line:
    """The main thread reads the socket itself until a tool first makes a request. From then on a
    thread does, since several requests can be open while the main thread is in the tool."""

    def __init__(self, fd: int) -> None:
        self._channel = Channel(fd, TO_WORKER)
        self._lock = threading.Lock()
        self._numbers = itertools.count()
        self._open: dict[int, Future[Answer]] = {}
        self._orders: SimpleQueue[Load | Run | None] | None = None

    def send(self, message: object) -> None:
        with self._lock:
            self._channel.send(message)

    def next_order(self) -> Load | Run | None:
        """None once the host has gone."""
        return self._receive() if self._orders is None else self._orders.get()

    def ask(self, request: Request, then: Callable[[Any], Any]) -> Any:
        return then(self._post(request)[1].result())

    async def ask_async(self, request: Request, then: Callable[[Any], Any]) -> Any:
        number, pending = self._post(request)
        answer = asyncio.wrap_future(pending)
        try:
            return then(await asyncio.shield(answer))
        except asyncio.CancelledError:
            answer.add_done_callback(lambda refused: refused.exception())
            self.send(Withdraw(number))
            await asyncio.wait([answer])
            raise

    def _post(self, request: Request) -> tuple[int, Future[Answer]]:
        with self._lock:
            if self._orders is None:
                self._orders = SimpleQueue()
                threading.Thread(target=self._sort, args=(self._orders,), daemon=True).start()
            number = next(self._numbers)
            pending = self._open[number] = Future()
            pending.set_running_or_notify_cancel()
            self._channel.send(Ask(number, request))
        return number, pending

    def _receive(self) -> Any:
        try:
            return self._channel.receive()
        except EOFError:
            return None

    def _sort(self, orders: SimpleQueue[Load | Run | None]) -> None:
        while (message := self._receive()) is not None:
            if isinstance(message, Answered):
                self._open.pop(message.number).set_result(message.answer)
            elif isinstance(message, Refused):
                self._open.pop(message.number).set_exception(ERRORS[message.kind](message.message))
            else:
                orders.put(message)
        orders.put(None)
