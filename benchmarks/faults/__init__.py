"""The fault table: the same faults through Heeler and its peers. See docs/comparison.md."""

from benchmarks.faults.observer import measure
from benchmarks.faults.report import missed, table

__all__ = ["measure", "missed", "table"]
