"""One seeded run: tasks are submitted and cancelled while their hosts die, freeze and leave."""

import asyncio
import dataclasses
import logging
import random
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from math import inf
from pathlib import Path
from unittest.mock import patch

from heeler import Agent, JournalError, Limits, Overloaded, Runtime, Suspended
from heeler.actors.lease import is_gone
from heeler.actors.store import read_log
from heeler.doctor import examine
from heeler.testing import ScriptedModel
from tests.simulation.hostile_model import Boss, HostileModel
from tests.simulation.machines import Clock, Disk, SimulatedStore, VirtualLoop
from tests.simulation.world import World, tools_of

EPOCH = 1_800_000_000.0
WIDER_FROM = 100_000
"""These seeds also have approvals or child agents, and calls that are cancelled singly."""
_GIVE_UP_AFTER = 900
_MISHAPS = ["death"] * 4 + ["freeze"] * 4 + ["exit", "planner", "part", "bad disk", "slow disk"]


class Host:
    def __init__(self, run):
        self.disk, self._run = run.disk, run
        self.loop = VirtualLoop(run.clock, run.errors.append)
        self.loop.host = self
        self.runtime = Runtime([run.agent], store=run.path, drain=run.dice.choice([0, 1, 10]))
        self.serving = self.dead = self.froze = False
        self.leave = asyncio.Event()
        self.main = self.loop.create_task(self._serve())

    async def _serve(self):
        async with self.runtime:
            self.serving = True
            await self.leave.wait()
            self.serving = False

    def tempt_fate(self):
        """Called at the moments where a mishap would hurt most."""
        if self.serving and not self.dead:
            self._run.maybe_strike(self)


