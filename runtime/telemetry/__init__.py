"""Metrics, traces and logs, all drawn from tasks' events. Each name loads on first use."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from heeler.actors.observers import Follower as Follower
    from heeler.actors.observers import Observer as Observer
    from heeler.telemetry.event_log import EventLog as EventLog
    from heeler.telemetry.exporting import tracing_from_environment as tracing_from_environment
    from heeler.telemetry.logs import JsonFormatter as JsonFormatter
    from heeler.telemetry.logs import TaskFilter as TaskFilter
    from heeler.telemetry.logs import TextFormatter as TextFormatter
    from heeler.telemetry.logs import log_to_stderr as log_to_stderr
    from heeler.telemetry.metrics import Metrics as Metrics
    from heeler.telemetry.tracing import Tracing as Tracing
else:
    _NAMES = {
        "actors.observers": "Follower Observer",
        "telemetry.event_log": "EventLog",
        "telemetry.exporting": "tracing_from_environment",
        "telemetry.logs": "JsonFormatter TaskFilter TextFormatter log_to_stderr",
        "telemetry.metrics": "Metrics",
        "telemetry.tracing": "Tracing",
    }
    _HOMES = {name: home for home, names in _NAMES.items() for name in names.split()}
    __all__ = sorted(_HOMES)

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'heeler.telemetry' has no attribute {name!r}")
        return getattr(import_module(f"heeler.{_HOMES[name]}"), name)

    def __dir__():
        return __all__
