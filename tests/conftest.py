import asyncio
import gc
import logging
import random

import psutil
import pytest
import uvloop
from hypothesis import settings

from tests.support.journals import jobs_astray
from tests.support.model_server import ModelServer
from tests.support.postgres import new_database, running_postgres

# Otherwise looptime's plugin makes a loop for the first plain test, and nobody closes it.
asyncio.set_event_loop(None)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _seeded_jitter():
    random.seed(0)


@pytest.fixture(autouse=True)
def _nothing_leaks(caplog):
    """Every test also checks for processes left behind, and errors that reached nobody."""
    before = set(psutil.Process().children(recursive=True))
    yield
    gc.collect(1)
    assert set(psutil.Process().children(recursive=True)) <= before
    records = caplog.get_records("call") + caplog.records
    lost = [r.getMessage() for r in records if r.name == "asyncio" and r.levelno >= logging.ERROR]
    assert not lost


@pytest.fixture
def pids(tmp_path):
    """A file in which processes note their ids."""
    return str(tmp_path / "pids")


@pytest.fixture(params=["asyncio", "uvloop"])
def run(request):
    """Runs a coroutine on each kind of loop."""
    return asyncio.run if request.param == "asyncio" else uvloop.run


@pytest.fixture(scope="session")
def postgres():
    with running_postgres() as url:
        yield url


@pytest.fixture
def database(postgres):
    """The URL of an empty one."""
    with new_database(postgres) as url:
        yield url


@pytest.fixture
def audited(database):
    """A database whose jobs have to agree with its tasks when the test is over."""
    yield database
    assert jobs_astray(database) == []


@pytest.fixture
def path(tmp_path):
    """For a journal."""
    return tmp_path / "new folder?" / "journal.db"


@pytest.fixture(params=["sqlite", "postgres"])
def shared(request, path):
    """A store that outlasts a runtime."""
    return path if request.param == "sqlite" else request.getfixturevalue("audited")


@pytest.fixture(params=["sqlite", "postgres", "memory"])
def where(request, path):
    if request.param == "postgres":
        return request.getfixturevalue("audited")
    return path if request.param == "sqlite" else ":memory:"


@pytest.fixture
async def server():
    async with ModelServer() as running:
        yield running
    assert not running.violations
