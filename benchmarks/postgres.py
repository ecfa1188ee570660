"""A PostgreSQL server on loopback that syncs every commit, and a fresh database for each run."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import psutil
import psycopg

from benchmarks.servers import die_with_parent

_SETTINGS = {
    "listen_addresses": "127.0.0.1",
    "unix_socket_directories": "",
    "fsync": "on",
    "synchronous_commit": "on",
    "shared_preload_libraries": "pg_stat_statements",
    "pg_stat_statements.track": "none",  # but in a database that is `counted`
}


@contextmanager
def postgres_server():
    """Yields its version. Probes find it through their environment."""
    installed = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    if not (initdb := shutil.which("initdb") or max(installed, default=None)):
        raise SystemExit("The cluster's benchmarks need PostgreSQL, and initdb was not found.")
    user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = os.environ["BENCHMARK_POSTGRES"] = f"postgresql://bench@127.0.0.1:{port}"
    with tempfile.TemporaryDirectory() as folder, tempfile.NamedTemporaryFile() as log:
        if user:
            shutil.chown(folder, user)
        there = {"cwd": folder, "user": user, "stdout": log}
        options = "--no-sync", "--auth=trust", "--username=bench", "--no-locale", "--encoding=UTF8"
        subprocess.run([initdb, "-D", "data", *options], check=True, **there)
        argv = [Path(initdb).with_name("postgres"), "-D", "data", "-p", str(port)]
        argv += [f"--{name}={value}" for name, value in _SETTINGS.items()]
        orphaned = partial(die_with_parent, signal.SIGQUIT)
        with subprocess.Popen(argv, stderr=log, preexec_fn=orphaned, **there) as server:
            os.environ["BENCHMARK_POSTGRES_PID"] = str(server.pid)
            try:
                while not (version := _version_once_up(url)):
                    if server.poll() is not None:
                        raise SystemExit(f"PostgreSQL did not start: {Path(log.name).read_text()}")
                    time.sleep(0.05)
                yield version
            finally:
                server.send_signal(signal.SIGQUIT)


@contextmanager
def fresh_database(counted=False):
    """Yields its URL. If it is `counted`, pg_stat_statements sees what is run in it."""
    server, name = os.environ["BENCHMARK_POSTGRES"], f"run_{os.getpid()}"
    admin, url = f"{server}/postgres", f"{server}/{name}"
    ask(admin, f"CREATE DATABASE {name}")
    try:
        if counted:
            ask(admin, "CREATE EXTENSION IF NOT EXISTS pg_stat_statements")
            ask(admin, f"ALTER DATABASE {name} SET pg_stat_statements.track = 'all'")
        yield url
    finally:
        ask(admin, f"DROP DATABASE {name} (FORCE)")


def ask(url, statement, *values):
    """The first row, if it gives any."""
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement, values or None)
        return cursor.fetchone() if cursor.description else None


def check_count(url, query, expected):
    if (stored := ask(url, query)[0]) != expected:
        raise AssertionError(f"Expected {expected}, got {stored}, from {query}")


def server_cpu_seconds():
    """Of all its processes, living or ended."""
    server = psutil.Process(int(os.environ["BENCHMARK_POSTGRES_PID"]))
    while True:
        try:
            return sum(sum(it.cpu_times()[:4]) for it in [server, *server.children()])
        except psutil.NoSuchProcess:
            continue  # its time has moved to the server's count for its children


def _version_once_up(url):
    try:
        return ask(f"{url}/postgres", "SHOW server_version")[0].split()[0]
    except psycopg.OperationalError:
        return None
