"""Prometheus metrics."""

from collections.abc import Iterator
from contextlib import suppress

from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    GCCollector,
    PlatformCollector,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from heeler.actors.events import TaskSubmitted
from heeler.actors.observers import Follower, Observer
from heeler.telemetry.counting import Counting, Counts
from heeler.telemetry.series import Counter, Gauge
lazy from heeler.runtime import Runtime

_PARTS = 16
"""More than the root supervisor has, and far fewer than there may be planners."""


class Metrics(Observer, Collector):
    """Goes in `Runtime(observers=)`, of runtimes on one loop.

    Args:
        registry: An app's own, such as `prometheus_client.REGISTRY`. By default there is a new
            one, which also has the process's metrics.
    """

    def __init__(self, registry: CollectorRegistry | None = None) -> None:
        self._counts = Counts()
        self._runtime: Runtime | None = None
        if registry is None:
            registry = CollectorRegistry()
            for collector in (ProcessCollector, PlatformCollector, GCCollector):
                collector(registry=registry)
        self.registry = registry
        registry.register(self)

    def follow(self, task_id: str, submitted: TaskSubmitted) -> Follower:
        return Counting(self._counts, submitted)

    def watch(self, runtime: Runtime) -> None:
        """Add the state of its tools, models and tree to scrapes that are made on its loop."""
        self._runtime = runtime

    def count_request(self, status: int) -> None:
        self._counts.requests.add((str(status),))

    def exposition(self) -> tuple[bytes, str]:
        """The body and the content type of an answer to a scrape."""
        return generate_latest(self.registry), CONTENT_TYPE_LATEST

    def collect(self) -> Iterator[Metric]:
        watched = _state_of(self._runtime) if self._runtime else ()
        return (series.collect() for series in (*vars(self._counts).values(), *watched))

    describe = collect  # so that a registry refuses a second `Metrics`


def _state_of(runtime: Runtime) -> tuple[Counter, ...]:
    try:
        root, workforce = runtime.tree, runtime.workforce()
    except RuntimeError:  # it is not running, or not on this thread
        return ()
    running = Gauge("tool_running", "tool", "Tries at work.")
    waiting = Gauge("tool_waiting", "tool", "Tries that wait to start.")
    withdrawn = Gauge("tool_withdrawn", "tool", "1 while it fails its health check.")
    breakers = Gauge("breaker", "kind name state", "1 for the state that a breaker is in.")
    restarts = Counter("actor_restarts", "actor", "Of the runtime's parts and tools' executors.")

    def add_breaker(kind: str, name: str, state: str) -> None:
        for each in ("closed", "open", "recovering") if state != "off" else ():
            breakers.add((kind, name, each), each == state)

    for tool in workforce.tools:
        running.add((tool.name,), tool.running)
        waiting.add((tool.name,), tool.waiting)
        withdrawn.add((tool.name,), tool.withdrawn is not None)
        add_breaker("tool", tool.name, tool.breaker)
    for model in workforce.models:
        add_breaker("model", model.name, model.breaker)
    for part in root.children(most=_PARTS):
        restarts.add((part.id,), part.restarts)
    with suppress(LookupError):  # their supervisor is restarting
        for executor in root.subtree("executors").children():
            restarts.add((f"executors/{executor.id}",), executor.restarts)
    return running, waiting, withdrawn, breakers, restarts
