"""Takes the samples of a run: each side in turn, and no probe more often than it has to."""

import statistics
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from benchmarks.harness import run_probe


class Probe(NamedTuple):
    call: tuple
    """(module, function, *arguments), run in a fresh process. It gives one figure or a dict."""
    loop: str = "asyncio"
    once: bool = False
    """For one that is slow and steady, whatever the number of rounds."""


def probe(*call, **options):
    return Probe(call, **options)


class Sampler:
    """Keeps every sample, so that rows with a probe in common share its runs."""

    def __init__(self, rounds):
        self.rounds = rounds
        self._taken = {}

    def take(self, probes, rounds=None):
        for done in range(rounds or self.rounds):
            for each in probes:
                if len(samples := self._taken.setdefault(each, [])) == done and not (
                    each.once and samples
                ):
                    samples.append(run_probe(each.call, each.loop))

    def take_side_by_side(self, probes):
        """One sample of each, two at a time: for figures that a busy machine does not change."""
        with ThreadPoolExecutor(2) as threads:
            list(threads.map(lambda each: self.take([each], rounds=1), probes))

    def samples(self, of, figure=None):
        return [sample[figure] if figure else sample for sample in self._taken[of]]

    def median(self, of, figure=None):
        return statistics.median(self.samples(of, figure))
