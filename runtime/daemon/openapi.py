"""The OpenAPI document, drawn from the same routes and types that serve the requests."""

from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import msgspec

from heeler.actors.events import AnyEvent
from heeler.daemon.problems import PROBLEM_JSON
from heeler.desk.routes import ROUTES, Route
from heeler.desk.tokens import KEY
from heeler.intake import MAX_KEY
from heeler.views import Problem

_PROBLEMS = {
    400: "The body is not JSON.",
    401: "The token is missing or wrong.",
    403: "The request came from a web page of another origin.",
    404: "There is no such task.",
    408: "The body came too slowly.",
    409: "The request does not suit the present state.",
    413: "The body is too large.",
    422: "A field or parameter is wrong, or the Idempotency-Key was used with other input.",
    429: "There are too many tasks or requests. See Retry-After.",
    503: "The runtime is not running, or the journal has failed. See Retry-After.",
}
_HEADERS: dict[str, tuple[str, dict[str, Any]]] = {
    "submit": ("Idempotency-Key", {"type": "string", "pattern": KEY.pattern, "maxLength": MAX_KEY}),
    "events": ("Last-Event-ID", {"type": "string"}),
}
_NOT_ENDED = ("submit", "cancel")


def describe(agents: Sequence[str], mounted_at: str) -> dict[str, Any]:
    replies = [route.reply for route in ROUTES.values() if route.name != "events"]
    types = [Problem, AnyEvent, *replies, *(it.form for it in ROUTES.values() if it.form)]
    references, schemas = msgspec.json.schema_components(
        types, ref_template="#/components/schemas/{name}"
    )
    reference = dict(zip(types, references, strict=True))
    if agents:
        schemas["Submission"]["properties"]["agent"]["enum"] = agents
    paths: dict[str, dict[str, Any]] = {
        "/healthz": _page(
            "liveness", "Whether the process answers.", "application/json", security=[]
        ),
        "/readyz": _page(
            "readiness", "Whether it should be sent tasks.", "application/json", security=[]
        ),
        "/metrics": _page("metrics", "Get metrics, in Prometheus's format.", "text/plain"),
    }
    for route in ROUTES.values():
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(
            route, reference, schemas
        )
    return {
        "openapi": "3.1.0",
        "info": {"title": "Heeler", "version": version("heeler")},
        "servers": [{"url": mounted_at or "/"}],
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "responses": {
                str(status): _response(meaning, PROBLEM_JSON, reference[Problem])
                for status, meaning in _PROBLEMS.items()
            },
        },
    }


def _operation(route: Route, reference: dict[Any, Any], schemas: dict[str, Any]) -> dict[str, Any]:
    if route.name == "events":
        responses = {"200": _response("The data of each is an event.", "text/event-stream", {})}
        responses["200"]["x-event-data"] = reference[AnyEvent]
    else:
        responses = {"200": _response("Done.", "application/json", reference[route.reply])}
    if route.name in _NOT_ENDED:
        responses["202"] = responses["200"] | {
            "description": "Stored. The task may not have ended."
        }
    parameters = [_parameter("id", "path", {"type": "string", "minLength": 1})] * route.names_a_task
    if route.name in _HEADERS:
        parameters.append(_parameter(_HEADERS[route.name][0], "header", _HEADERS[route.name][1]))
    operation = {"operationId": route.name, "summary": route.summary, "parameters": parameters}
    if route.form is not None:
        form = schemas[route.form.__name__]
        if route.method == "GET":
            parameters += [
                _parameter(name, "query", _not_null(it)) for name, it in form["properties"].items()
            ]
        else:
            content = {"application/json": {"schema": reference[route.form]}}
            operation["requestBody"] = {"required": bool(form["required"]), "content": content}  # type: ignore[assignment]
    return operation | {"responses": responses | _problems()}


def _page(name: str, summary: str, kind: str, **more: Any) -> dict[str, Any]:
    responses = {"200": _response("Yes.", kind, {})} | _problems()
    return {"get": {"operationId": name, "summary": summary, "responses": responses, **more}}


def _problems() -> dict[str, Any]:
    return {str(status): {"$ref": f"#/components/responses/{status}"} for status in _PROBLEMS}


def _response(description: str, kind: str, schema: dict[str, Any]) -> dict[str, Any]:
    return {"description": description, "content": {kind: {"schema": schema}}}


def _parameter(name: str, place: str, schema: dict[str, Any]) -> dict[str, Any]:
    return {"name": name, "in": place, "required": place == "path", "schema": schema}


def _not_null(schema: dict[str, Any]) -> dict[str, Any]:
    """A query says null by leaving the parameter out."""
    choices: list[dict[str, Any]] = schema.get("anyOf", [schema])
    return next(it for it in choices if it != {"type": "null"})
