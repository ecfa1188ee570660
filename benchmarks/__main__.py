"""Measures, and writes results.json, tables.md and charts. Exits with 1 if a floor is missed."""

import argparse
import json
import os
import platform
import sys
import tempfile
import time
import traceback
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path

from benchmarks import charts, tables
from benchmarks.postgres import postgres_server
from benchmarks.sampling import Sampler
from benchmarks.sections import SECTIONS

NAMES = "faults", *SECTIONS
_PACKAGES = (
    *("heeler", "langgraph", "langgraph-checkpoint-sqlite", "langchain", "langchain-openai"),
    *("pydantic-ai-slim", "openai-agents", "openai", "dbos", "pykka", "pebble", "procrastinate"),
    "psycopg",
)


def _options():
    parser = argparse.ArgumentParser(prog="benchmarks", description=__doc__)
    source = parser.add_mutually_exclusive_group()
    source.add_argument(
        "--only", nargs="+", choices=NAMES, help="measure these, and keep the others' results"
    )
    source.add_argument(
        "--from", dest="source", type=Path, metavar="JSON", help="only draw these results again"
    )
    parser.add_argument("--rounds", type=int, default=3, choices=range(1, 100), metavar="N")
    parser.add_argument("--out", type=Path, default=Path("build/benchmarks"), metavar="FOLDER")
    return parser.parse_args()


def _measure(name, sampler):
    """A probe that fails ends its section, which keeps the rows before it, and not the run."""
    began, packages = time.monotonic(), {it: version(it) for it in _PACKAGES}
    setting = f"Python {platform.python_version()}, {os.cpu_count()} cores"
    section = {"setting": setting, "packages": packages, "rounds": sampler.rounds, "rows": []}
    try:
        (_fault_table if name == "faults" else _rows)(name, section, sampler)
    except Exception as error:
        traceback.print_exception(error)
        section |= {"error": str(error), "missed": True}
    return section | {"seconds": time.monotonic() - began}


def _fault_table(_name, section, _sampler):
    section |= {"title": "Faults", "rounds": 1}
    from benchmarks import faults

    section["observations"] = seen = faults.measure()
    section |= {"table": faults.table(seen), "missed": faults.missed(seen)}


def _rows(name, section, sampler):
    section["title"] = SECTIONS[name].title
    with ExitStack() as stack:
        if SECTIONS[name].on_postgres:
            section["setting"] += f", PostgreSQL {stack.enter_context(postgres_server())}"
        for measure in SECTIONS[name].measures():
            section["rows"] += measure.rows(sampler)
    section["missed"] = any(row["missed"] for row in section["rows"])


def _write(sections, folder):
    sections = {name: sections[name] for name in NAMES if name in sections}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "results.json").write_text(json.dumps(sections, indent=1) + "\n")
    (folder / "tables.md").write_text(tables.document(sections))
    return sections


def main():
    options = _options()
    earlier = options.out / "results.json"
    source = options.source or (earlier if options.only and earlier.exists() else None)
    sections = json.loads(source.read_text()) if source else {}
    names = () if options.source else options.only or NAMES
    sampler = Sampler(options.rounds)
    with tempfile.TemporaryDirectory() as os.environ["BENCHMARK_SCRATCH"]:
        for name in names:
            sections[name] = _measure(name, sampler)
            _write(sections, options.out)  # so that a run that is cut short keeps what it has
            print(tables.section_text(sections[name]), flush=True)
    charts.draw(_write(sections, options.out), options.out)

    seconds = sum(sections[name]["seconds"] for name in names)
    print(f"Measured for {seconds / 60:.1f} minutes, and wrote {options.out}/.")
    if missed := [name for name in names or sections if sections[name]["missed"]]:
        sys.exit(f"Missed a floor, or failed: {', '.join(missed)}.")


main()
