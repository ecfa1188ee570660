"""Real errors of real clients are sorted into faults and answers."""

import asyncio
import sqlite3
import subprocess
import sys
from contextlib import closing

import aiohttp
import asyncpg
import httpx
import psycopg
import psycopg2
import pytest
import requests
from aiohttp import web

from heeler import Runtime, tool
from heeler.actors.faults import fault_in, retry_after
from tests.support.postgres import free_port
from tests.support.waiting import PATIENCE, forever
from tests.support.web import serving


async def fault_of(work):
    with pytest.raises(Exception) as raised:  # noqa: PT011
        await work
    return fault_in(raised.value)


async def with_aiohttp(url, limit):
    timeout = aiohttp.ClientTimeout(sock_read=limit)
    async with aiohttp.request("GET", url, timeout=timeout, raise_for_status=True) as response:
        await response.read()


async def with_httpx(url, limit):
    async with httpx.AsyncClient(trust_env=False) as client:
        (await client.get(url, timeout=httpx.Timeout(PATIENCE, read=limit))).raise_for_status()


async def with_requests(url, limit):
    with requests.Session() as session:
        session.trust_env = False
        (await asyncio.to_thread(session.get, url, timeout=(PATIENCE, limit))).raise_for_status()


async def misbehave(request):
    way = request.path[1:]
    if way.isdigit():
        return web.Response(status=int(way), headers={"Retry-After": "7"})
    if way == "cut":
        await web.StreamResponse(headers={"Content-Length": "99"}).prepare(request)
    if way != "silent":
        request.transport.close()
    await forever()


@pytest.mark.parametrize("get", [with_aiohttp, with_httpx, with_requests])
async def test_http_clients(get):
    async with serving(misbehave) as url:
        found = {
            way: await fault_of(get(f"{url}/{way}", 0.05 if way == "silent" else PATIENCE))
            for way in ("400", "404", "429", "503", "silent", "reset", "cut")
        }
    found["refused"] = await fault_of(get(f"http://127.0.0.1:{free_port()}", PATIENCE))
    found["no URL"] = await fault_of(get("nowhere", PATIENCE))
    assert found == {
        **dict.fromkeys(("400", "404", "no URL")),
        "429": ("rate_limited", "http", 7),
        "503": ("server_error", "http", 7),
        "silent": ("timeout", "read", None),
        **dict.fromkeys(("reset", "cut", "refused"), ("connection_error", "connect", None)),
    }


async def with_asyncpg(url, statement):
    connection = await asyncpg.connect(url)
    try:
        await connection.execute(statement)
    finally:
        connection.terminate()


async def with_psycopg(url, statement):
    async with await psycopg.AsyncConnection.connect(url) as connection:
        await connection.execute(statement)


async def with_psycopg2(url, statement):
    with closing(psycopg2.connect(url)) as connection:
        connection.cursor().execute(statement)


@pytest.mark.parametrize("execute", [with_asyncpg, with_psycopg, with_psycopg2])
async def test_postgresql_drivers(postgres, execute):
    expected = {
        "SELECT nonsense": None,
        "SELECT 1 / 0": None,
        "DO $$ BEGIN RAISE unique_violation; END $$": None,
        "DO $$ BEGIN RAISE deadlock_detected; END $$": "conflict",
        "DO $$ BEGIN RAISE serialization_failure; END $$": "conflict",
        "SET statement_timeout = 1; SELECT pg_sleep(9)": "timeout",
        "SELECT pg_terminate_backend(pg_backend_pid()), pg_sleep(9)": "connection_error",
    }
    found = {statement: await fault_of(execute(postgres, statement)) for statement in expected}
    assert {statement: fault and fault.code for statement, fault in found.items()} == expected
    nobody = f"postgresql://test@127.0.0.1:{free_port()}/postgres"
    assert (await fault_of(execute(nobody, ""))).code == "connection_error"


def insert(path: str, table: str):
    with closing(sqlite3.connect(path, timeout=0)) as database:
        database.execute(f"INSERT INTO {table} VALUES (1)")


async def test_sqlite_in_a_worker(tmp_path):
    write, path = tool(effect="read", retries=0)(insert), str(tmp_path / "shop.db")
    async with Runtime(store=":memory:") as runtime:
        with closing(sqlite3.connect(path)) as holder:
            holder.executescript("CREATE TABLE orders (id); BEGIN IMMEDIATE")
            calls = [
                await runtime.call(write, {"path": path, "table": it}) for it in ("orders", "x")
            ]
    assert [call.error.code for call in calls] == ["conflict", "tool_error"]


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "1.5"}, 1.5),
        ({"retry-after-ms": "250", "retry-after": "1"}, 0.25),
        ({"retry-after": "Wed, 21 Oct 2015 07:28:00 GMT"}, 0),
        *(({"retry-after": odd}, None) for odd in ("", "soon", "-1", "nan", "9" * 999)),
    ],
)
def test_retry_after(headers, seconds):
    assert retry_after(headers) == seconds


def test_sorting_imports_none_of_those_libraries():
    code = """import sys, heeler.actors.faults as faults; faults.fault_in(OSError())
print({"aiohttp", "httpx", "requests", "sqlite3", "psycopg", "asyncpg"} & {*sys.modules})"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
