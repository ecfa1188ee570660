"""Withdraws a tool that keeps failing its health check, and restores it when one passes."""

import asyncio
import logging
from contextvars import Context

from heeler.actors.executor_messages import Invoke
from heeler.actors.facilities import Facilities
from heeler.actors.station import Station
from heeler.actors.ticket import Ticket
from heeler.actors.verdict import Awaited, Verdict
from heeler.supervisors.scope import CONFIRM
from heeler.supervisors.timing import GRACE

logger = logging.getLogger("heeler")

_MISSES_TO_WITHDRAW = 3


async def watch_health(station: Station, facilities: Facilities) -> None:
    misses, name = 0, station.tool.name
    stuck: list[asyncio.Future[object]] = []
    while True:
        # A check that was abandoned is not joined by another, and counts as missing again.
        if all(work.done() for work in stuck):
            verdict = await _look(station.companions["health"], facilities)
            stuck = [left.ended for left in verdict.leftovers]
        if verdict.failure is None:
            if station.withdrawn:
                logger.warning("Tool %r passed its health check, and is restored", name)
            misses, station.withdrawn = 0, None
        elif (misses := misses + 1) >= _MISSES_TO_WITHDRAW:
            if not station.withdrawn:
                logger.warning("Tool %r is withdrawn: %r", name, verdict.failure.message)
            station.withdrawn = verdict.failure.message
        await asyncio.sleep(station.tool.health_every)


async def _look(check: Station, facilities: Facilities) -> Verdict:
    timers, tool = facilities.timers, check.tool
    reply = Awaited(timers.loop)
    invoke = Invoke(
        "",
        tool.name,
        "",
        "{}",
        float("inf"),  # waiting for a worker says nothing about the tool's health
        "task",
        GRACE,
        lambda now: now + GRACE + CONFIRM,
        None,
        Ticket.of(tool, "", "", 0, None, ""),
        None,
        facilities,
        facilities.deps,
        Context(),
        reply,
    )
    check.executor.tell_if_alive(invoke)
    await reply.arrival
    assert reply.verdict is not None
    return reply.verdict
