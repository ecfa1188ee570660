"""The host's side of the keeper process."""

import asyncio
import json
import os
import socket
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from math import inf

import msgspec

from heeler.supervisors.actor import Actor
from heeler.supervisors.address import Address
from heeler.supervisors.errors import ActorDeadError, Overloaded
from heeler.supervisors.processes.capture import Capture
from heeler.supervisors.processes.frames import NO_SIGPIPE
from heeler.supervisors.processes.orders import FORK, GUARD, PING, QUIT, REQUEST, UNGUARD, Launch
from heeler.supervisors.processes.permit import Permit
from heeler.supervisors.processes.process import Process
from heeler.supervisors.processes.sessions import Session
from heeler.supervisors.scope import CONFIRM
from heeler.supervisors.timing import GRACE, clock_of, wait_until, wake
lazy from heeler.supervisors.processes import system

MAX_PROCESSES = 4096

_BOOT = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]); "
    "from heeler.supervisors.processes.keeper_main import main; main(*sys.argv[2:])"
)


class KeeperLost(ConnectionError):
    """The keeper process ended or stopped answering."""


class KeeperLink:
    """Starts a keeper process, and launches other processes through it."""

    def __init__(
        self,
        on_death: Callable[[KeeperLost], object],
        preload: Sequence[str] = (),
        permit: Permit | None = None,
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._on_death = on_death
        self._socket, theirs = socket.socketpair()
        with theirs:
            path = json.dumps([os.path.abspath(entry) for entry in sys.path])
            arguments = [
                path,
                str(theirs.fileno()),
                str(os.getpid()),
                str(permit.fd if permit else -1),
                *preload,
            ]
            # -P: no user's file can shadow the modules that the keeper boots with.
            # -u: a worker that is killed has lost none of what it printed.
            self._keeper = subprocess.Popen(
                [sys.executable, "-Pu", "-c", _BOOT, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno(), *([permit.fd] if permit else [])],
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
        self._answered = self._pong = self._loop.create_future()
        self._socket.send(REQUEST.pack(PING, 0), NO_SIGPIPE)
        self._loop.add_reader(self._socket.fileno(), self._hear)

    @property
    def usable(self) -> bool:
        return not (self._closing or self._dead.done())

    async def launch(
        self,
        launch: Launch,
        *,
        keep: int,
        one_output: bool = False,
        channel: socket.socket | None = None,
        pipes: Sequence[int] = (),
    ) -> Process:
        """Start a process, keeping `keep` bytes at each end of what it prints.

        A worker gets `channel`. A `piped` program gets `pipes` as its standard input and output,
        and needs `one_output` for the rest. If this is cancelled, nothing was started.
        """
        if len(self._processes) >= MAX_PROCESSES:
            raise Overloaded(f"The keeper is at its limit of {MAX_PROCESSES:,} process trees.")
        with ExitStack() as theirs, ExitStack() as ours:
            control, far_control = socket.socketpair()
            ours.enter_context(control)
            fds, outputs = [theirs.enter_context(far_control).fileno()], []
            for _ in range(1 if one_output else 2):
                readable, writable = os.pipe()
                ours.callback(os.close, readable)
                theirs.callback(os.close, writable)
                outputs.append(readable)
                fds.append(writable)
            await self._request(FORK, [*fds, channel.fileno()] if channel else [*fds, *pipes])
            ours.pop_all()
        process = Process(launch, control, [Capture(fd, keep) for fd in outputs])
        self._processes.add(process)
        process.on_end.append(lambda: self._processes.discard(process))
        return process

    async def guard(self, pid: int) -> None:
        """Have the keeper kill this process's session if the host dies, until this is cancelled.

        Returns if the keeper dies instead.
        """
        await self._request(GUARD, pid=pid)
        try:
            await asyncio.shield(self._dead)
        finally:
            try:
                self._socket.send(REQUEST.pack(UNGUARD, pid), NO_SIGPIPE)
            except OSError:
                pass  # harmless: the keeper can tell when an id has passed to another process

    @property
    def booting(self) -> bool:
        return not self._answered.done()

    async def booted(self) -> None:
        """Return once the keeper is reading requests, or has died."""
        await wait_until(inf, [self._answered])

    async def answers_within(self, seconds: float) -> bool:
        """Whether the keeper replies to a ping."""
        self._pong = self._loop.create_future()
        try:
            async with asyncio.timeout(seconds):
                await self._request(PING)
                await asyncio.wait([self._pong])
        except TimeoutError, KeeperLost:
            pass  # if it is our own loop that was held up, the answer has just been read
        return self._pong.done()

    def kill(self) -> None:
        self._keeper.kill()

    async def close(self, grace: float = GRACE) -> None:
        """End the keeper and every process that it has, and wait until they are gone."""
        self._closing = True
        until = clock_of(self._loop)() + grace + CONFIRM
        for process in self._processes:
            process.stop(grace)
        try:
            try:
                self._socket.send(REQUEST.pack(QUIT, 0), NO_SIGPIPE)
            except OSError:
                self.kill()
            await wait_until(until, [self._dead, *(process.ended for process in self._processes)])
        finally:
            self.kill()
            self._died()
            self._socket.close()
        for process in list(self._processes):
            process.give_up()
        if os.getpid() == 1:  # then the wardens of a keeper that was killed are ours to reap
            wardens = Session(self.pid)
            while wardens.members() and clock_of(self._loop)() < until:  # noqa: ASYNC110
                await asyncio.sleep(0.005)

    async def _request(self, kind: bytes, fds: Sequence[int] = (), pid: int = 0) -> None:
        async with self._turn:
            while self.usable:
                try:
                    socket.send_fds(self._socket, [REQUEST.pack(kind, pid)], fds)
                    return
                except BlockingIOError:
                    await asyncio.sleep(0.002)  # hundreds of requests are ahead of this one
                except ConnectionError:
                    break
        raise KeeperLost("The keeper process has ended.")

    def _hear(self) -> None:
        try:
            heard = self._socket.recv(64)
        except OSError:
            heard = b""
        if heard:
            wake(self._answered)
            wake(self._pong)
        else:
            self._loop.remove_reader(self._socket.fileno())

    def _died(self) -> None:
        if self._dead.done():
            return
        self._loop.remove_reader(self._exit)
        self._loop.remove_reader(self._socket.fileno())
        os.close(self._exit)
        wake(self._answered)
        status = self._keeper.wait()
        wake(self._dead)
        if not self._closing:
            self._on_death(KeeperLost(f"The keeper process ended with status {status}."))


class _Connect:
    """Asks a `Keeper` for its `KeeperLink`."""


class CheckKeeper(msgspec.Struct, frozen=True):
    """Tells a `Keeper` to ping its process, and to fail if no answer comes in time."""

    patience: float


class Keeper(Actor):
    """Owns the keeper process, which it starts on first use. It fails if that process ends."""

    def __init__(self, preload: Sequence[str] = (), permit: Permit | None = None) -> None:
        self._preload = preload
        self._permit = permit
        self._link: KeeperLink | None = None
        self._check: asyncio.Task[None] | None = None

    async def on_receive(self, message: _Connect | CheckKeeper) -> KeeperLink | OSError | None:
        if isinstance(message, CheckKeeper):
            if self._link is not None and (self._check is None or self._check.done()):
                self._check = self.spawn(self._ping(self._link, message.patience))
        elif self._link is None:
            try:
                self._link = KeeperLink(self.fail, self._preload, self._permit)
            except OSError as error:
                return error  # such as too many open files: it fails a call, and not the tree
        return self._link

    async def on_stop(self) -> None:
        if self._link is not None:
            await self._link.close()

    async def on_failure(self, error: BaseException) -> None:
        await self.on_stop()

    async def _ping(self, link: KeeperLink, patience: float) -> None:
        if not await link.answers_within(patience) and link.usable:
            link.kill()  # its wardens see that, and take their trees down
            raise KeeperLost(f"The keeper process did not answer for {patience:g} s.")


async def connect(keeper: Address) -> KeeperLink:
    """The link of a `Keeper` actor. During a restart, this waits for the new one."""
    link: KeeperLink | OSError = await keeper.ask(_Connect())
    if isinstance(link, OSError):
        raise link
    return link


async def guard(keeper: Address, pid: int) -> None:
    """As `KeeperLink.guard`, across restarts of the keeper."""
    while True:
        try:
            await (await connect(keeper)).guard(pid)
        except ActorDeadError:
            return
        except OSError:
            await asyncio.sleep(0.05)
