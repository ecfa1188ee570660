"""Sorts what providers say when they fail, in a response's body or inside a stream. Pure."""

import re

import msgspec

from heeler.actors.errors import ModelError
from heeler.actors.faults import is_fault_status
from heeler.actors.text import clip
from heeler.models.endpoint import Endpoint

# Few servers have a code for these two, so their wording counts as well.
_OVERFLOW = re.compile(
    "context_length_exceeded|exceeds the context window"  # OpenAI
    "|prompt is too long|exceed context limit|context_window_exceeded"  # Anthropic
    "|exceed_context_size|exceeds the available context|context size has been exceeded"  # llama.cpp
    "|maximum context length|maximum model length|model's context length|too long to fit"  # vLLM
)
_QUOTA = re.compile(
    "insufficient_quota|billing_hard_limit|billing_not_active|billing_error"
    "|spend[ _]limit|credit[ _]balance|api usage limits"
)
_STATUS_BY_KIND = (
    (re.compile("rate_?limit"), 429),
    (re.compile("overloaded"), 529),
    (re.compile("authentication|permission|invalid_api_key"), 401),
    (re.compile("request_too_large"), 413),
    (re.compile("invalid|bad_?request|not_?found|policy|content_filter|mismatch|image"), 400),
)
_CODES = {
    401: "unauthorized",
    403: "unauthorized",
    429: "rate_limited",
    529: "overloaded",
}


class ErrorEvent(Exception):
    """A stream that began with 200 holds an error."""

    def __init__(self, report: object) -> None:
        self.report = report


def from_status(
    endpoint: Endpoint, status: int, body: str, retry_after: float | None
) -> ModelError:
    report: object = body
    try:
        report = msgspec.json.decode(body)
    except ValueError, RecursionError:
        pass
    if isinstance(report, dict):
        report = report.get("error") or report
    kind, said = _read(report)
    message = f"{endpoint.host} answered {status}: {_quote(endpoint, said)}"
    if status == 404:
        message += " Check the model's name, and that base_url ends as in http://host:port/v1."
    return _sort(status, f"{kind} {said}", message, retry_after)


def from_event(endpoint: Endpoint, report: object) -> ModelError:
    """It counts as the status that its type stands for. An unknown type is the server's fault."""
    kind, said = _read(report)
    code = report.get("code") if isinstance(report, dict) else None
    if isinstance(code, int) and 400 <= code < 600:
        status = code
    else:
        status = next((status for pattern, status in _STATUS_BY_KIND if pattern.search(kind)), 500)
    message = f"The stream ended in an error: {_quote(endpoint, said)}"
    return _sort(status, f"{kind} {said}", message, None)


def _read(report: object) -> tuple[str, str]:
    """Its type and codes, and its message."""
    if not isinstance(report, dict):
        return "", str(report)
    details = report.get("details")
    detail = details.get("error_code") if isinstance(details, dict) else None
    kind = f"{report.get('type')} {report.get('code')} {detail}".lower()
    return kind, str(report.get("message") or report)


def _quote(endpoint: Endpoint, said: str) -> str:
    # Hidden before it is cut, or half a key could be left.
    return clip(" ".join(endpoint.redact(said).split()), 500) or "(no details)"


def _sort(status: int, words: str, message: str, retry_after: float | None) -> ModelError:
    words = words.lower()
    if status == 402 or _QUOTA.search(words):
        return ModelError("quota", message)
    if status == 413 or (status != 429 and _OVERFLOW.search(words)):
        return ModelError("context_overflow", message)
    if is_fault_status(status):
        code = _CODES.get(status, "server_error")
        return ModelError(code, message, retryable=True, retry_after=retry_after)
    return ModelError(_CODES.get(status, "bad_request"), message)
