"""The wire to a server that the keeper owns.

The SDK's own stdio transport leaves a server's children alive, and reads lines of any length.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager
from typing import Self

import anyio
import msgspec
from mcp import types
from mcp.client._transport import TransportStreams
from mcp.shared.message import SessionMessage

from heeler.mcp.exchange import CURRENT, Exchange
from heeler.mcp.lines import Oversize, parse
from heeler.mcp.pipes import LineReader, Writer
from heeler.mcp.settings import Program
from heeler.supervisors.address import Address
from heeler.supervisors.processes.commands import describe_program
from heeler.supervisors.processes.keeper import connect
from heeler.supervisors.processes.process import Process
from heeler.supervisors.scope import CONFIRM, Scope
from heeler.supervisors.timing import GRACE, wake

_STDERR_KEPT = 2_000
_TO_LEAVE = 1.0
"""Seconds for a server to exit by itself once its input is closed."""
_WOULD_NOT_STOP = "was killed, since it did not confirm that a cancelled call had stopped"


class StdioWire:
    """Is itself both of the streams that the SDK wants."""

    def __init__(
        self, program: Program, keeper: Address, max_reply: int, on_lost: Callable[[], object]
    ) -> None:
        self._program = program
        self._keeper = keeper
        self._max_reply = max_reply
        self._on_lost = on_lost
        self._process: Process | None = None
        self._unanswered: dict[str, tuple[Exchange, int]] = {}
        """By request id, each with where its text ends in the server's input."""
        self._stopping: dict[Exchange, asyncio.TimerHandle] = {}
        self._drained: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.lost: str | None = None
        self.killed_by_us = False
        self.has_read = False
        """Whether, by its end, the server had read any of its input."""

    @asynccontextmanager
    async def open(self, scope: Scope) -> AsyncIterator[TransportStreams]:
        with ExitStack() as pipes:
            process = self._process = await self._launch(pipes)
            scope.hold(process)
            process.on_end.append(self._died)
            try:
                yield self, self
                self._input.close()  # how the protocol asks a server to leave
                await asyncio.wait([process.ended], timeout=_TO_LEAVE)
            finally:
                process.stop(GRACE)
                await asyncio.wait([process.ended], timeout=GRACE + CONFIRM)

    def at_work(self, exchange: Exchange) -> bool:
        return exchange.reached and not exchange.ended.done()

    def abandon(self, exchange: Exchange, grace: float) -> None:
        """Only a reply shows that the work has stopped. Half the grace is for that, and the other
        half for SIGTERM."""
        if not self.at_work(exchange):
            wake(exchange.ended)
        elif self._program.trust_cancel and self.lost is None:
            self._unanswered = {k: v for k, v in self._unanswered.items() if v[0] is not exchange}
            wake(exchange.ended)
        elif exchange not in self._stopping:
            loop = asyncio.get_running_loop()
            self._stopping[exchange] = loop.call_later(
                grace / 2, self.drop, _WOULD_NOT_STOP, grace / 2
            )

    async def settled(self) -> None:
        while self._stopping:
            await asyncio.wait([exchange.ended for exchange in self._stopping])
        if self.lost is not None:  # its last replies may still be in the pipe
            await asyncio.wait([self._drained], timeout=GRACE + CONFIRM)

    def drop(self, why: str, grace: float = GRACE) -> None:
        if self.lost is None:
            self.killed_by_us = True
            self._lose(why)
        if self._process is not None:
            self._process.stop(grace)

    def last_words(self) -> str:
        printed = self._process.stderr.text()[-_STDERR_KEPT:].strip() if self._process else ""
        return f"The end of its stderr:\n{printed}" if printed else ""

    async def send(self, item: SessionMessage, /) -> None:
        message, exchange = item.message, CURRENT.get()
        text = message.model_dump_json(by_alias=True, exclude_unset=True).encode()
        if self.lost is not None:
            raise anyio.BrokenResourceError
        try:
            self._input.write(text + b"\n")
        except BrokenPipeError:
            self.drop("stopped reading its input")
            raise anyio.BrokenResourceError from None
        if exchange is not None and isinstance(message, types.JSONRPCRequest):
            exchange.reached = True
            self._unanswered[str(message.id)] = exchange, self._input.accepted - 1

    async def receive(self) -> SessionMessage:
        while (line := await self._output.next()) is not None:
            if (message := parse(line)) is not None:
                if isinstance(message, types.JSONRPCResponse | types.JSONRPCError):
                    self._answered(str(message.id), oversize=isinstance(line, Oversize))
                return SessionMessage(message)
        # The SDK fails the pending calls on this end, so it has to wait for the server's death.
        assert self._process is not None
        await asyncio.wait([self._process.ended], timeout=GRACE)
        self.drop("closed its output")
        await self._process.wait()
        wake(self._drained)
        raise anyio.EndOfStream

    async def __anext__(self) -> SessionMessage:
        try:
            return await self.receive()
        except anyio.EndOfStream:
            raise StopAsyncIteration from None

    def __aiter__(self) -> Self:
        return self

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """The pipes belong to `open`."""

    async def _launch(self, ours: ExitStack) -> Process:
        program = self._program
        launch = describe_program(
            program.command, cwd=program.cwd, env=program.env, memory=program.memory
        )
        keeper = await connect(self._keeper)
        with ExitStack() as theirs:
            stdin, to_server = os.pipe()
            theirs.callback(os.close, stdin)
            self._input = Writer(to_server)
            ours.callback(self._input.close)
            from_server, stdout = os.pipe()
            theirs.callback(os.close, stdout)
            ours.callback(os.close, from_server)
            self._output = LineReader(from_server, self._max_reply)
            return await keeper.launch(
                msgspec.structs.replace(launch, piped=True),
                keep=4 * _STDERR_KEPT,
                one_output=True,
                pipes=(stdin, stdout),
            )

    def _answered(self, request_id: str, *, oversize: bool) -> None:
        if entry := self._unanswered.pop(request_id, None):
            entry[0].oversize = oversize
            self._end(entry[0])

    def _end(self, exchange: Exchange) -> None:
        if timer := self._stopping.pop(exchange, None):
            timer.cancel()
        wake(exchange.ended)

    def _lose(self, why: str) -> None:
        self.lost = why
        self._on_lost()

    def _died(self) -> None:
        assert self._process is not None
        if self.lost is None:
            ended = self._process.ended.result()
            self.killed_by_us = ended.cause in ("order", "keeper")
            self._lose(str(ended))
        self._output.writer_gone()
        consumed = self._input.consumed()
        self.has_read = consumed > 0
        for exchange, end in self._unanswered.values():
            exchange.reached = consumed >= end
            exchange.on_lost()
            self._end(exchange)
