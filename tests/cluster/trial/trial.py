"""Puts three workers through four faults while they order from a shop, then compares the books."""

import asyncio
import random
import time
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

import psycopg

from heeler import Runtime
from heeler.actors.errors import JournalError
from tests.cluster.trial import buyer
from tests.cluster.trial.workers import daemon
from tests.crashes import trial as crashes
from tests.support.journals import findings
from tests.support.proxy import proxy_to
from tests.support.waiting import until
from tests.support.web import serving

MUST_BE_ZERO = (
    *crashes.MUST_BE_ZERO,
    "without exactly one final state",
    "jobs left",
    "faults that hit nothing",
    "failed submits and waits",
    "unclean exits",
)
_TO_HIT = Counter(keyed=2, write=2)
"""The calls that each fault is sure to find in flight. Others are there by chance."""
_PATIENCE = 90


class Shop(crashes.Shop):
    """It has a door for each worker, and can keep some waiting for the answer to an effect."""

    def __init__(self, dice):
        super().__init__(dice)
        self._doors, self._held, self._let_go = (), set(), asyncio.Event()
        self._wanted = Counter()

    async def serve(self, door, request):
        response = await self(request)
        effect = "keyed" if "Idempotency-Key" in request.headers else "write"
        happened = request.method == "POST" and response.status == 200
        if happened and door in self._doors and self._wanted[effect]:
            self._wanted[effect] -= 1
            self._held.add((await request.json())["task"])
            await self._let_go.wait()
        return response

    @asynccontextmanager
    async def holding(self, *doors):
        """Yields the ids of tasks whose effect has happened, and that have not heard so."""
        self._doors, self._held, self._let_go = doors, set(), asyncio.Event()
        self._wanted = _TO_HIT.copy()
        try:
            await until(lambda: not self._wanted.total())
            yield self._held
        finally:
            self._doors = ()
            self._let_go.set()


class Faults:
    """Each returns once it is over, with the tasks that it hit and the seconds that each lost."""

    def __init__(self, shop, front, workers, proxy, server):
        self._shop, self._front, self._workers = shop, front, workers
        self._proxy, self._server = proxy, server
        self.bereaved = []

    async def freeze(self):
        async with AsyncExitStack() as frozen:
            async with self._shop.holding("freeze") as held:
                frozen.enter_context(self._workers["freeze"].frozen())
            seconds = await self._takeovers(held)
        await self._workers["freeze"].client.ready()
        return seconds

    async def cut(self):
        async with self._shop.holding("cut") as held:
            self._proxy.cut()
        seconds = await self._takeovers(held)
        self._proxy.mend()
        await self._workers["cut"].client.ready()
        return seconds

    async def kill(self):
        async with self._shop.holding("kill") as held:
            self.bereaved = self._workers["kill"].family()
            self._workers["kill"].process.kill()
        return await self._takeovers(held)

    async def restart(self):
        recoveries = self._server.recoveries()
        async with self._shop.holding("freeze", "cut") as held:
            began = time.monotonic()
            await asyncio.to_thread(self._server.crash)
        await asyncio.to_thread(self._server.start)
        assert self._server.recoveries() == recoveries + 1
        return [time.monotonic() - began for _ in held]

    async def _takeovers(self, held):
        began = time.time()  # the database, which sets the events' clock, is on this machine

        async def takeover(task_id):
            async for event in (await self._front.task(task_id)).events():
                if event.kind == "task_resumed" and event.at > began:
                    return event.at - began

        async with asyncio.timeout(_PATIENCE):
            return [it for it in await asyncio.gather(*map(takeover, held)) if it is not None]


async def trial(folder, server, tasks, *, slots=20, lease=None):
    """Returns what it counted, and the seconds that each fault cost each task that it hit."""
    shop, counts, prompts, seconds = Shop(random.Random(0)), Counter(), {}, {}
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        front = await enter(Runtime([buyer.agent], store=server.url, slots=0))
        proxy, workers = await enter(proxy_to(server.url)), {}
        for name in ("freeze", "cut", "kill"):
            door = await enter(serving(partial(shop.serve, name), cancels=False))
            store = proxy.url if name == "cut" else server.url
            options = {"slots": slots, "SHOP": door, "LEASE": lease or 0}
            workers[name] = await enter(daemon(folder / name, "buyer", store, **options))

        async def keep_ordering(numbers):
            for number in numbers:
                try:
                    task = await front.submit("buyer", prompt := buyer.prompt_for(number))
                    prompts[task.id] = prompt
                    await asyncio.wait_for(task.settled(), _PATIENCE)
                except JournalError, TimeoutError:
                    counts["failed submits and waits"] += 1

        faults = Faults(shop, front, workers, proxy, server)
        for turn, fault in enumerate((faults.freeze, faults.cut, faults.kill, faults.restart)):
            numbers = iter(range(turn * tasks // 4, (turn + 1) * tasks // 4))
            async with asyncio.TaskGroup() as buyers:
                for _ in range(4 * slots):
                    buyers.create_task(keep_ordering(numbers))
                await until(lambda: len(prompts) > (turn + 0.2) * tasks // 4)  # noqa: B023
                seconds[fault.__name__] = await fault()

        family = faults.bereaved
        for worker in (workers["freeze"], workers["cut"]):
            family += worker.family()
            counts["unclean exits"] += await worker.terminate() != 0
        counts["survivors"] = await crashes.survivors(family, folder / "pids")
        counts.update(await _audit(front, shop, prompts))
    counts["faults that hit nothing"] = sum(not hit for hit in seconds.values())
    counts["doctor's findings"] = len(await findings(server.url))
    with psycopg.connect(server.url) as database:
        [(counts["jobs left"],)] = database.execute(
            "SELECT count(*) FROM heeler.procrastinate_jobs"
        )
    return counts, seconds


async def _audit(front, shop, prompts):
    counts, results = Counter({"without exactly one final state": 0}), {}
    for summary in await front.tasks(limit=10**6):
        task, kinds = await front.task(summary.id), []
        if summary.ended_at is not None:
            results[task.id] = result = await task.result()
            kinds = [event.kind async for event in task.events()]
            meant = "failed" if summary.prompt.endswith("fail") else "completed"
            if result.status != meant:
                counts[f"{result.status} ({result.stop.reason}), and not {meant}"] += 1
        counts["without exactly one final state"] += kinds.count("task_ended") != 1
        counts["handed on"] += kinds.count("task_resumed") > 1
    counts.update(crashes.accounts(shop, prompts.keys(), results))
    return counts
