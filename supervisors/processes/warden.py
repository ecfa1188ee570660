"""The process that owns one tree of processes, and outlives it.

Orphans become the warden's children, so neither `setsid` nor a double fork gets out. It runs no
user code, so it can always act.
"""

import os
import selectors
import signal
import time
from collections.abc import Callable
from math import inf

from heeler.supervisors.processes import launching, system
from heeler.supervisors.processes.countdown import Countdown
from heeler.supervisors.processes.frames import Channel
from heeler.supervisors.processes.orders import TO_WARDEN, Cause, Ended, Launch, Started
from heeler.supervisors.timing import GRACE

_METER_EVERY = 0.05
_RESCAN_EVERY = 0.01
_FOR_EVER = 1e10
_DEFAULT_MEMORY = system.default_memory_limit()


class Warden:
    def __init__(
        self, control: int, streams: list[int], keeper: int, permit: Callable[[], float]
    ) -> None:
        system.keep_only([control, *streams])
        system.adopt_orphans()
        self._streams = streams
        self._permit = permit
        self._control = Channel(control, TO_WARDEN)
        self._signals = system.child_signal_pipe()
        self._keeper_exit = system.watch_exit(keeper)
        self._countdown = Countdown()
        self._selector = selectors.DefaultSelector()
        for fd in (control, self._signals, self._keeper_exit, self._countdown.bell):
            self._selector.register(fd, selectors.EVENT_READ)
        self._first = 0
        self._status: int | None = None
        self._cause: Cause | None = None if os.getppid() == keeper else "keeper"
        self._detail = ""
        self._grace = 0.0
        self._metered_round = -1.0
        self._cpu_before = 0.0

    def run(self) -> None:
        while not self._control.inbox and not self._cause:
            self._wait(inf)
        if not self._cause and (launch := self._start()):
            self._watch(launch)
        self._kill_tree()
        self._report(Ended(self._cause or "exit", self._status, self._detail))

    def _start(self) -> Launch | None:
        launch: Launch = self._control.inbox.popleft()
        self._grace = launch.grace
        self._take_orders()
        # A server has no work yet that could have passed to another host, so it can wait.
        # Refused, it would be restarted again and again, and then be slow to come back.
        while launch.piped and not self._cause and time.monotonic() >= self._permit():
            self._wait(time.monotonic() + _METER_EVERY)
            self._take_orders()
        if self._cause or self._permit_ran_out():
            return None
        try:
            if launch.entry:
                output, channel = self._streams
                self._first = launching.start_worker(launch, output, channel, self._countdown)
            else:
                self._first = launching.start_program(launch, self._streams)
                timeout = _FOR_EVER if launch.timeout is None else launch.timeout
                self._countdown.start(time.monotonic() + timeout)
        except (OSError, ValueError) as error:
            self._cause, self._detail = "not_started", _explain(error)
            return None
        for fd in self._streams:
            os.close(fd)
        self._report(Started(self._first))
        return launch

    def _watch(self, launch: Launch) -> None:
        """Return when the first process has ended, or the tree has to die."""
        countdown = self._countdown
        meter_at, idle_round = time.monotonic() + _METER_EVERY, countdown.round
        while not (self._cause or self._permit_ran_out()):
            now = time.monotonic()
            if now >= countdown.due:
                self._cause = "deadline"
                return
            if now >= meter_at:
                meter_at = now + _METER_EVERY
                active = countdown.due < inf or countdown.round != idle_round
                idle_round = countdown.round
                if active:
                    self._meter(launch)
                else:
                    meter_at = inf
            if not self._cause and self._wait(min(countdown.plan_look(meter_at), self._permit())):
                meter_at = min(meter_at, time.monotonic() + _METER_EVERY)
            self._reap()
            self._take_orders()
            if self._status is not None and not self._cause:
                self._cause = "exit"

    def _permit_ran_out(self) -> bool:
        if time.monotonic() >= self._permit():
            self._cause, self._grace = "permit", min(self._grace, GRACE)
        return self._cause == "permit"

    def _meter(self, launch: Launch) -> None:
        tree, memory = self._tree(), launch.memory or _DEFAULT_MEMORY
        resident, cpu = system.usage(tree)
        cpu += sum(os.times()[2:4])  # that of orphans which we have reaped
        countdown = self._countdown
        if launch.entry and (countdown.preparing or countdown.round != self._metered_round):
            self._metered_round, self._cpu_before = countdown.round, cpu
        if resident > memory and system.memory_without_repeats(tree) > memory:
            self._cause, self._detail = "memory", f"{memory / 2**20:,.0f} MiB"
        elif launch.cpu is not None and cpu - self._cpu_before > launch.cpu:
            self._cause, self._detail = "cpu", f"{launch.cpu:g} s"

    def _kill_tree(self) -> None:
        """Ask, then force, until nothing is left."""
        if not self._first:
            return
        began = time.monotonic()
        if self._cause == "memory":
            self._grace = 0.0  # it may be growing fast
        # Parents first: a shell that outlived its child would go on.
        tree = self._tree() if self._reap() else []
        # Without a subreaper, the group is the only handle on orphans.
        group = [] if system.ADOPTS_ORPHANS else [-self._first]
        system.send([*tree, *group], signal.SIGTERM, signal.SIGCONT)
        while self._reap():
            # Processes born during the grace may be part of a clean-up, so they are left alone.
            if time.monotonic() < began + self._grace:
                self._wait(began + self._grace)
                self._take_orders()
                continue
            # Kill before looking deeper: a process that keeps forking would outrun a full walk.
            system.send(system.children(os.getpid()), signal.SIGKILL)
            system.send(self._tree(), signal.SIGKILL)
            self._wait(time.monotonic() + _RESCAN_EVERY)
        system.send(group, signal.SIGKILL)

    def _tree(self) -> list[int]:
        return system.with_descendants(system.children(os.getpid()))

    def _reap(self) -> bool:
        """Collect the dead. Returns whether any child is left."""
        try:
            while True:
                pid, status = os.waitpid(-1, os.WNOHANG)
                if not pid:
                    return True
                if pid == self._first:
                    self._status = os.waitstatus_to_exitcode(status)
        except ChildProcessError:
            return False

    def _take_orders(self) -> None:
        while self._control.inbox:
            self._grace = min(self._grace, self._control.inbox.popleft().grace)
            self._cause = self._cause or "order"

    def _wait(self, until: float) -> bool:
        """Sleep until something happens. Returns whether the worker rang."""
        rang = False
        timeout = None if until == inf else min(max(until - time.monotonic(), 0), 3600)
        for key, _ in self._selector.select(timeout):
            if key.fd == self._countdown.bell:
                rang = bool(os.read(key.fd, 4096))
            elif key.fd == self._signals:
                if signal.SIGTERM in os.read(key.fd, 4096):
                    self._cause = self._cause or "keeper"
            elif key.fd == self._keeper_exit:
                self._selector.unregister(key.fd)
                self._cause = self._cause or "keeper"
            else:
                try:
                    self._control.read()
                except EOFError:
                    self._selector.unregister(key.fd)
                    self._cause = self._cause or "order"
        return rang

    def _report(self, message: Started | Ended) -> None:
        try:
            self._control.send(message)
        except ConnectionError:
            pass  # the host is gone, and the tree has to die all the same


def _explain(error: OSError | ValueError) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.strerror}: {os.fsdecode(error.filename)!r}"
    return str(error)
