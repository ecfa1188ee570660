"""The ways in which `wide` varies a task."""

from typing import NamedTuple

INTERFACES = "async", "sync", "HTTP", "command line"
KINDS = "loop", "process", "command", "MCP"


class Shape(NamedTuple):
    steps: int = 3
    """With one call each. The answer follows them."""
    tools: int = 2
    """Only the first is called."""
    size: int = 100
    """Bytes in each result."""
    kind: str = "loop"
    full: bool = False
    """Whether the journal already holds a million events."""
    observed: bool = False
    """Whether a runtime in the probe's own process has the daemon's metrics and log."""
