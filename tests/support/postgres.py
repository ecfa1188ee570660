"""A PostgreSQL server of the tests' own."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psycopg
import pytest


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Postgres:
    def __init__(self, programs, folder, fsync):
        self._programs, self._folder = programs, folder
        self._user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        if self._user:
            shutil.chown(folder, self._user)
        port = free_port()
        self.url = f"postgresql://test@127.0.0.1:{port}/postgres"
        self._options = f"-h 127.0.0.1 -p {port} -k {folder} -c fsync={fsync}"
        self._running = False
        self._run("initdb", "-N", "--auth=trust", "--username=test", "--no-locale", "-E", "UTF8")

    def start(self):
        if not self._running:
            self._run("pg_ctl", "-l", "log", "-o", self._options, "start")
            self._running = True

    def crash(self):
        """With no checkpoint, so the next start goes through crash recovery."""
        if self._running:
            self._run("pg_ctl", "-m", "immediate", "stop")
            self._running = False

    def recoveries(self):
        return Path(self._folder, "log").read_text().count("automatic recovery in progress")

    def _run(self, program, *args):
        argv, quiet = [self._programs / program, "-D", "data", *args], subprocess.DEVNULL
        subprocess.run(argv, cwd=self._folder, user=self._user, check=True, stdout=quiet)


@contextmanager
def restartable_postgres(*, fsync=True):
    initdb = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
    )
    if initdb is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("PostgreSQL is not installed.")
    with tempfile.TemporaryDirectory() as folder:
        server = Postgres(Path(initdb).parent, folder, fsync)
        server.start()
        try:
            yield server
        finally:
            server.crash()


@contextmanager
def running_postgres():
    """Yields its URL."""
    with restartable_postgres(fsync=False) as server:
        yield server.url


@contextmanager
def new_database(server):
    name = f"test_{os.urandom(4).hex()}"
    with psycopg.connect(server, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name}")
    try:
        yield f"{server.rpartition('/')[0]}/{name}"
    finally:
        with psycopg.connect(server, autocommit=True) as admin:
            admin.execute(f"DROP DATABASE {name} (FORCE)")
