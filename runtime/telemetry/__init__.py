"""Metrics, traces and logs, all drawn from tasks' events. Each name loads on first use."""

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
    from heeler.lazy import offer as _offer

    _NAMES = {
        "actors.observers": "Follower Observer",
        "telemetry.event_log": "EventLog",
        "telemetry.exporting": "tracing_from_environment",
        "telemetry.logs": "JsonFormatter TaskFilter TextFormatter log_to_stderr",
        "telemetry.metrics": "Metrics",
        "telemetry.tracing": "Tracing",
    }
    _offer(globals(), _NAMES)
