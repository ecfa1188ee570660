"""Prints a table, writes every sample as JSON, and exits with 1 if a floor is missed."""

import argparse
import json
import os
import platform
import sys
from importlib.metadata import version
from pathlib import Path

from benchmarks.harness import Comparison


def tasks(title, durable, at_once, floor=None):
    peers = {"LangGraph": ("tasks", "langgraph", durable, at_once)}
    return Comparison(title, "tasks/s", ("tasks", "heeler", durable, at_once), peers, floor)


def importing(title, statement):
    peers = {"LangGraph": ("imports", "milliseconds", "import langgraph.graph")}
    probe = ("imports", "milliseconds", statement)
    return Comparison(title, "ms", probe, peers, floor=5, less_is_better=True)


SUITES = {
    "tasks": [
        tasks("In memory, 100 at once", False, 100, floor=8),
        tasks("Durable, 100 at once", True, 100, floor=20),
        tasks("In memory, one at a time", False, 1),
        tasks("Durable, one at a time", True, 1),
    ],
    "imports": [
        importing("`import heeler`", "import heeler"),
        importing("`from heeler import *`", "from heeler import *"),
    ],
}


def main():
    parser = argparse.ArgumentParser(prog="benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SUITES, default=list(SUITES))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--json", type=Path, default=Path("build/benchmarks.json"))
    options = parser.parse_args()

    names = ("heeler", "langgraph", "langgraph-checkpoint-sqlite")
    setting = f"Python {platform.python_version()}, {os.cpu_count()} cores, "
    setting += ", ".join(f"{name} {version(name)}" for name in names)
    print(f"{setting}. Medians of {options.rounds}.\n")
    print("| Measure | Heeler | Peer | Advantage | Floor |\n|---|---|---|---|---|")
    comparisons = [each for suite in options.only for each in SUITES[suite]]
    for comparison in comparisons:
        comparison.measure(options.rounds)
        print(comparison.row(), flush=True)

    samples = {f"{each.title}, {each.unit}": each.samples for each in comparisons}
    options.json.parent.mkdir(exist_ok=True)
    options.json.write_text(json.dumps({"setting": setting, "samples": samples}, indent=2))
    sys.exit(any(each.missed for each in comparisons))


main()
