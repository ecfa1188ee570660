"""Metrics, traces and logs, all drawn from tasks' events. Each name loads on first use."""

lazy from heeler.actors.observers import Follower, Observer
lazy from heeler.telemetry.event_log import EventLog
lazy from heeler.telemetry.exporting import tracing_from_environment
lazy from heeler.telemetry.logs import JsonFormatter, TaskFilter, TextFormatter, log_to_stderr
lazy from heeler.telemetry.metrics import Metrics
lazy from heeler.telemetry.tracing import Tracing

__all__ = [
    "EventLog",
    "Follower",
    "JsonFormatter",
    "Metrics",
    "Observer",
    "TaskFilter",
    "TextFormatter",
    "Tracing",
    "log_to_stderr",
    "tracing_from_environment",
]
