"""Tells systemd that the daemon is ready, alive or stopping. Without systemd it does nothing."""

import asyncio
import os
import socket
from contextlib import suppress


def notify(state: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as line, suppress(OSError):
            line.setblocking(False)
            line.sendto(state.encode(), "\0" + address[1:] if address[0] == "@" else address)


async def feed_watchdog() -> None:
    """From the loop, so that systemd restarts a daemon whose loop stays blocked."""
    while microseconds := int(os.environ.get("WATCHDOG_USEC", 0)):
        notify("WATCHDOG=1")
        await asyncio.sleep(microseconds / 1e6 / 4)
