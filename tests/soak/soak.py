"""Plays rounds of mixed faults against a real `heeler serve`, and then audits what it left."""

import asyncio
import os
import random
import re
import sys
from collections import Counter
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass, field

import psutil

from heeler.actors.events import TaskEnded
from heeler.actors.store import read_log
from heeler.actors.task_state import TaskState
from heeler.stores import open_store
from heeler.supervisors.processes.system import die_with_parent
from tests.soak import book, gauges, outside
from tests.soak.scripts import call
from tests.soak.visits import Visitor
from tests.support.daemon import TOKEN, Client
from tests.support.hosts import ENV
from tests.support.journals import sql
from tests.support.waiting import PATIENCE, running, until
from tests.support.web import serving

VISITS_A_SECOND = 15
MUST_BE_ZERO = (
    *("accepted and lost", "without exactly one final state", "effects twice"),
    *("effects unaccounted for", "survivors", "daemon's exit status", "doctor's exit status"),
)

_HEELER = sys.executable, "-m", "heeler"
_ENV = {name: it for name, it in ENV.items() if not name.startswith("HEELER_")}
_CONFIG = """
store = "journal.db"
agents.scripted.python = "tests.soak.app:scripted"
agents.over_http.python = "tests.soak.app:over_http"
"""


@dataclass
class Soak:
    folder: os.PathLike
    seed: int = 0
    samples: list = field(default_factory=list)
    """One for each round."""
    counts: Counter = field(default_factory=Counter)
    codes: Counter = field(default_factory=Counter)
    """Of the tries and model calls that failed, and the calls that were refused."""

    @asynccontextmanager
    async def under_way(self):
        """The counts are whole once the block has been left."""
        self._dice, self._accepted = random.Random(self.seed), set()
        (self.folder / book.FOLDER).mkdir()
        (self.folder / "heeler.toml").write_text(_CONFIG)
        async with serving(outside.answer) as url, self._serving(url):
            yield self
        await self._audit()

    async def play(self, mix, visits_a_second=VISITS_A_SECOND):
        """One round, and a sample once the daemon has come to rest."""
        deck = [visit for visit, times in mix.items() for _ in range(times)]
        self._dice.shuffle(deck)
        async with Client(self._url) as client:
            async with asyncio.TaskGroup() as visits:
                for visit in deck:
                    visits.create_task(visit(self._visitor(client)))
                    await asyncio.sleep(1 / visits_a_second)
            await self._until_no_task_is_left(client)
        await asyncio.sleep(1)  # abandoned threads end, and a spare worker starts
        self.samples.append(await until(lambda: gauges.sample(self.daemon)))

    async def census(self):
        async with Client(self._url) as client:
            task = await self._visitor(client).run(call("census"))
        return Counter(task["calls"][0]["value"])

    def _visitor(self, client):
        return Visitor(client, self.daemon, random.Random(self._dice.random()), self._accepted)

    async def _until_no_task_is_left(self, client):
        async with asyncio.timeout(3 * PATIENCE):
            while (await client.get("/v1/tree")).json()["tasks"]:
                await asyncio.sleep(0.1)

    @asynccontextmanager
    async def _serving(self, outside_url):
        log = self.folder / "daemon.log"
        env = _ENV | {"HEELER_TOKEN": TOKEN, "SOAK_OUTSIDE": outside_url}
        with log.open("w") as file:
            process = await asyncio.create_subprocess_exec(
                *(*_HEELER, "serve", "heeler.toml", "--port", "0"),
                cwd=self.folder,
                env=env,
                stderr=file,
                preexec_fn=die_with_parent,
            )
        try:
            while not (listening := re.search(r"Listening on (\S+)\n", log.read_text())):
                assert process.returncode is None, log.read_text()
                await asyncio.sleep(0.05)
            self._url, self.daemon = listening[1], psutil.Process(process.pid)
            yield
            family = [it.pid for it in self.daemon.children(recursive=True)]
            process.terminate()
            self.counts["daemon's exit status"] = await process.wait()
            self.counts["survivors"] = len(running(family))
        finally:
            if process.returncode is None:
                process.kill()
                await process.wait()

    async def _audit(self):
        journal, results = self.folder / "journal.db", []
        stored = {task_id for (task_id,) in sql(journal, "SELECT id FROM tasks")}
        async with aclosing(await open_store(journal, create=False)) as store:
            for task_id in stored:
                events = await read_log(store, task_id)
                endings = sum(isinstance(it, TaskEnded) for it in events)
                self.counts["without exactly one final state"] += endings != 1
                self.codes.update(it.code for it in events if hasattr(it, "code"))
                results += filter(None, [TaskState.of(events).result(task_id)])
        self.counts["accepted and lost"] = len(self._accepted - stored)
        self.counts.update(f"tasks {result.status}" for result in results)
        refused = (call for it in results for call in it.calls if call.status == "refused")
        self.codes.update(call.error.code for call in refused)
        self.counts.update(book.audit(self.folder, results))
        with (self.folder / "doctor.log").open("w") as file:
            doctor = await asyncio.create_subprocess_exec(
                *_HEELER, "doctor", cwd=self.folder, env=_ENV, stdout=file
            )
        self.counts["doctor's exit status"] = await doctor.wait()
