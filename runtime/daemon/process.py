"""The daemon's life: start, reload, drain and exit, as its signals and systemd say."""

import asyncio
import faulthandler
import logging
import signal
import socket
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress

from heeler.daemon import systemd
from heeler.daemon.api import Api
from heeler.daemon.http_server import serving
from heeler.runtime import Runtime
from heeler.supervisors.timing import post
from heeler.views import Reloaded

logger = logging.getLogger("heeler")

_TO_EXIT_WHEN_FORCED = 5.0


class Daemon:
    def __init__(self, runtime: Runtime, reload: Callable[[], Reloaded] | None) -> None:
        self._runtime = runtime
        self._reload = reload
        self._door: tuple[Api, socket.socket, Callable[[], None]] | None = None
        self._signals = 0
        self._started = self._reload_due = False
        self._stopping = asyncio.Event()

    def serve(self, api: Api, listener: socket.socket, announce: Callable[[], None]) -> None:
        """Connections wait in the socket's backlog until the runtime has started."""
        self._door = api, listener, announce

    async def run(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._life = asyncio.Task(self._live())
        # Not the loop's own handlers, which a blocked loop would never call.
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._on_stop_signal)
        signal.signal(signal.SIGHUP, lambda *_: post(self._loop, self._reload_limits))
        with suppress(asyncio.CancelledError):
            await self._life
        logger.info("Stopped")

    async def _live(self) -> None:
        # The server outlasts the runtime, to answer probes and waiting clients during the drain.
        async with AsyncExitStack() as outlasting, self._runtime as runtime:
            outlasting.callback(asyncio.Task(systemd.feed_watchdog()).cancel)
            self._started = True
            if self._reload_due:
                self._reload_limits()
            if self._door is not None:
                api, listener, announce = self._door
                await outlasting.enter_async_context(serving(api, listener))
                outlasting.callback(api.hang_up)
                announce()
            if runtime.slots:
                logger.info("Working on %s, in %d slots", ", ".join(runtime.agents), runtime.slots)
            systemd.notify("READY=1")
            await self._stopping.wait()
            systemd.notify("STOPPING=1")
            logger.info("Draining for up to %g s. A second signal forces", self._runtime.drain)

    def _on_stop_signal(self, *_: object) -> None:
        self._signals = nth = self._signals + 1  # the next may come before this returns
        if nth == 2:
            # If it comes to that, the keeper kills all tools, and the next runtime resumes.
            faulthandler.dump_traceback_later(_TO_EXIT_WHEN_FORCED, exit=True)
        if nth == 1 and self._started:
            post(self._loop, self._stopping.set)
        elif nth <= 2:
            post(self._loop, self._life.cancel)

    def _reload_limits(self) -> None:
        self._reload_due = not self._started
        if self._reload is None:
            logger.warning("There is nothing to reload: the app did not come from a config file")
        elif self._started and not self._signals:
            with suppress(ValueError):  # it has been logged
                self._reload()


def logged(reload: Callable[[], Reloaded]) -> Callable[[], Reloaded]:
    def reload_and_log() -> Reloaded:
        try:
            reloaded = reload()
        except ValueError as error:
            logger.error("The config was not reloaded, and nothing has changed. %s", error)
            raise
        logger.info("Reloaded. Changed: %s", ", ".join(reloaded.changed) or "nothing")
        if reloaded.needs_restart:
            logger.warning("These need a restart: %s", ", ".join(reloaded.needs_restart))
        return reloaded

    return reload_and_log
