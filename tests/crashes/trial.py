"""Kills a host again and again while it orders from a shop, then compares their books."""

import asyncio
import random
import sys
from collections import Counter
from contextlib import suppress

import psutil
from aiohttp import web

from heeler import Runtime
from tests.support.hosts import ENV
from tests.support.journals import findings, sql
from tests.support.waiting import pids_in, running, until
from tests.support.web import serving

MUST_BE_ZERO = ("duplicate", "unaccounted", "lost", "survivors", "doctor's findings")


class Shop:
    """It counts a repeated order once, by its key. Every invoice that it is sent counts."""

    def __init__(self, dice):
        self._dice = dice
        self.book, self.refunded = [], set()
        self.repeats = 0

    async def __call__(self, request):
        place, _, key = request.path[1:].partition("/")
        if place == "find":
            found = next((kind for _, kind, reference in self.book if reference == key), None)
            return web.json_response(f"{found} ok", status=200 if found else 404)
        try:
            body = await request.json()
        except ConnectionError:
            return web.Response(status=400)
        await asyncio.sleep(self._dice.uniform(0, 0.03))
        entry = body["task"], place, request.headers.get("Idempotency-Key", body["reference"])
        if place == "refunds":
            self.refunded.add(key)
        elif "Idempotency-Key" in request.headers and entry in self.book:
            self.repeats += 1
        else:
            self.book.append(entry)
        await asyncio.sleep(self._dice.uniform(0, 0.03))
        return web.json_response(f"{place} ok")


async def trial(folder, kills, seed=0):
    dice, counts, acknowledged = random.Random(seed), Counter(), set()
    shop, journal = Shop(dice), folder / "journal.db"
    async with serving(shop, cancels=False) as url:
        for life in [*map(str, range(kills)), "last"]:
            argv = sys.executable, "-m", "tests.crashes.host", url, life
            host = await asyncio.create_subprocess_exec(*argv, cwd=folder, env=ENV, stdout=-1)
            try:
                await _choose_the_moment(host, dice, journal, life)
                family = psutil.Process(host.pid).children(recursive=True)
            finally:
                host.kill()
            acknowledged |= {*(await host.communicate())[0].decode().split()} - {"ready"}
            counts["survivors"] += await survivors([it.pid for it in family], folder / "pids")

    async with Runtime(store=journal) as runtime:
        ended = sql(journal, "SELECT id FROM tasks WHERE ended_at")
        results = {it: await (await runtime.task(it)).result() for (it,) in ended}
    counts.update(accounts(shop, acknowledged, results))
    counts["doctor's findings"] = len(await findings(journal))
    return counts


def accounts(shop, acknowledged, results):
    """`results` has every task that has ended, by its id."""
    counts = Counter()
    counts.update(result.status for result in results.values())
    counts.update(acknowledged=len(acknowledged), repeats=shop.repeats, refunds=len(shop.refunded))
    counts.update(place for _, place, _ in shop.book)
    counts["lost"] = len(acknowledged - results.keys())
    counts["duplicate"] = len(shop.book) - len({entry[:2] for entry in shop.book})
    counts["unaccounted"] = _unaccounted(shop, results.values())
    return counts


async def _choose_the_moment(host, dice, journal, life):
    if life == "last" or dice.random() < 0.8:  # the others may die while they start and recover
        assert await host.stdout.readline() == b"ready\n"
    await asyncio.sleep(dice.uniform(0, 0.7))
    if life == "last":
        unfinished = "SELECT count(*) FROM unsettled WHERE needs != 'person'"
        while (before := sql(journal, unfinished)) != [(0,)]:
            await until(lambda: sql(journal, unfinished) != before)


async def survivors(pids, noted):
    """Gives them less time than they would take to end by themselves."""
    with suppress(TimeoutError):
        async with asyncio.timeout(5):
            await until(lambda: not running(pids + pids_in(noted)))
    left = running(pids + pids_in(noted))
    noted.unlink(missing_ok=True)
    return len(left)


def _unaccounted(shop, results):
    """Keys on which the shop and the journal differ, and that are not listed for a person."""
    truth = {key: "undone" if key in shop.refunded else "done" for *_, key in shop.book}
    calls = [call for result in results for call in result.calls if call.tool != "pack"]
    record = {call.key: call.outcome for call in calls}
    unknown = {it.key for result in results for it in result.residue if it.kind == "unknown_effect"}
    keys = (truth.keys() | record.keys() | shop.refunded) - unknown
    return sum(truth.get(key, "none") != record.get(key) for key in keys)
