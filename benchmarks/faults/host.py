"""The process in which one side meets one fault. It judges nothing."""

import asyncio
import importlib
import json
import sys
import time
import traceback
from pathlib import Path

from benchmarks.faults.cases import FAULTS
from benchmarks.faults.world import World

_BEAT = 0.05
_MARGIN = 1.0


async def host(side, fault, job):
    world = job.world
    async with side.runner(job) as run:
        beating = asyncio.create_task(_beat(world))
        await asyncio.sleep(0)
        world.note("began")
        try:
            world.note("ended", await run())
        except side.GIVES_UP as error:
            world.note("ended", f"raised `{type(error).__name__}`")
            traceback.print_exc()
        if fault.lingers and (started := world.notes("started")):
            quiet = started[-1].at + job.seconds + _MARGIN * world.pace
            await asyncio.sleep(max(quiet - time.monotonic(), 2 * _BEAT))
        beating.cancel()


async def _beat(world):
    """Stands for the host's other tasks."""
    while True:
        world.note("beat")
        await asyncio.sleep(_BEAT)


def _stay_offline(event, arguments):
    """No cell needs the network, so a peer's telemetry or version check is refused."""
    connects = event == "socket.connect" and isinstance(arguments[1], tuple)
    if connects or event == "socket.getaddrinfo":
        raise PermissionError(f"The fault table runs offline: {event} {arguments}")


def main(module, fault, form, folder, pace, isolation, resuming):
    sys.addaudithook(_stay_offline)
    job = FAULTS[fault].job(form, World(Path(folder), pace), isolation, resuming)
    asyncio.run(host(importlib.import_module(module), FAULTS[fault], job))


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
