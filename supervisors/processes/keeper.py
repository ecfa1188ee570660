"""The host's side of the keeper process."""

import asyncio
import json
import os
import socket
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack

from heeler.supervisors.actor import Actor
from heeler.supervisors.processes import system
from heeler.supervisors.processes.capture import Capture
from heeler.supervisors.processes.orders import FORK, PING, QUIT, REQUEST, Launch
from heeler.supervisors.processes.process import Process
from heeler.supervisors.scope import CONFIRM
from heeler.supervisors.timing import GRACE, clock_of, wait_until, wake

_BOOT = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]); "
    "from heeler.supervisors.processes.keeper_main import main; main(*sys.argv[2:])"
)


class KeeperLost(ConnectionError):
    """The keeper process ended or stopped answering."""


class KeeperLink:
    """Starts a keeper process, and launches other processes through it."""

    def __init__(
        self, on_death: Callable[[KeeperLost], object], preload: Sequence[str] = ()
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._on_death = on_death
        self._socket, theirs = socket.socketpair()
        with theirs:
            path = json.dumps([os.path.abspath(entry) for entry in sys.path])
            arguments = [path, str(theirs.fileno()), str(os.getpid()), *preload]
            # -P: no user's file can shadow the modules that the keeper boots with.
            # -u: a worker that is killed has lost none of what it printed.
            self._keeper = subprocess.Popen(
                [sys.executable, "-Pu", "-c", _BOOT, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C is for the host, which then stops its own work
            )
        self.pid = self._keeper.pid
        self._socket.setblocking(False)
        self._turn = asyncio.Lock()
        self._processes: set[Process] = set()
        self._closing = False
        self._dead: asyncio.Future[None] = self._loop.create_future()
        self._exit = system.watch_exit(self.pid)
        self._loop.add_reader(self._exit, self._died)

    @property
    def usable(self) -> bool:
        return not (self._closing or self._dead.done())

    async def launch(
        self, launch: Launch, *, keep: int, channel: socket.socket | None = None
    ) -> Process:
        """Start a process, keeping `keep` bytes at each end of what it prints.

        A worker gets `channel`. If this is cancelled, nothing was started.
        """
        with ExitStack() as theirs, ExitStack() as ours:
            control, far_control = socket.socketpair()
            ours.enter_context(control)
            fds, outputs = [theirs.enter_context(far_control).fileno()], []
            for _ in range(1 if channel else 2):
                readable, writable = os.pipe()
                ours.callback(os.close, readable)
                theirs.callback(os.close, writable)
                outputs.append(readable)
                fds.append(writable)
            await self._request(FORK, [*fds, channel.fileno()] if channel else fds)
            ours.pop_all()
        process = Process(launch, control, [Capture(fd, keep) for fd in outputs])
        self._processes.add(process)
        process.on_end.append(lambda: self._processes.discard(process))
        return process

    async def answers_within(self, seconds: float) -> bool:
        """Whether the keeper replies to a ping."""
        try:
            async with asyncio.timeout(seconds):
                await self._request(PING)
                return bool(await self._loop.sock_recv(self._socket, 64))
        except TimeoutError:
            # If it is our own loop that was held up, the answer is waiting.
            try:
                return bool(self._socket.recv(64))
            except OSError:
                return False
        except OSError:
            return False

    def kill(self) -> None:
        self._keeper.kill()

    async def close(self) -> None:
        """End the keeper and every process that it has, and wait until they are gone."""
        self._closing = True
        until = clock_of(self._loop)() + GRACE + CONFIRM
        try:
            try:
                self._socket.send(REQUEST.pack(QUIT, 0), socket.MSG_NOSIGNAL)
            except OSError:
                self.kill()
            await wait_until(until, [self._dead, *(process.ended for process in self._processes)])
        finally:
            self.kill()
            self._died()
            self._socket.close()
            for process in list(self._processes):
                process.give_up()

    async def _request(self, kind: bytes, fds: Sequence[int] = ()) -> None:
        async with self._turn:
            while self.usable:
                try:
                    socket.send_fds(self._socket, [REQUEST.pack(kind, 0)], fds)
                    return
                except BlockingIOError:
                    await asyncio.sleep(0.002)  # hundreds of requests are ahead of this one
                except ConnectionError:
                    break
        raise KeeperLost("The keeper process has ended.")

    def _died(self) -> None:
        if self._dead.done():
            return
        self._loop.remove_reader(self._exit)
        os.close(self._exit)
        status = self._keeper.wait()
        wake(self._dead)
        if not self._closing:
            self._on_death(KeeperLost(f"The keeper process ended with status {status}."))


class Connect:
    """Asks a `Keeper` for its `KeeperLink`."""


class Keeper(Actor):
    """Owns the keeper process, which it starts on first use. It fails if that process ends."""

    def __init__(self, preload: Sequence[str] = (), *, patience: float = 10.0) -> None:
        self._preload = preload
        self._patience = patience
        self._link: KeeperLink | None = None

    async def on_receive(self, message: Connect) -> KeeperLink:
        if self._link is None:
            self._link = KeeperLink(self.fail, self._preload)
            self.spawn(self._check_on(self._link))
        return self._link

    async def on_stop(self) -> None:
        if self._link is not None:
            await self._link.close()

    async def on_failure(self, error: BaseException) -> None:
        await self.on_stop()

    async def _check_on(self, link: KeeperLink) -> None:
        while await link.answers_within(self._patience):  # noqa: ASYNC110
            await asyncio.sleep(self._patience / 10)
        if link.usable:
            link.kill()  # its wardens see that, and take their trees down
            raise KeeperLost(f"The keeper process did not answer for {self._patience:g} s.")
