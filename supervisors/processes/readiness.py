"""Starts a long-lived program, and waits until it is ready."""

import asyncio

from heeler.supervisors.processes.keeper import KeeperLink
from heeler.supervisors.processes.orders import Launch
from heeler.supervisors.processes.process import Process, ProcessEnded
from heeler.supervisors.scope import Scope

Ready = int | str | None
"""A loopback port that it will listen on, text that it will print, or None for "once started"."""

_KEEP_LOGS = 2**15


def check_ready(ready: object) -> None:
    is_port = type(ready) is int and 0 < ready < 2**16
    if not (ready is None or is_port or (isinstance(ready, str) and ready)):
        raise TypeError(f"ready must be a port, or text that the program prints; got {ready!r}.")


async def start_until_ready(
    keeper: KeeperLink, launch: Launch, ready: Ready, scope: Scope
) -> Process:
    """`scope` holds the process. Raises `ProcessEnded` if it ends before it is ready."""
    if isinstance(ready, int) and await _listening(ready):
        raise ChildProcessError(f"Port {ready} is already in use, so it cannot show readiness.")
    process = await keeper.launch(launch, keep=_KEEP_LOGS, one_output=True)
    scope.hold(process)
    if isinstance(ready, str):
        process.stdout.awaited = ready.encode()
    try:
        await asyncio.shield(process.started)
        while process.pid is None or process.stdout.awaited or not await _port_is_open(ready):
            if process.ended.done():
                raise ProcessEnded(process, before=" before it was ready")
            await asyncio.wait([process.ended], timeout=0.01)
    except asyncio.CancelledError:
        process.stop(launch.grace)
        raise
    return process


async def _port_is_open(ready: Ready) -> bool:
    return not isinstance(ready, int) or await _listening(ready)


async def _listening(port: int) -> bool:
    loop = asyncio.get_running_loop()
    for host in ("127.0.0.1", "::1"):
        try:
            transport, _ = await loop.create_connection(asyncio.Protocol, host, port)
        except OSError:
            continue
        transport.close()
        return True
    return False
