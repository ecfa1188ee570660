"""Lets submissions in no faster than the loop gets through their tasks.

Tasks that start together advance in lockstep. Let in all at once, a flood makes each turn of the
loop take seconds: every answer waits that long, and no task ends until all do. With a few let in at
each turn, turns stay short, and the slower they get, the fewer come in.
"""

import asyncio
from collections import deque

from heeler.supervisors.errors import Overloaded

AT_EACH_TURN = 32
LONG_LINE = 1_000
LONG_WAIT = 1.0
LONGEST_LINE = 10_000

JAMMED = "Tasks are coming in faster than this runtime can start them."


class Turnstile:
    def __init__(self) -> None:
        self._line: deque[tuple[float, asyncio.Future[None]]] = deque()
        self._passed = 0
        """In this turn of the loop. While any have, `_turn` is due."""

    @property
    def jammed(self) -> bool:
        """A burst makes a long line, and a stall an old one. It takes a flood to make both."""
        line = self._line
        return len(line) >= LONG_LINE and asyncio.get_running_loop().time() - line[0][0] > LONG_WAIT

    async def enter(self) -> None:
        """First come, first served."""
        loop = asyncio.get_running_loop()
        if self._passed < AT_EACH_TURN:
            self._pass_one(loop)
        elif len(self._line) >= LONGEST_LINE:
            raise Overloaded(JAMMED)
        else:
            self._line.append((loop.time(), admitted := loop.create_future()))
            await admitted

    def _pass_one(self, loop: asyncio.AbstractEventLoop) -> None:
        if not self._passed:
            loop.call_soon(self._turn, loop)
        self._passed += 1

    def _turn(self, loop: asyncio.AbstractEventLoop) -> None:
        self._passed = 0
        while self._line and self._passed < AT_EACH_TURN:
            _, admitted = self._line.popleft()
            if not admitted.cancelled():
                admitted.set_result(None)
                self._pass_one(loop)
