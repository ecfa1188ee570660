"""Prints a table, writes every sample as JSON, and exits with 1 if a floor is missed."""

import argparse
import dataclasses
import json
import os
import platform
import sys
import tempfile
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path

from benchmarks.actors import has_erlang
from benchmarks.harness import Bounds, Comparison, Growth, Zeroes
from benchmarks.postgres import postgres_server


def tasks(title, durable, at_once, floor=None, effect="read"):
    peers = {"LangGraph": ("tasks", "peer", "LangGraph", durable, at_once)}
    return Comparison(title, "tasks/s", ("tasks", "heeler", durable, at_once, effect), peers, floor)


def recovery(unfinished):
    """The peer is Heeler itself, on a file with fewer finished tasks."""
    title = f"Recovering {unfinished:,} tasks beside 100,000 finished ones"
    large, small = (("recovery", "milliseconds", unfinished, it) for it in (100_000, 1_000))
    return Comparison(title, "ms", large, {"beside 1,000:": small}, 0.67, less_is_better=True)


def importing(title, statement):
    peers = {"LangGraph": ("imports", "milliseconds", "import langgraph.graph")}
    probe = ("imports", "milliseconds", statement)
    return Comparison(title, "ms", probe, peers, floor=5, less_is_better=True)


def actors(title, measure, floor, unit="per s"):
    heeler, pykka, erlang = (("actors", side, measure) for side in ("heeler", "pykka", "erlang"))
    limits = {"gen_server": erlang} if has_erlang() else {}
    return Comparison(title, unit, heeler, {"pykka": pykka}, floor, measure == "memory", limits)


def worker_calls(title, at_once):
    peers = {
        side: ("processes", "calls", side, at_once) for side in ("Pebble", "ProcessPoolExecutor")
    }
    return Comparison(title, "calls/s", ("processes", "calls", "Heeler", at_once), peers, floor=2)


def kills(title, until):
    heeler, pebble = (("processes", "kill", side, until) for side in ("Heeler", "Pebble"))
    return Comparison(title, "ms", heeler, {"Pebble": pebble}, floor=5, less_is_better=True)


def mcp_calls():
    heeler, sdk = (("mcp_calls", side) for side in ("heeler", "sdk"))
    title = "One call of a stdio MCP server"
    return Comparison(title, "µs", heeler, {"bare SDK": sdk}, floor=0.77, less_is_better=True)


def providers():
    sides = ("Heeler", "LangGraph", "Pydantic AI", "OpenAI Agents")
    peers = {side: ("providers", "milliseconds", side) for side in sides}
    title, heeler = "Client's CPU time for a task over HTTP, 100 at once", peers.pop("Heeler")
    return Comparison(title, "ms", heeler, peers, floor=5, less_is_better=True)


def over_http(title, at_once, floor=None, manner="wait"):
    heeler = ("over_http", "heeler", at_once, manner)
    peers = {"LangGraph": ("over_http", "langgraph", at_once)}
    return Comparison(title, "tasks/s", heeler, peers, floor, loop="uvloop")


def overload(title, app):
    least = {"offered, times capacity": 4.9, "shed with 429 and Retry-After": 1}
    most = {"any other reply": 0, "lost": 0, "RSS, last third over second": 1.1}
    return Bounds(title, ("overload", "figures", app), least, most)


def listing(title, probe, what):
    """The peer is Heeler itself, on a file with fewer tasks."""
    large, small = (("listing", probe, what, stored) for stored in (100_000, 1_000))
    title = f"{title}, with 100,000 tasks"
    return Comparison(title, "ms", large, {"with 1,000:": small}, 0.5, less_is_better=True)


def beside_dbos(title, probe, app="usual", after=None):
    heeler, dbos = ("cluster", probe, app, 100), ("dbos_tasks", probe, 100)
    title = f"{title}, 100 at once"
    return Comparison(title, "tasks/s", heeler, {"DBOS": dbos}, floor=3, after=after)


def scaling(slots):
    """So few slots that they, and not two cores, are the limit. As many tasks again are queued."""
    three, one = (("cluster", "queued", "thinking", 2 * n * slots, n, slots) for n in (3, 1))
    title = f"Three workers of {slots} slots, with a model that takes 200 ms"
    return Comparison(title, "tasks/s", three, {"one worker:": one}, floor=2.5)


def takeover(signal):
    most = {"seconds until all are resumed": 15}
    return Bounds(f"After {signal}", ("cluster", "takeover", signal), {}, most)


def cost(title, *probe):
    return Bounds(title, ("cluster_cost", *probe), {}, {})


def on_uvloop(comparison):
    title = f"{comparison.title}, on uvloop"
    return dataclasses.replace(comparison, title=title, loop="uvloop", limits={}, samples={})


