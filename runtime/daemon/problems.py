"""Errors, as problem+json."""

import logging
from collections.abc import Mapping
from http import HTTPStatus

from starlette.exceptions import HTTPException
from starlette.responses import Response

from heeler.actors.errors import JournalError, Suspended, UnknownTask
from heeler.actors.text import clip
from heeler.actors.values import to_json
from heeler.desk.errors import Conflict, Invalid, Unavailable
from heeler.supervisors.errors import Overloaded
from heeler.views import Problem

logger = logging.getLogger("heeler")

PROBLEM_JSON = "application/problem+json"

_STATUS: dict[type[Exception], int] = {
    UnknownTask: 404,
    Conflict: 409,
    Invalid: 422,
    Overloaded: 429,
    Unavailable: 503,
    Suspended: 503,
    JournalError: 503,
}
_RETRY_AFTER = {"retry-after": "1"}


def problem(status: int, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    body = Problem("about:blank", HTTPStatus(status).phrase, status, clip(detail, 2_000))
    headers = _RETRY_AFTER if status in (429, 503) else headers
    return Response(to_json(body), status, headers, PROBLEM_JSON)


def problem_from(error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return problem(error.status_code, error.detail, error.headers)
    for kind, status in _STATUS.items():
        if isinstance(error, kind):
            return problem(status, str(error))
    logger.error("A request failed", exc_info=error)
    return problem(500, "The daemon's log has the cause.")
