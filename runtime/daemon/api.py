"""The HTTP API, as an ASGI app."""

from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from functools import cached_property, partial
from typing import Any

from starlette import routing
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from heeler import dashboard
from heeler.actors.values import to_json
from heeler.daemon.guard import CHALLENGE, Guard
from heeler.daemon.problems import problem, problem_from
from heeler.daemon.reading import idempotency_key, read_form, trace_of
from heeler.daemon.turnstile import JAMMED, Turnstile
from heeler.daemon.waiting import EventStream, Waits
from heeler.desk.desk import Desk
from heeler.desk.errors import Unavailable
from heeler.desk.forms import Form
from heeler.desk.routes import ROUTES, Route
from heeler.runtime import Runtime
from heeler.supervisors.options import check_count
from heeler.views import Reloaded
lazy from heeler.daemon.openapi import describe

Handler = Callable[[Request], Awaitable[ASGIApp]]

_ALWAYS = [(b"cache-control", b"no-store"), (b"x-content-type-options", b"nosniff")]


class Api:
    """Serves a runtime that its host enters and leaves: `app.mount("/agents", Api(runtime))`.

    Args:
        token: For every request but the two probes; HEELER_TOKEN by default.
        host_authenticates: The host checks every request itself, and no token is asked for.
        reload: What `POST /v1/reload` calls.
        max_body: Bytes in a request's body.
        max_requests: Streams and waiting submissions that are open at once.
    """

    def __init__(
        self,
        runtime: Runtime,
        *,
        token: str | None = None,
        host_authenticates: bool = False,
        reload: Callable[[], Reloaded] | None = None,
        max_body: int = 8 * 2**20,
        max_requests: int = 10_000,
    ) -> None:
        if not isinstance(runtime, Runtime):
            raise TypeError(f"Api takes a heeler.Runtime; got {runtime!r}.")
        check_count("max_body", max_body)
        check_count("max_requests", max_requests)
        self._runtime = runtime
        self._desk = Desk(runtime, reload)
        self._guard = Guard(token, host_authenticates)
        self._max_body = max_body
        self._full = problem(429, "This runtime is at its limit of tasks.")
        self._jammed = problem(429, JAMMED)
        self._turnstile = Turnstile()
        self._waits = Waits(max_requests)
        self._metrics: Any = next(
            (it for it in runtime.observers if hasattr(it, "exposition")), None
        )
        self._router = routing.Router(
            [
                routing.Route(path, _Place(by_method))
                for path, by_method in self._handlers().items()
            ],
            redirect_slashes=False,
            default=self._no_such_path,
        )

    @property
    def open_requests(self) -> int:
        return self._waits.open

    def hang_up(self) -> None:
        """End all streams and waits, once the runtime has been left, so that the server can."""
        self._waits.end_all()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await routing.Router()(scope, receive, send)
        started = False

        async def answer(message: Message) -> None:
            nonlocal started
            if not started:
                started, message["headers"] = True, [*message["headers"], *_ALWAYS]
                if self._metrics is not None:
                    self._metrics.count_request(message["status"])
            await send(message)

        try:
            await (self._refusal(scope) or self._router)(scope, receive, answer)
        except Exception as error:
            if started:
                raise
            await problem_from(error)(scope, receive, answer)

    def _refusal(self, scope: Scope) -> Response | None:
        """Ahead of all routing and reading, since what refusals cost is taken from the tasks."""
        if scope["method"] != "POST" or not scope["path"].endswith("/v1/tasks"):
            return None
        if not ((jammed := self._turnstile.jammed) or self._desk.full):
            return None
        self._guard.check(scope)
        if b"idempotency-key" in dict(scope["headers"]):  # which may find an earlier task
            return None
        return self._jammed if jammed else self._full

    def _handlers(self) -> dict[str, dict[str, Handler]]:
        found: defaultdict[str, dict[str, Handler]] = defaultdict(dict)
        special: dict[str, Handler] = {"submit": self._submit, "events": self._events}
        for route in ROUTES.values():
            handler = special.get(route.name) or partial(self._ask, route)
            found[route.path][route.method] = partial(self._guarded, handler)
        return found | {
            "/healthz": {"GET": self._liveness},
            "/readyz": {"GET": self._readiness},
            "/metrics": {"GET": partial(self._guarded, self._show_metrics)},
            "/openapi.json": {"GET": partial(self._guarded, self._describe)},
            "/": {"GET": self._dashboard},
        }

    async def _guarded(self, handler: Handler, request: Request) -> ASGIApp:
        self._guard.check(request.scope)
        return await handler(request)

    async def _no_such_path(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._guard.check(scope)
        raise HTTPException(404, "There is nothing at this path. See openapi.json.")

    async def _arguments(self, route: Route, request: Request) -> list[Any]:
        filled = await read_form(request, route.form or Form, self._max_body)
        form = [filled] if route.form else []
        return [request.path_params["id"], *form] if route.names_a_task else form

    async def _ask(self, route: Route, request: Request) -> ASGIApp:
        answer = await getattr(self._desk, route.name)(*await self._arguments(route, request))
        return _json(answer, 202 if route.name == "cancel" and answer.stop is None else 200)

    async def _submit(self, request: Request) -> ASGIApp:
        await self._turnstile.enter()
        [form] = await self._arguments(ROUTES["submit"], request)
        with self._waits.place() if form.wait else nullcontext():
            task = await self._desk.start(form, idempotency_key(request), trace_of(request))
            ended = form.wait and await self._waits.attend(
                self._desk.see_out(task), request.receive
            )
        place = f"{request.scope.get('root_path', '')}/v1/tasks/{task.id}"
        view = await self._desk.view(task)
        return _json(view, 200 if ended and view.stop else 202, location=place)

    async def _events(self, request: Request) -> ASGIApp:
        arguments = await self._arguments(ROUTES["events"], request)
        return EventStream(self._desk.events(*arguments), self._waits)

    async def _liveness(self, request: Request) -> ASGIApp:
        return _json({"status": "alive"})

    async def _readiness(self, request: Request) -> ASGIApp:
        if trouble := await self._runtime.trouble():
            raise Unavailable(trouble)
        return _json({"status": "ready"})

    async def _show_metrics(self, request: Request) -> ASGIApp:
        if self._metrics is None:
            return problem(404, "This runtime has no heeler.telemetry.Metrics among its observers.")
        body, kind = self._metrics.exposition()
        return Response(body, media_type=kind)

    async def _describe(self, request: Request) -> ASGIApp:
        return _json(describe(list(self._runtime.agents), request.scope.get("root_path", "")))

    async def _dashboard(self, request: Request) -> ASGIApp:
        """A browser cannot send the token for a page. It shows the body of a 401 all the same, and
        the page, which holds no data, then asks for the token."""
        page, headers = self._page
        if self._guard.knows(request.scope):
            return Response(page, 200, headers)
        if "text/html" not in request.headers.get("accept", ""):
            self._guard.check(request.scope)
        return Response(page, 401, headers | CHALLENGE)

    @cached_property
    def _page(self) -> tuple[bytes, dict[str, str]]:
        return dashboard.page()


class _Place:
    """One path, with a handler for each of its methods."""

    def __init__(self, by_method: dict[str, Handler]) -> None:
        self._by_method = by_method | ({"HEAD": by_method["GET"]} if "GET" in by_method else {})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if (handler := self._by_method.get(scope["method"])) is None:
            allowed = ", ".join(self._by_method)
            raise HTTPException(405, f"This path takes {allowed}.", {"allow": allowed})
        await (await handler(Request(scope, receive)))(scope, receive, send)


def _json(value: object, status: int = 200, **headers: str) -> Response:
    return Response(to_json(value), status, headers, "application/json")
