"""Runs a probe in a fresh process, and times work within it."""

import asyncio
import gc
import json
import os
import subprocess
import sys
import tempfile
import time

import psutil

from benchmarks.usual import check

NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}
_RUN_ONE = """
import importlib, inspect, json, sys
module, name, *arguments = json.loads(sys.argv[1])
run = importlib.import_module(sys.argv[2]).run
figure = getattr(importlib.import_module("benchmarks." + module), name)(*arguments)
print(json.dumps(run(figure) if inspect.iscoroutine(figure) else figure))
"""


async def rate(work, expected, at_once, seconds=3.0):
    """Returns how often a second `work` was done, and how often in all. Checks every outcome."""
    count = 0

    async def keep_going(until):
        nonlocal count
        while time.perf_counter() < until:
            check(await work(), expected)
            count += 1

    async def spell(seconds):
        before, began = count, time.perf_counter()
        await asyncio.gather(*(keep_going(began + seconds) for _ in range(at_once)))
        return (count - before) / (time.perf_counter() - began)

    await spell(0.5)  # warm up
    return await spell(seconds), count


def resident_kib():
    gc.collect()
    return psutil.Process().memory_info().rss / 1024


def run_probe(probe, loop="asyncio"):
    """Calls (module, function, *arguments) in a fresh process, and gives what it returns."""
    argv = [sys.executable, "-c", _RUN_ONE, json.dumps(probe), loop]
    run = subprocess.run(argv, stdout=subprocess.PIPE, env={**os.environ, **NO_TELEMETRY})
    if run.returncode:
        raise RuntimeError(f"The probe {json.dumps(probe)} exited with {run.returncode}.")
    return json.loads(run.stdout.splitlines()[-1])


if __name__ == "__main__":  # one probe by hand, such as: '["waiting", "memory", "Heeler", false]'
    with tempfile.TemporaryDirectory() as os.environ["BENCHMARK_SCRATCH"]:
        print(run_probe(json.loads(sys.argv[1]), *sys.argv[2:]))
