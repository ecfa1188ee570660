"""Counters and histograms in plain dicts, since prometheus_client's take a lock for each change.

One thread writes each. Any thread may read.
"""

from bisect import bisect_left
from itertools import accumulate

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.metrics_core import Metric

MAX_SERIES = 1_000
"""For each metric. Further label values are counted together."""
OTHER = "(other)"

_BOUNDS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600, 3600)
_BOUND_NAMES = (*(str(float(bound)) for bound in _BOUNDS), "+Inf")

Labels = tuple[str, ...]


class Counter:
    _family: type[CounterMetricFamily | GaugeMetricFamily] = CounterMetricFamily

    def __init__(self, name: str, labels: str, meaning: str) -> None:
        self._name, self._labels, self._meaning = f"heeler_{name}", labels.split(), meaning
        self._values: dict[Labels, float] = {}

    def add(self, labels: Labels, amount: float = 1) -> None:
        try:
            self._values[labels] += amount
        except KeyError:
            labels = labels if len(self._values) < MAX_SERIES else (OTHER,) * len(labels)
            self._values[labels] = self._values.get(labels, 0) + amount

    def collect(self) -> Metric:
        family = self._family(self._name, self._meaning, labels=self._labels)
        for labels, value in self._values.copy().items():
            family.add_metric(labels, value)
        return family


class Gauge(Counter):
    _family = GaugeMetricFamily


class Histogram:
    """Of seconds."""

    def __init__(self, name: str, labels: str, meaning: str) -> None:
        self._name, self._labels, self._meaning = f"heeler_{name}", labels.split(), meaning
        self._rows: dict[Labels, list[float]] = {}
        """The count in each bucket, then the sum."""

    def add(self, labels: Labels, seconds: float) -> None:
        if (row := self._rows.get(labels)) is None:
            labels = labels if len(self._rows) < MAX_SERIES else (OTHER,) * len(labels)
            row = self._rows.setdefault(labels, [0] * (len(_BOUND_NAMES) + 1))
        row[bisect_left(_BOUNDS, seconds)] += 1
        if seconds > 0:  # the wall clock may have been set back
            row[-1] += seconds

    def collect(self) -> Metric:
        family = HistogramMetricFamily(self._name, self._meaning, labels=self._labels)
        for labels, row in self._rows.copy().items():
            *counts, total = row
            buckets = list(zip(_BOUND_NAMES, accumulate(counts), strict=True))
            family.add_metric(labels, buckets, total)
        return family
