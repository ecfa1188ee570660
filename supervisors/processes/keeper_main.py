"""The keeper process: forks a warden for each request, and takes them all down with the host.

It is a fresh, single-threaded interpreter, so forking from it is safe and quick whatever the host
is doing.
"""

import gc
import importlib
import os
import selectors
import signal
import socket
import time
import traceback
from collections.abc import Callable, Iterable
from math import inf

from heeler.supervisors.processes import system
from heeler.supervisors.processes.frames import pack
from heeler.supervisors.processes.orders import FORK, GUARD, PING, QUIT, REQUEST, UNGUARD, Ended
from heeler.supervisors.processes.permit import permitted_until
from heeler.supervisors.processes.sessions import Session
from heeler.supervisors.processes.warden import Warden
from heeler.supervisors.timing import GRACE


class _Keeper:
    def __init__(self, requests: int, host: int, permit: int) -> None:
        system.adopt_orphans()
        self._host = host
        self._permit = permitted_until(permit)
        self._requests = socket.socket(fileno=requests)
        self._signals = system.child_signal_pipe()
        self._wardens: dict[int, int] = {}
        """The control socket of each, to report on it if the warden cannot."""
        self._guarded: dict[int, Session] = {}
        """The host's own subprocesses, to kill if it dies."""
        self._sentries: dict[int, int] = {}
        """In a cluster, by the subprocess that each watches. They act even if we are frozen."""

    def run(self) -> None:
        try:
            self._serve()
        finally:
            system.send(self._wardens, signal.SIGTERM, signal.SIGCONT)
            _kill_sessions(self._guarded.values())
            system.send(self._sentries.values(), signal.SIGKILL)
            while self._wardens or self._sentries:
                self._bury(*os.waitpid(-1, os.WUNTRACED))

    def _serve(self) -> None:
        selector = selectors.DefaultSelector()
        selector.register(self._signals, selectors.EVENT_READ)
        selector.register(self._requests, selectors.EVENT_READ)
        try:
            host_exit = selector.register(system.watch_exit(self._host), selectors.EVENT_READ).fd
        except ProcessLookupError:
            host_exit = -1
        while True:
            # What the host asked just before it died is still read: it may be a GUARD.
            host_lives = os.getppid() == self._host
            ready = selector.select(None if host_lives else 0)
            if (ready or not host_lives) and all(key.fd == host_exit for key, _ in ready):
                return
            for key, _ in ready:
                if key.fd == self._signals:
                    if signal.SIGTERM in os.read(key.fd, 4096):
                        return
                    self._reap()
                elif key.fd != host_exit and not self._handle_request():
                    return

    def _handle_request(self) -> bool:
        try:
            request, fds, _, _ = socket.recv_fds(self._requests, REQUEST.size, 4)
        except ConnectionResetError:
            return True  # the host died with a reply unread; its requests are still to come
        kind, pid = REQUEST.unpack(request) if request else (QUIT, 0)
        if kind == FORK and fds:
            self._fork_warden(fds[0], fds[1:])
        elif kind == GUARD:
            self._guarded[pid] = Session(pid)
            if self._permit() < inf:
                self._post_sentry(self._guarded[pid])
        elif kind == UNGUARD:
            self._guarded.pop(pid, None)
            self._relieve_sentry(pid)
        elif kind == PING:
            _write(self._requests.fileno(), PING)
        return bool(kind != QUIT)

    def _fork_warden(self, control: int, streams: list[int]) -> None:
        keeper = os.getpid()
        try:
            pid = _fork(lambda: Warden(control, streams, keeper, self._permit).run())
        except OSError as error:
            _write(control, pack(Ended("not_started", detail=f"cannot fork: {error.strerror}")))
            os.close(control)
        else:
            self._wardens[pid] = control
        for fd in streams:
            os.close(fd)

    def _post_sentry(self, session: Session) -> None:
        self._relieve_sentry(session.leader)
        keeper = os.getpid()
        try:
            sentry = _fork(lambda: _stand_sentry(session, keeper, self._permit))
            self._sentries[session.leader] = sentry
        except OSError:
            _kill_sessions([session])  # or it could outlast the permit

    def _relieve_sentry(self, leader: int) -> None:
        if sentry := self._sentries.pop(leader, None):
            system.send([sentry], signal.SIGKILL)
            os.waitpid(sentry, 0)

    def _reap(self) -> None:
        while self._wardens or self._sentries:
            pid, status = os.waitpid(-1, os.WNOHANG | os.WUNTRACED)
            if not pid:
                return
            self._bury(pid, status)

    def _bury(self, pid: int, status: int) -> None:
        if os.WIFSTOPPED(status):
            system.send([pid], signal.SIGCONT)  # a stopped warden could kill nothing
            return
        control = self._wardens.pop(pid, None)
        if control is None:
            self._sentries = {leader: it for leader, it in self._sentries.items() if it != pid}
            return
        if status:
            self._kill_orphans()
            _write(control, pack(Ended("warden")))
        os.close(control)

    def _kill_orphans(self) -> None:
        """Kill the tree of a warden that was itself killed: it has passed to us."""
        ours = {*self._wardens, *self._sentries.values()}
        while orphans := set(system.children(os.getpid())) - ours:
            system.send(orphans, signal.SIGKILL)
            for pid in orphans:
                os.waitpid(pid, 0)


def _fork(work: Callable[[], None]) -> int:
    if pid := os.fork():
        return pid
    try:
        work()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _stand_sentry(session: Session, keeper: int, permit: Callable[[], float]) -> None:
    """Kill the session when the permit runs out. If the keeper dies, the next one takes over."""
    system.keep_only([])
    selector = selectors.DefaultSelector()
    selector.register(system.watch_exit(keeper), selectors.EVENT_READ)
    while (left := permit() - time.monotonic()) > 0:
        if selector.select(min(left, 3600)):
            return
    _kill_sessions([session])


def _kill_sessions(sessions: Iterable[Session]) -> None:
    began = time.monotonic()
    alive = [each for each in sessions if each.send(signal.SIGTERM, signal.SIGCONT)]
    # Bounded, since a leader that nobody reaps never leaves its session.
    while alive and time.monotonic() < began + 4 * GRACE:
        time.sleep(0.005)
        signals = () if time.monotonic() < began + GRACE else (signal.SIGKILL,)
        alive = [session for session in alive if session.send(*signals)]


def _write(fd: int, data: bytes | bytearray) -> None:
    try:
        os.write(fd, data)
    except OSError:
        pass  # the host no longer listens


def main(requests: str, host: str, permit: str, *preload: str) -> None:
    # Workers inherit what is imported here, which makes their start a matter of milliseconds.
    for module in preload:
        importlib.import_module(module)
    gc.freeze()  # collections in a fork would otherwise copy every page
    _Keeper(int(requests), int(host), int(permit)).run()
    os._exit(0)
