"""P11: hundreds of timeouts at random moments must not harm a shared client."""

import asyncio
import gc
import itertools
import logging
import random
import traceback
from contextlib import AsyncExitStack

import aiohttp
import asyncpg
import psycopg_pool
import pytest
from aiohttp import web

from heeler import Runtime, tool
from tests.support.waiting import PATIENCE

SIZE = 4
TIMEOUTS = 500


async def aiohttp_client(stack, url):
    session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=SIZE))
    await stack.enter_async_context(session)

    async def query(n, seconds):
        async with session.get(url, params={"n": n, "seconds": seconds}) as response:
            return int(await response.text())

    async def hold(all_held):
        async with session.get(url, params={"n": 0, "seconds": 0, "hold": ""}):
            await all_held.wait()

    return query, hold


async def asyncpg_client(stack, url):
    pool = await asyncpg.create_pool(url, min_size=0, max_size=SIZE)
    stack.callback(pool.terminate)

    async def query(n, seconds):
        return await pool.fetchval("SELECT $1::int, pg_sleep($2)", n, seconds)

    async def hold(all_held):
        async with pool.acquire():
            await all_held.wait()

    return query, hold


async def psycopg_client(stack, url):
    pool = psycopg_pool.AsyncConnectionPool(url, min_size=1, max_size=SIZE, open=False)
    await stack.enter_async_context(pool)
    losses = itertools.count(1)  # not `max_size + 1`, which two losses at once would both read

    async def query(n, seconds):
        try:
            async with pool.connection() as connection:
                cursor = await connection.execute("SELECT %s::int, pg_sleep(%s)", (n, seconds))
                return (await cursor.fetchone())[0]
        except asyncio.CancelledError as error:
            # This pool loses a connection whenever a cancellation lands inside `putconn`, under a
            # plain asyncio.timeout too. That loss is made good here, and any other fails the test.
            if any(frame.name == "putconn" for frame in traceback.extract_tb(error.__traceback__)):
                await pool.resize(1, SIZE + next(losses))
            raise

    async def hold(all_held):
        async with pool.connection():
            await all_held.wait()

    return query, hold


async def serve_http(stack):
    async def answer(request):
        if "hold" in request.query:
            await web.StreamResponse().prepare(request)
            await asyncio.sleep(PATIENCE)
        return web.Response(
            text=await asyncio.sleep(float(request.query["seconds"]), request.query["n"])
        )

    app = web.Application()
    app.router.add_get("/", answer)
    runner = web.AppRunner(app, handler_cancellation=True, access_log=None)
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    return f"http://127.0.0.1:{runner.addresses[0][1]}/"


# Cancelled in mid-connect, these libraries leave sockets and errors to the garbage collector, as
# they do under a plain asyncio.timeout.
@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize("made", ["before", "inside the first call"])
@pytest.mark.parametrize("connect", [aiohttp_client, asyncpg_client, psycopg_client])
def test_p11_a_shared_client_survives_timeouts_at_random_moments(
    run, request, caplog, connect, made
):
    url = None if connect is aiohttp_client else request.getfixturevalue("postgres")
    caplog.set_level(logging.CRITICAL, "asyncio")
    client = []

    async def scenario(stack):
        target = url or await serve_http(stack)

        async def lookup(n: int, seconds: float):
            if not client:
                client.extend(await connect(stack, target))
            return await client[0](n, seconds)

        patient = tool(effect="read", timeout=PATIENCE, retries=0)(lookup)
        hurried = [
            tool(effect="read", timeout=random.uniform(0.0002, 0.008), retries=0, breaker=None)(
                lookup
            )
            for _ in range(25)
        ]
        if made == "before":
            await lookup(0, 0)
        runtime = await stack.enter_async_context(Runtime(store=":memory:"))
        assert (await runtime.call(patient, {"n": 1, "seconds": 0})).value == 1

        timeouts = 0

        async def harass():
            nonlocal timeouts
            while timeouts < TIMEOUTS:
                args = {"n": random.randrange(10**6), "seconds": random.uniform(0, 0.008)}
                record = await runtime.call(random.choice(hurried), args)
                timeouts += record.status == "timed_out"
                assert record.status == "timed_out" or record.value == args["n"], record

        await asyncio.gather(*(harass() for _ in range(SIZE + 1)))

        calls = (runtime.call(patient, {"n": n, "seconds": 0}) for n in range(50))
        assert [record.value for record in await asyncio.gather(*calls)] == list(range(50))
        all_held = asyncio.Barrier(SIZE)  # passes only if the pool has lost no connection
        async with asyncio.timeout(PATIENCE):
            await asyncio.gather(*(client[1](all_held) for _ in range(SIZE)))

    async def main():
        async with AsyncExitStack() as stack:
            await scenario(stack)

    run(main())
    client.clear()
    gc.collect()
