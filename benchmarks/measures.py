"""The kinds of measure. Each takes its samples, judges them, and gives rows of plain data."""

import math
from dataclasses import KW_ONLY, dataclass, field

from benchmarks.sampling import Probe

_FAR_BEHIND = 1.5
"""A peer that is so many times worse than the best one in the first round runs no more."""


@dataclass
class Comparison:
    """One figure for Heeler and for each peer."""

    title: str
    unit: str
    heeler: Probe
    peers: dict[str, Probe]
    floor: float | None = None
    """How many times better than the best peer Heeler has to be."""
    goal: float | None = None
    _: KW_ONLY
    less_is_better: bool = False
    figure: str | None = None
    """Which one, if the probes give several."""
    limits: dict[str, Probe] = field(default_factory=dict)
    """Shown beside the peers as the limit to approach, and not compared with."""
    side_by_side: bool = False
    headline: str | None = None
    """Its name in the headline chart, if it belongs there."""

    def rows(self, sampler):
        sides = {"Heeler": self.heeler, **self.peers, **self.limits}
        self._take(sampler, sides.values())
        medians = {name: sampler.median(it, self.figure) for name, it in sides.items()}
        ours, best = medians.pop("Heeler"), self._best(sampler)
        # A time that is not above zero, such as lateness, beats any peer's, but by no ratio.
        advantage = self._times_better(ours, best) if min(ours, best) > 0 else None
        missed = bool(self.floor) and (
            ours * self.floor > best if self.less_is_better else ours < best * self.floor
        )
        yield {
            "kind": "comparison",
            "title": self.title,
            "headline": self.headline,
            "unit": self.unit,
            "less_is_better": self.less_is_better,
            "heeler": ours,
            "others": medians,
            "advantage": advantage,
            "floor": self.floor,
            "goal": self.goal,
            "missed": missed,
            "samples": {name: sampler.samples(it, self.figure) for name, it in sides.items()},
        }

    def _take(self, sampler, probes):
        if self.side_by_side:
            sampler.take_side_by_side(probes)
        sampler.take(probes, rounds=1)
        best = self._best(sampler)
        behind = [
            peer
            for peer in self.peers.values()
            if best > 0
            and self._times_better(best, sampler.median(peer, self.figure)) > _FAR_BEHIND
        ]
        sampler.take([it for it in probes if it not in behind])

    def _best(self, sampler):
        medians = [sampler.median(peer, self.figure) for peer in self.peers.values()]
        return min(medians) if self.less_is_better else max(medians)

    def _times_better(self, one, other):
        return other / one if self.less_is_better else one / other


@dataclass
class Figures:
    """Figures from one probe, some of which have to lie within bounds. Each is its worst sample."""

    title: str
    probe: Probe
    _: KW_ONLY
    least: dict[str, float] = field(default_factory=dict)
    most: dict[str, float] = field(default_factory=dict)
    goals: dict[str, str] = field(default_factory=dict)
    only: tuple[str, ...] = ()

    def rows(self, sampler):
        sampler.take([self.probe])
        given = sampler.samples(self.probe)[0]
        for name in self.only or {**given, **self.least, **self.most}:
            samples = sampler.samples(self.probe, name)
            value = min(samples) if name in self.least else max(samples)
            least, most = self.least.get(name, -math.inf), self.most.get(name, math.inf)
            yield {
                "kind": "figure",
                "title": f"{self.title}: {name}",
                "value": value,
                "least": self.least.get(name),
                "most": self.most.get(name),
                "goal": self.goals.get(name),
                "missed": not least <= value <= most,
                "samples": samples,
            }


@dataclass
class Series:
    """One figure as one thing varies. Its cost for a unit of work must not grow."""

    title: str
    unit: str
    probes: dict[str, Probe]
    _: KW_ONLY
    work: tuple[float, ...] = ()
    """The units of work at each point. By default it is the same at all."""
    per: str | None = None
    """The name of one unit."""
    most: float | None = None
    """How many times a unit may cost at a point what it cost at the one before."""
    figure: str | None = None
    line: str | None = None
    """Series with one title are the lines of one chart."""

    def rows(self, sampler):
        sampler.take(self.probes.values())
        values = [sampler.median(it, self.figure) for it in self.probes.values()]
        work = self.work or [1] * len(values)
        costs = [value / units for value, units in zip(values, work, strict=True)]
        growth = max(costs[n] / costs[n - 1] for n in range(1, len(costs)))
        yield {
            "kind": "series",
            "title": self.title,
            "line": self.line,
            "unit": self.unit,
            "points": list(self.probes),
            "values": values,
            "per": self.per,
            "per_unit": costs if self.per else None,
            "growth": growth if self.most else None,
            "most": self.most,
            "missed": bool(self.most) and growth > self.most,
            "samples": [sampler.samples(it, self.figure) for it in self.probes.values()],
        }
