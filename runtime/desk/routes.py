"""Where each of the desk's methods is in the HTTP API. The server, its OpenAPI document and the
client all read this."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from heeler.desk.desk import Desk
from heeler.desk.forms import Form


class Route(NamedTuple):
    """A GET takes its form as a query, and a POST as a JSON body."""

    method: str
    path: str
    name: str
    summary: str
    form: type[Form] | None
    reply: Any

    @property
    def names_a_task(self) -> bool:
        return "{id}" in self.path


def _route(method: str, path: str, function: Callable[..., Any]) -> Route:
    types, summary = function.__annotations__, inspect.getdoc(function) or ""
    return Route(method, path, function.__name__, summary, types.get("form"), types["return"])


ROUTES = {
    route.name: route
    for route in (
        _route("POST", "/v1/tasks", Desk.submit),
        _route("GET", "/v1/tasks", Desk.tasks),
        _route("GET", "/v1/tasks/{id}", Desk.task),
        _route("GET", "/v1/tasks/{id}/events", Desk.events),
        _route("POST", "/v1/tasks/{id}/cancel", Desk.cancel),
        _route("POST", "/v1/tasks/{id}/approve", Desk.approve),
        _route("POST", "/v1/tasks/{id}/deny", Desk.deny),
        _route("POST", "/v1/tasks/{id}/resolve", Desk.resolve),
        _route("GET", "/v1/approvals", Desk.approvals),
        _route("GET", "/v1/tree", Desk.tree),
        _route("GET", "/v1/tools", Desk.tools),
        _route("GET", "/v1/doctor", Desk.doctor),
        _route("GET", "/v1/advice", Desk.advice),
        _route("POST", "/v1/reload", Desk.reload),
    )
}
