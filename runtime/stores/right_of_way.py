"""Keeps a busy event loop from starving a database's thread of the GIL.

Python makes a thread hand the GIL over only once another has waited 5 ms for it. A loop that is
never idle lets go of it at every turn, for too short a time for another to take it, and that starts
the 5 ms again. A commit then waits until the loop has nothing to do, which can be seconds.
"""

import asyncio
import time

from heeler.supervisors.timing import on_virtual_time

_EVERY = 0.002
_STAND_ASIDE = 0.000_1


class RightOfWay:
    """While anyone is within this, the loop now and then stands aside for a moment."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._waiting = 0
        self._armed = False
        self._needed = not on_virtual_time(self._loop)

    def __enter__(self) -> None:
        self._waiting += 1
        if self._needed and not self._armed and asyncio.get_running_loop() is self._loop:
            self._arm()

    def __exit__(self, *_: object) -> None:
        self._waiting -= 1

    def _arm(self) -> None:
        self._armed = True
        self._loop.call_later(_EVERY, self._stand_aside)

    def _stand_aside(self) -> None:
        self._armed = False
        if self._waiting:
            time.sleep(_STAND_ASIDE)
            self._arm()
