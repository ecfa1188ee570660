"""Formats log records, names the task that they come from, and keeps secrets out of them."""

import json
import logging
import time
from functools import lru_cache
from typing import Literal, get_args

from heeler.actors.secrets import Secrets
from heeler.supervisors.options import check_choice
from heeler.telemetry.whereabouts import current_try

Format = Literal["text", "json"]
Level = Literal["debug", "info", "warning", "error"]

_HEELER = logging.getLogger("heeler")
_EVENTS = "heeler.events"
_HANDLER_NAME = "heeler.stderr"
_IDS = ("task_id", "version", "call_id")


def log_to_stderr(format: Format = "text", level: Level = "info") -> None:  # noqa: A002
    """Send the whole process's logging to standard error. A second call replaces the first."""
    check_choice("format", format, get_args(Format))
    check_choice("level", level, get_args(Level))
    handler = logging.StreamHandler()
    handler.addFilter(TaskFilter())
    handler.setFormatter(JsonFormatter() if format == "json" else TextFormatter())
    root = logging.getLogger()
    for earlier in [it for it in root.handlers if it.name == _HANDLER_NAME]:
        root.removeHandler(earlier)
    handler.name = _HANDLER_NAME
    root.addHandler(handler)
    _HEELER.setLevel(level.upper())
    # Libraries' debug records hold content: aiosqlite's have every event in full.
    root.setLevel(max(_HEELER.level, logging.INFO))


def one_line(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(it if it.isprintable() else repr(it)[1:-1] for it in text)


class TaskFilter(logging.Filter):
    """For a handler. It hides the secrets of running runtimes in every logger's records, and gives
    `task_id`, `version` and `call_id` to those that a tool makes on the loop or in a thread."""

    def filter(self, record: logging.LogRecord) -> bool:
        if record.name == _EVENTS:
            return True  # its records have their task, and their events have lost any secret
        if not hasattr(record, "task_id") and (this := current_try()):
            invoke = this.invoke
            job = invoke.facilities.jobs.get(invoke.task_id)
            ids = invoke.task_id, job and job.log.version, invoke.call_id
            vars(record).update(zip(_IDS, ids, strict=True))
        for secrets in _HEELER.filters:
            if isinstance(secrets, Secrets):
                _hide(secrets, record)
        return True


def _hide(secrets: Secrets, record: logging.LogRecord) -> None:
    try:
        secrets.filter(record)
    except Exception:  # a filter's error would reach the code that logs
        record.msg, record.args = "Log arguments do not fit %r", (str(record.msg),)
        secrets.filter(record)


@lru_cache(maxsize=1)
def _second(unix_time: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(unix_time))


class _Formatter(logging.Formatter):
    def _time(self, record: logging.LogRecord) -> str:
        return f"{_second(int(record.created))}.{int(record.msecs):03d}Z"

    def _traceback(self, record: logging.LogRecord) -> str:
        raised = self.formatException(record.exc_info) if record.exc_info else record.exc_text
        return "\n".join(filter(None, (raised, record.stack_info)))


class TextFormatter(_Formatter):
    """One line, with control characters escaped. A traceback follows, indented."""

    def format(self, record: logging.LogRecord) -> str:
        found, whose = vars(record), ""
        if "task_id" in found:
            whose = f" [{found.get('call_id') or found['task_id']} v{found.get('version')}]"
        start = f"{self._time(record)} {record.levelname} {record.name}{whose}"
        line = one_line(f"{start} {record.getMessage()}")
        if record.exc_info or record.exc_text or record.stack_info:
            return "\n    ".join([line, *map(one_line, self._traceback(record).split("\n"))])
        return line


class JsonFormatter(_Formatter):
    """One object a line, in ASCII."""

    _encode = json.JSONEncoder(separators=(",", ":"), default=str).encode

    def format(self, record: logging.LogRecord) -> str:
        found = vars(record)
        fields = {
            "time": self._time(record),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **{name: found[name] for name in _IDS if name in found},
        }
        if record.name == _EVENTS and "facts" in found:
            fields.update(found["facts"], event=found["event"])
        if record.exc_info or record.exc_text or record.stack_info:
            fields["traceback"] = self._traceback(record)
        return self._encode(fields)