class Run:
    def __init__(self, seed, path):
        random.seed(seed)  # for Heeler's own jitter
        self.dice = dice = random.Random(seed)
        self.path, self.errors, self.clock = path, [], Clock()
        self.loop = VirtualLoop(self.clock, self.errors.append)
        self.loop.host = self
        self.disk = Disk(dice, self.clock, f"run-{id(self)}")
        down = {name for name in ("stock", "pay", "mail") if dice.random() < 0.12}
        self.world = World(dice, self.loop, dice.choice([0.05, 0.25, 0.5]), down)
        self.model = HostileModel(dice, dice.choice([0, 0, 0.1, 0.5]))
        self.limits = Limits(deadline=dice.choice([3, 10, 40, 120]), model=3, max_steps=6)
        self.extra = dice.choice(["approvals", "children"]) if seed >= WIDER_FROM else None
        if self.extra == "approvals":
            self.limits = dataclasses.replace(self.limits, approval=10)
        tools = tools_of(self.world, approvals=self.extra == "approvals")
        self.agent = Agent(
            "clerk", model=ScriptedModel(self.model), tools=tools, limits=self.limits
        )
        if self.extra == "children":
            boss = ScriptedModel(Boss(dice))
            self.agent = self.agent.replace(name="boss", model=boss, tools=[self.agent.as_tool()])
        self.hosts, self.mishaps = [], []
        self.acknowledged = {}
        """Task ids, by prompt."""
        self._mishaps_left, self._fate = dice.choice([0, 1, 2, 4]), dice.choice([0.02, 0.1])
        self._seen_dead = set()

    def play(self):
        with self._patched():
            try:
                self.clock.run(self.loop.create_task(self._direct()))
            finally:
                self._clear_up()
        return self

    def tempt_fate(self):
        pass

    def maybe_strike(self, host):
        dice, now = self.dice, self.clock.now
        if not self._mishaps_left or dice.random() > self._fate:
            return
        self._mishaps_left -= 1
        self.mishaps.append(mishap := dice.choice(_MISHAPS))
        if mishap == "death":
            host.dead, host.loop.asleep_until = True, inf
            if dice.random() < 0.7:  # on this machine, so nobody waits for its lease
                self._seen_dead.add(host.runtime._roster.journal.owner)
        elif mishap == "freeze":
            host.froze, host.loop.asleep_until = True, now + dice.choice([1, 17, 20, 40])
        elif mishap == "exit":
            host.leave.set()
        elif mishap == "bad disk":
            self.disk.failing_until = now + dice.uniform(0, 4)
        elif mishap == "slow disk":
            self.disk.slow_until = now + dice.uniform(0, 10)
        else:
            host.loop.call_soon(self._kill_actor, host, mishap)
        if mishap in ("death", "exit", "freeze"):
            self.loop.call_later(dice.uniform(0, 3), self._add_host)

    def _kill_actor(self, host, mishap):
        if host.serving:
            tree = host.runtime.tree
            with suppress(LookupError):
                tree = tree.subtree("planners") if mishap == "planner" else tree
                if children := tree.children():
                    tree.kill_child(self.dice.choice(children).id)

    def _add_host(self):
        self.hosts.append(Host(self))

    async def _direct(self):
        dice = self.dice
        for _ in range(dice.choice([1, 1, 2])):
            self._add_host()
        async with asyncio.timeout(_GIVE_UP_AFTER):
            await asyncio.gather(*map(self._client, range(dice.randint(1, 3))))
            busy = "SELECT 1 FROM unsettled WHERE needs != 'person'"
            while self.disk.database.execute(busy).fetchall():
                await asyncio.sleep(1)
            self._mishaps_left = 0
            await asyncio.sleep(6)  # for requests on their way, and hosts that are to start
            for host in self.hosts:
                host.loop.call_soon(host.leave.set)
            while not all(host.dead or host.main.done() for host in self.hosts):
                await asyncio.sleep(1)
        self.errors += [
            it.main.exception() for it in self.hosts if not it.dead and it.main.exception()
        ]
        store = await SimulatedStore.open(self.path, create=False)
        self.logs = {it.id: await read_log(store, it.id) for it in await store.summaries(99)}
        self.report = await examine(store)
        await store.aclose()

    async def _client(self, number):
        """Submits under one key until some host acknowledges, and may cancel through any host."""
        dice = self.dice
        wishes = [f"{dice.choice(['pay', 'mail'])}-{number}.{n}" for n in range(dice.randint(1, 3))]
        prompt = f"{number} {' '.join(wishes)}"

        async def submit(runtime):
            task = await runtime.submit(self.agent, prompt, key=f"key {number}")
            assert self.acknowledged.setdefault(prompt, task.id) == task.id

        async def cancel(runtime):
            await (await runtime.task(self.acknowledged[prompt])).cancel(drain=dice.choice([0, 1]))

        while prompt not in self.acknowledged:
            await asyncio.sleep(dice.uniform(0.1, 1))
            self._on_some_host(submit)
        if self.extra:
            self.loop.create_task(self._meddle(self.acknowledged[prompt]))
        if dice.random() < 0.25:
            await asyncio.sleep(dice.uniform(0, 4))
            self._on_some_host(cancel)

    async def _meddle(self, task_id):
        async def act(runtime):
            task, choice = await runtime.task(task_id), self.dice.random()
            with suppress(ValueError, LookupError):  # there is no such call, or it is too late
                if choice < 0.1:
                    await task.cancel_call(f"{task_id}-{self.dice.randint(1, 4)}")
                elif choice < 0.13:
                    await task.cancel(undo=False)
                elif self.extra == "approvals":
                    await (task.deny() if choice < 0.25 else task.approve())

        ended = "SELECT 1 FROM tasks WHERE id = ? AND ended_at"
        while not self.disk.database.execute(ended, (task_id,)).fetchall():
            self._on_some_host(act)
            await asyncio.sleep(self.dice.uniform(0, 4))

    def _on_some_host(self, work):
        async def attempt(host):
            try:
                await work(host.runtime)
            except JournalError, Overloaded, Suspended:
                pass
            except RuntimeError:
                if host.serving:
                    raise

        if serving := [host for host in self.hosts if host.serving and not host.dead]:
            host = self.dice.choice(serving)
            host.loop.create_task(attempt(host))

    def _clear_up(self):
        """The dead wake only now, so that their coroutines can end, into a world that is gone."""
        world, errors = self.world, list(self.errors)
        kept = [list(record) for record in (world.effects, world.runs, world.lock_tokens)]
        world.effects, world.runs, world.lock_tokens = [], [], []
        requests, self.model.requests, self._mishaps_left = self.model.requests, [], 0

        async def wind_down():
            for host in self.hosts:
                host.loop.asleep_until = -inf
                host.loop.call_soon(host.leave.set)
            for _ in range(_GIVE_UP_AFTER):
                await asyncio.sleep(1)
                if not any(asyncio.all_tasks(host.loop) for host in self.hosts):
                    break

        self.clock.run(self.loop.create_task(wind_down()))
        for loop in self.clock.loops:
            loop.close()
        for connection in self.disk.connections:  # a run that fails leaves some open
            connection.close()
        world.effects, world.runs, world.lock_tokens = kept
        self.errors, self.model.requests = errors, requests

    @contextmanager
    def _patched(self):
        def gone(owner, now):
            return owner.id in self._seen_dead or is_gone(owner, now)

        def note(record):
            if record.exc_info and "was killed" not in str(record.exc_info[1]):
                self.errors.append(logging.Formatter().format(record))
            return False

        with ExitStack() as stack:
            for name, value in {
                "heeler.stores.SQLiteStore": SimulatedStore,
                "heeler.actors.lease.is_gone": gone,
                "heeler.actors.steward.LOOK_EVERY": 1.5,  # idle looks would be most of the work
                "heeler.supervisors.timing._VIRTUAL_EPOCH": EPOCH,
            }.items():
                stack.enter_context(patch(name, value))
            logging.getLogger("heeler").addFilter(note)
            stack.callback(logging.getLogger("heeler").removeFilter, note)
            yield


def play(seed):
    with tempfile.TemporaryDirectory() as folder:
        return Run(seed, Path(folder, "journal.db")).play()
