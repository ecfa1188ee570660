"""Hosts on virtual time. Each has its own event loop, so it can stop between any two turns."""

import asyncio
import sqlite3
from math import inf

from heeler.stores.sqlite import SQLiteStore


class Clock:
    def __init__(self):
        self.now = -10_000.0  # never near the real monotonic clock
        self.loops = []

    def run(self, work):
        """Always turn the loop that is due first, until `work` is done."""
        while not work.done():
            due, loop = min(((loop.due(), loop) for loop in self.loops), key=lambda pair: pair[0])
            assert due < inf, "nothing is left to happen"
            self.now = max(self.now, due)
            loop.stop()
            loop.run_forever()
        return work.result()


class VirtualLoop(asyncio.BaseEventLoop):
    def __init__(self, clock, on_error):
        super().__init__()
        self.clock, self.asleep_until = clock, -inf
        self._selector, self._clock_resolution = self, 1e-9
        self.set_exception_handler(lambda _, context: on_error(context))
        clock.loops.append(self)

    def time(self):
        return self.clock.now

    def due(self):
        waiting = self._scheduled[0].when() if self._scheduled else inf
        return max(self.clock.now if self._ready else waiting, self.asleep_until)

    def select(self, timeout):
        return ()

    def _process_events(self, events):
        pass

    def _write_to_self(self):
        pass


class SimulatedStore(SQLiteStore):
    """The real statements and triggers, on a database that all the hosts of a run share."""

    def _connection(self):
        return _Connection(asyncio.get_running_loop().host)


class _Connection:
    """As aiosqlite's: statements run in order, and a cancelled one runs all the same."""

    def __init__(self, host):
        self._host, self._free_at = host, -inf
        self._database = sqlite3.connect(host.disk.uri, uri=True, isolation_level=None)
        host.disk.connections.append(self._database)

    def __await__(self):
        return self.__aenter__().__await__()

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        self.stop()

    def stop(self):
        self._host.loop.call_at(self._free_at, self._database.close)

    async def create_function(self, *args):
        self._database.create_function(*args)

    async def executescript(self, script):
        self._database.executescript(script)

    def execute(self, statement, values=()):
        return self._queue(statement, values, lambda cursor: cursor)

    def execute_fetchall(self, statement, values=()):
        return self._queue(statement, values, sqlite3.Cursor.fetchall)

    def _queue(self, statement, values, fetch):
        host, loop = self._host, self._host.loop
        reply, writing = loop.create_future(), statement.startswith("INSERT INTO entries")
        runs_at = max(loop.time(), self._free_at) + host.disk.delay(writing)
        self._free_at = runs_at + host.disk.delay(writing)

        def run(answer_at):
            try:
                host.disk.check(writing)
                outcome = reply.set_result, fetch(self._database.execute(statement, values))
                host.disk.check(writing)  # so a write may be stored, and reported as failed
            except sqlite3.Error as error:
                outcome = reply.set_exception, error
            loop.call_at(answer_at, lambda: reply.done() or outcome[0](outcome[1]))
            if writing:
                host.tempt_fate()

        loop.call_at(runs_at, run, self._free_at)
        if writing:
            host.tempt_fate()
        return reply


class Disk:
    def __init__(self, dice, clock, name):
        self.uri = f"file:{name}?mode=memory&cache=shared"
        self.database = sqlite3.connect(self.uri, uri=True)
        self.connections = [self.database]
        self.failing_until = self.slow_until = -inf
        self._dice, self._clock = dice, clock

    def delay(self, writing):
        slow = writing and self._clock.now < self.slow_until
        return self._dice.uniform(0.0005, 2 if slow else 0.005)

    def check(self, writing):
        if writing and self._clock.now < self.failing_until and self._dice.random() < 0.7:
            raise sqlite3.OperationalError("disk I/O error")