SUITES = {
    "tasks": [
        tasks("In memory, 100 at once", False, 100, floor=8),
        tasks("Durable, 100 at once", True, 100, floor=20),
        tasks("Durable, three `keyed` calls, 100 at once", True, 100, floor=20, effect="keyed"),
        tasks("In memory, one at a time", False, 1),
        tasks("Durable, one at a time", True, 1),
    ],
    "recovery": [recovery(100), recovery(1_000), recovery(10_000)],
    "imports": [
        importing("`import heeler`", "import heeler"),
        importing("`from heeler import *`", "from heeler import *"),
    ],
    "actors": [
        actors("Ask", "ask", floor=3),
        on_uvloop(actors("Ask", "ask", floor=3)),
        actors("Tell", "tell", floor=10),
        actors("Start and stop, one at a time", "start", floor=10),
        on_uvloop(actors("Start and stop, one at a time", "start", floor=10)),
        actors("Start and stop, 1,000 together", "start together", floor=10),
        actors("Memory of an idle actor", "memory", floor=5, unit="KiB"),
    ],
    "calls": [
        worker_calls("No-op call in a worker, 100 at once", 100),
        worker_calls("No-op call in a worker, one at a time", 1),
    ],
    "kills": [
        kills("Deadline to confirmed death", "death"),
        kills("Deadline to the next good call", "next call"),
        Zeroes("After 2,000 mixed hangs", ("processes", "hangs")),
    ],
    "mcp": [mcp_calls()],
    "providers": [providers()],
    "journal": [
        Growth("One task with 50 KB results", ("journal", "long_task"), (50, 100, 200), most=1.1)
    ],
    "http": [
        over_http("Durable over HTTP, 100 at once", 100, floor=10),
        over_http("Durable over HTTP, one at a time", 1),
        over_http("Submitted and then streamed, 100 at once", 100, manner="stream"),
    ],
    "overload": [overload("Slow tool", "slow"), overload("No-op tool", "usual")],
    "listing": [
        listing("`GET /v1/tasks`", "request", "first page"),
        listing("`GET /v1/tasks?before=ID`", "request", "deep page"),
        listing("`GET /v1/tasks?status=failed`", "request", "failed"),
        listing("`GET /v1/tasks?unsettled=true`", "request", "unsettled"),
        listing("`GET /v1/tasks/ID`", "request", "one task"),
        listing("`heeler tasks`", "command", "tasks"),
        listing("`heeler show ID`", "command", "show"),
    ],
    "cluster": [
        beside_dbos("On PostgreSQL, in one process", "in_one_process"),
        queue := beside_dbos("Through the queue", "queued"),
        beside_dbos("Through the queue, three `keyed` calls", "queued", "keyed", after=queue),
    ],
    "scaling": [scaling(slots=20)],
    "takeover": [takeover("SIGKILL"), takeover("SIGTERM")],
    "cost": [
        cost("A task, one at a time", "per_task", 1, 200),
        cost("A task, 100 at once", "per_task", 100, 2_000),
        cost("A second of an idle worker", "idle_worker"),
    ],
}
ON_POSTGRES = {"cluster", "scaling", "takeover", "cost"}


def main():
    parser = argparse.ArgumentParser(prog="benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SUITES, default=list(SUITES))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--json", type=Path, default=Path("build/benchmarks.json"))
    options = parser.parse_args()

    names = ("heeler", "langgraph", "langgraph-checkpoint-sqlite", "pykka", "pebble")
    names += ("langchain-openai", "pydantic-ai-slim", "openai-agents", "openai")
    names += ("dbos", "procrastinate", "psycopg")
    setting = f"Python {platform.python_version()}, {os.cpu_count()} cores, "
    setting += ", ".join(f"{name} {version(name)}" for name in names)
    comparisons = [each for suite in options.only for each in SUITES[suite]]
    with tempfile.TemporaryDirectory() as os.environ["BENCHMARK_SCRATCH"], ExitStack() as stack:
        if ON_POSTGRES.intersection(options.only):
            setting += f", PostgreSQL {stack.enter_context(postgres_server())}"
        print(f"{setting}. Medians of {options.rounds}.\n")
        print("| Measure | Heeler | Peer | Advantage | Floor |\n|---|---|---|---|---|")
        for comparison in comparisons:
            comparison.measure(options.rounds)
            print(comparison.row(), flush=True)

    samples = {f"{each.title}, {each.unit}": each.samples for each in comparisons}
    options.json.parent.mkdir(exist_ok=True)
    options.json.write_text(json.dumps({"setting": setting, "samples": samples}, indent=2))
    sys.exit(any(each.missed for each in comparisons))


main()
