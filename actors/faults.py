"""Tells a fault, which another try may get past, from an answer.

Libraries' errors are known by the names of their classes, so that none has to be imported.
"""

import errno
import time
from collections.abc import Callable, Mapping, Sequence
from math import inf
from typing import Any, NamedTuple
lazy from email.utils import parsedate_to_datetime

OwnFaults = Sequence[type[BaseException]] | Callable[[BaseException], bool]
"""What a tool counts as faults besides: exception types, or a test."""


class Fault(NamedTuple):
    code: str
    stage: str
    retry_after: float | None = None


_NO_CONNECTION = Fault("timeout", "connect")
_SILENCE = Fault("timeout", "read")
_LOST = Fault("connection_error", "connect")
_CONFLICT = Fault("conflict", "database")
_UNAVAILABLE = Fault("unavailable", "tool")

# The nearest class of an error that is listed decides. None is an answer.
_BY_CLASS: dict[str, Fault | None] = {
    "builtins.TimeoutError": _SILENCE,
    "builtins.ConnectionError": _LOST,
    "socket.gaierror": _LOST,
    "http.IncompleteRead": _LOST,
    "aiohttp.ConnectionTimeoutError": _NO_CONNECTION,
    "aiohttp.ServerTimeoutError": _SILENCE,
    "aiohttp.ClientSSLError": None,
    "aiohttp.ServerFingerprintMismatch": None,
    "aiohttp.ClientConnectionError": _LOST,
    "aiohttp.ClientPayloadError": _LOST,
    "httpx.ConnectTimeout": _NO_CONNECTION,
    "httpx.PoolTimeout": _NO_CONNECTION,
    "httpx.TimeoutException": _SILENCE,
    "httpx.NetworkError": _LOST,
    "httpx.RemoteProtocolError": _LOST,
    "requests.ConnectTimeout": _NO_CONNECTION,
    "requests.Timeout": _SILENCE,
    "requests.SSLError": None,
    "requests.ConnectionError": _LOST,
    "requests.ChunkedEncodingError": _LOST,
    "psycopg.ConnectionTimeout": _NO_CONNECTION,
    "psycopg_pool.PoolTimeout": _NO_CONNECTION,
    # Without an SQLSTATE, the server was never heard from.
    "psycopg.OperationalError": _LOST,
    "psycopg2.OperationalError": _LOST,
}
_HTTP_ERRORS = {
    *("aiohttp.ClientResponseError", "httpx.HTTPStatusError"),
    *("requests.HTTPError", "urllib.HTTPError"),
}
_WRAPPERS = {"sqlalchemy.DBAPIError": "orig", "urllib.URLError": "reason"}
_BY_SQLSTATE = {
    "40001": _CONFLICT,  # serialization failure
    "40P01": _CONFLICT,  # deadlock
    "55P03": _CONFLICT,  # lock timeout
    "57014": Fault("timeout", "database"),
    "08": _LOST,
    "53": Fault("unavailable", "database"),  # out of connections, memory or disk
    "57": _LOST,  # shutting down or starting up
}
_SQLITE_BUSY_OR_LOCKED = (5, 6)
_NO_ROUTE = (errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTDOWN, errno.EHOSTUNREACH)


def fault_in(error: BaseException, own: OwnFaults = ()) -> Fault | None:
    return _known_fault(error) or (_UNAVAILABLE if _is_own(error, own) else None)


def is_fault_status(status: int) -> bool:
    return status in (408, 429) or status >= 500


def retry_after(headers: Mapping[str, str]) -> float | None:
    """`retry-after-ms`, or `Retry-After` as seconds or a date."""
    try:
        if "retry-after-ms" in headers:
            seconds = float(headers["retry-after-ms"]) / 1000
        elif (given := headers.get("retry-after", "")).replace(".", "", 1).isdigit():
            seconds = float(given)
        else:
            seconds = max(parsedate_to_datetime(given).timestamp() - time.time(), 0)
    except ValueError, OverflowError:
        return None
    return seconds if 0 <= seconds < inf else None


def _known_fault(error: BaseException) -> Fault | None:
    state = getattr(error, "sqlstate", None) or getattr(error, "pgcode", None)
    if isinstance(state, str):
        return _BY_SQLSTATE.get(state) or _BY_SQLSTATE.get(state[:2])
    if isinstance(code := getattr(error, "sqlite_errorcode", None), int):
        return _CONFLICT if code & 0xFF in _SQLITE_BUSY_OR_LOCKED else None
    for kind in type(error).__mro__:
        package = kind.__module__.partition(".")[0]
        name = f"{'httpx' if package == 'httpx2' else package}.{kind.__name__}"
        if name in _HTTP_ERRORS:
            return _http_fault(error)
        if name in _BY_CLASS:
            return _BY_CLASS[name]
        if isinstance(inner := getattr(error, _WRAPPERS.get(name, ""), None), BaseException):
            return _known_fault(inner)
    # asyncio reports a refusal by several addresses as a plain OSError, with no number.
    lost = isinstance(error, OSError) and (
        error.errno in _NO_ROUTE or str(error).startswith("Multiple exceptions: ")
    )
    return _LOST if lost else None


def _http_fault(error: BaseException) -> Fault | None:
    reply: Any = getattr(error, "response", error)
    status = getattr(reply, "status_code", None) or getattr(reply, "status", None)
    if not isinstance(status, int) or not is_fault_status(status):
        return None
    code = "rate_limited" if status == 429 else "server_error"
    return Fault(code, "http", retry_after(reply.headers or {}))


def _is_own(error: BaseException, own: OwnFaults) -> bool:
    try:
        return bool(own(error)) if callable(own) else isinstance(error, tuple(own))
    except Exception:  # a test written for one type of error often trips over the others
        return False
