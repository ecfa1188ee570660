"""Runs each measurement in a fresh process, taking turns between Heeler and its peers."""

import asyncio
import json
import math
import os
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass, field

_NO_TELEMETRY = {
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


@dataclass
class Comparison:
    """One figure for Heeler and for each peer. A probe is (module, function, *arguments)."""

    title: str
    unit: str
    heeler: tuple
    peers: dict[str, tuple]
    floor: float | None = None
    """How many times better than the best peer Heeler has to be."""
    less_is_better: bool = False
    limits: dict[str, tuple] = field(default_factory=dict)
    """Shown beside the peers as the limit to approach, and not compared with."""
    loop: str = "asyncio"
    samples: dict[str, list[float]] = field(default_factory=dict)
    after: "Comparison | None" = None
    """An earlier one with the same peers, whose samples of them are used again."""

    def measure(self, rounds):
        probes = {"Heeler": self.heeler, **self.peers, **self.limits}
        for name in self.after.peers if self.after else ():
            self.samples[name] = self.after.samples[name]
            del probes[name]
        for _ in range(rounds):
            for name, probe in probes.items():
                self.samples.setdefault(name, []).append(run_probe(probe, self.loop))

    def median(self, name):
        return statistics.median(self.samples[name])

    @property
    def advantage(self):
        ours, theirs = self.median("Heeler"), [self.median(peer) for peer in self.peers]
        return min(theirs) / ours if self.less_is_better else ours / max(theirs)

    @property
    def missed(self):
        return self.floor is not None and self.advantage < self.floor

    def row(self):
        others = ", ".join(
            f"{name} {_number(self.median(name))}" for name in [*self.peers, *self.limits]
        )
        floor = f"{self.floor:g}x{' MISSED' if self.missed else ''}" if self.floor else ""
        cells = [f"{self.title}, {self.unit}", _number(self.median("Heeler")), others]
        return f"| {' | '.join(cells)} | {self.advantage:.1f}x | {floor} |"


@dataclass
class Zeroes:
    """Counts that must all be zero. They are taken once."""

    title: str
    probe: tuple
    unit: str = ""
    samples: dict[str, int] = field(default_factory=dict)

    def measure(self, rounds):
        self.samples = run_probe(self.probe)

    @property
    def missed(self):
        return any(self.samples.values())

    def row(self):
        counts = ", ".join(map(str, self.samples.values()))
        floor = "0 MISSED" if self.missed else "0"
        return f"| {self.title}: {', '.join(self.samples)} | {counts} | | | {floor} |"


@dataclass
class Growth:
    """A probe at several numbers of steps. It gives "KB" and "ms"; KB a step must stay flat."""

    title: str
    probe: tuple
    steps: tuple[int, ...]
    most: float
    """How many times the lowest KB a step the highest may be."""
    unit: str = "KB and ms"
    samples: dict[int, list[dict[str, float]]] = field(default_factory=dict)

    def measure(self, rounds):
        for _ in range(rounds):
            for steps in self.steps:
                self.samples.setdefault(steps, []).append(run_probe((*self.probe, steps)))

    def medians(self, unit):
        return {n: statistics.median(it[unit] for it in self.samples[n]) for n in self.steps}

    @property
    def per_step(self):
        return {steps: size / steps for steps, size in self.medians("KB").items()}

    @property
    def missed(self):
        return max(self.per_step.values()) > self.most * min(self.per_step.values())

    def row(self):
        title = f"{self.title}, at {' / '.join(map(str, self.steps))} steps"
        flat = f"within {self.most:g}x{' MISSED' if self.missed else ''}"
        rows = [("KB", self.medians("KB"), ""), ("KB a step", self.per_step, flat)]
        return "\n".join(
            f"| {title}, {unit} | {' / '.join(map(_number, figures.values()))} | | | {floor} |"
            for unit, figures, floor in [*rows, ("ms", self.medians("ms"), "")]
        )


@dataclass
class Bounds:
    """Figures from one run, some of which have to lie within bounds. They are taken once."""

    title: str
    probe: tuple
    least: dict[str, float]
    most: dict[str, float]
    unit: str = ""
    samples: dict[str, float] = field(default_factory=dict)

    def measure(self, rounds):
        self.samples = run_probe(self.probe, "uvloop")

    def within(self, name):
        return (
            self.least.get(name, -math.inf) <= self.samples[name] <= self.most.get(name, math.inf)
        )

    @property
    def missed(self):
        return not all(map(self.within, self.least | self.most))

    def row(self):
        floors = {name: f"at least {bound:g}" for name, bound in self.least.items()}
        floors |= {name: f"at most {bound:g}" for name, bound in self.most.items()}
        return "\n".join(
            f"| {self.title}: {name} | {_number(figure)} | | | "
            f"{floors.get(name, '')}{'' if self.within(name) else ' MISSED'} |"
            for name, figure in self.samples.items()
        )


async def rate(work, expected, at_once, seconds=3.0):
    """Returns how often a second `work` was done, and how often in all. Checks every outcome."""
    count = 0

    async def keep_going(until):
        nonlocal count
        while time.perf_counter() < until:
            if (outcome := await work()) != expected:
                raise AssertionError(f"Expected {expected}, got {outcome}")
            count += 1

    async def spell(seconds):
        before, began = count, time.perf_counter()
        await asyncio.gather(*(keep_going(began + seconds) for _ in range(at_once)))
        return (count - before) / (time.perf_counter() - began)

    await spell(0.5)  # warm up
    return await spell(seconds), count


def run_probe(probe, loop="asyncio"):
    output = subprocess.check_output(
        [sys.executable, "-c", _RUN_ONE, json.dumps(probe), loop],
        env={**os.environ, **_NO_TELEMETRY},
    )
    return json.loads(output.splitlines()[-1])


def _number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


if __name__ == "__main__":  # one probe by hand, such as: '["waiting", "memory", "Heeler", false]'
    print(run_probe(json.loads(sys.argv[1]), *sys.argv[2:]))
