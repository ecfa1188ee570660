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
import traceback

from heeler.supervisors.processes import system
from heeler.supervisors.processes.frames import pack
from heeler.supervisors.processes.orders import FORK, PING, QUIT, REQUEST, Ended
from heeler.supervisors.processes.warden import Warden


class _Keeper:
    def __init__(self, requests: int, host: int) -> None:
        system.adopt_orphans()
        self._host = host
        self._requests = socket.socket(fileno=requests)
        self._signals = system.child_signal_pipe()
        self._wardens: dict[int, int] = {}
        """The control socket of each, to report on it if the warden cannot."""

    def run(self) -> None:
        try:
            self._serve()
        finally:
            system.send(self._wardens, signal.SIGTERM, signal.SIGCONT)
            while self._wardens:
                self._bury(*os.wait())

    def _serve(self) -> None:
        selector = selectors.DefaultSelector()
        host_exit = system.watch_exit(self._host)
        for fd in (host_exit, self._signals, self._requests.fileno()):
            selector.register(fd, selectors.EVENT_READ)
        while os.getppid() == self._host:
            for key, _ in selector.select():
                if key.fd == host_exit:
                    return
                if key.fd == self._signals:
                    if signal.SIGTERM in os.read(key.fd, 4096):
                        return
                    self._reap()
                elif not self._handle_request():
                    return

    def _handle_request(self) -> bool:
        try:
            request, fds, _, _ = socket.recv_fds(self._requests, REQUEST.size, 3)
            kind, _ = REQUEST.unpack(request) if request else (QUIT, 0)
            if kind == PING:
                self._requests.send(PING)
        except ConnectionError:
            return False
        if kind == FORK and fds:
            self._fork_warden(fds[0], fds[1:])
        return bool(kind != QUIT)

    def _fork_warden(self, control: int, streams: list[int]) -> None:
        keeper = os.getpid()
        try:
            pid = os.fork()
        except OSError as error:
            _report(control, Ended("not_started", detail=f"cannot fork: {error.strerror}"))
            os.close(control)
        else:
            if not pid:
                try:
                    Warden(control, streams, keeper).run()
                    os._exit(0)
                except BaseException:
                    traceback.print_exc()
                finally:
                    os._exit(1)
            self._wardens[pid] = control
        for fd in streams:
            os.close(fd)

    def _reap(self) -> None:
        while self._wardens:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if not pid:
                return
            self._bury(pid, status)

    def _bury(self, pid: int, status: int) -> None:
        control = self._wardens.pop(pid, None)
        if control is None:
            return
        if status:
            _report(control, Ended("warden", killed=self._kill_orphans()))
        os.close(control)

    def _kill_orphans(self) -> int:
        """Kill the tree of a warden that was itself killed: it has passed to us."""
        killed = 0
        while orphans := set(system.children(os.getpid())) - self._wardens.keys():
            system.send(orphans, signal.SIGKILL)
            for pid in orphans:
                os.waitpid(pid, 0)
            killed += len(orphans)
        return killed


def _report(control: int, ended: Ended) -> None:
    try:
        os.write(control, pack(ended))
    except OSError:
        pass  # the host no longer listens


def main(requests: str, host: str, *preload: str) -> None:
    # Workers inherit what is imported here, which makes their start a matter of milliseconds.
    for module in preload:
        importlib.import_module(module)
    gc.freeze()  # collections in a fork would otherwise copy every page
    _Keeper(int(requests), int(host)).run()
    os._exit(0)
