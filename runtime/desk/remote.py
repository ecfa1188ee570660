"""The desk of a running daemon, over its HTTP API."""

import asyncio
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from functools import partial
from typing import Any

import aiohttp
import msgspec

from heeler.actors.errors import UnknownTask
from heeler.actors.events import Event, TaskEnded, decode_events
from heeler.desk.errors import Invalid, Unavailable
from heeler.desk.forms import Following, Form, Submission
from heeler.desk.routes import ROUTES, Route
from heeler.desk.tokens import VARIABLE, check_key
from heeler.models.sse import EventParser
from heeler.views import Problem, TaskView

COMES_BACK_WITHIN = 60.0
"""Seconds for which a stream is tried again, as over a restart of the daemon."""

_LIMITS = aiohttp.ClientTimeout(connect=10, sock_read=900)
_STREAM_LIMITS = aiohttp.ClientTimeout(connect=10, sock_read=60)


class RemoteDesk:
    """Has the methods of `Desk` that have a route."""

    def __init__(self, url: str, token: str | None) -> None:
        self._url = url.rstrip("/")
        headers = {"authorization": f"Bearer {token}"} if token else {}
        self._session = aiohttp.ClientSession(headers=headers, timeout=_LIMITS)

    def __getattr__(self, name: str) -> Callable[..., Awaitable[Any]]:
        if name not in ROUTES:
            raise AttributeError(name)
        return partial(self._ask, ROUTES[name])

    async def submit(self, form: Submission, key: str | None = None) -> TaskView:
        headers = {} if key is None else {"idempotency-key": f'"{check_key(key)}"'}
        view: TaskView = await self._ask(ROUTES["submit"], form, headers=headers)
        return view

    async def events(self, task_id: str, form: Following) -> AsyncGenerator[list[Event]]:
        heard_at, ended = None, False
        while True:
            try:
                async with await self._send(
                    ROUTES["events"], task_id, form, timeout=_STREAM_LIMITS
                ) as reply:
                    parser = EventParser()
                    async for data in reply.content.iter_any():
                        heard_at = time.monotonic()
                        if events := decode_events(b"\n".join(parser.feed(data))):
                            form = Following(events[-1].seq, form.follow)
                            ended |= any(isinstance(event, TaskEnded) for event in events)
                            yield events
                if ended or not form.follow:
                    return
            except (aiohttp.ClientError, TimeoutError, Unavailable) as error:
                if heard_at is None or time.monotonic() - heard_at > COMES_BACK_WITHIN:
                    raise self._unreachable(error) from None
            await asyncio.sleep(0.25)

    async def aclose(self) -> None:
        await self._session.close()

    async def _ask(self, route: Route, *arguments: Any, **options: Any) -> Any:
        try:
            async with await self._send(route, *arguments, **options) as reply:
                return msgspec.json.decode(await reply.read(), type=route.reply)
        except (aiohttp.ClientError, TimeoutError) as error:
            raise self._unreachable(error) from None
        except msgspec.DecodeError as error:
            raise Invalid(f"What answers at {self._url} is not this Heeler: {error}.") from None

    async def _send(self, route: Route, *arguments: Any, **options: Any) -> aiohttp.ClientResponse:
        task_id = arguments[0] if route.names_a_task else ""
        if route.names_a_task and not task_id.isalnum():  # so it could be another path
            raise UnknownTask(task_id)
        url = self._url + route.path.format(id=task_id)
        if route.form is not None:
            options |= _filled_in(route, arguments[-1])
        reply = await self._session.request(route.method, url, allow_redirects=False, **options)
        if reply.status < 300:
            return reply
        try:
            why = msgspec.json.decode(await reply.read(), type=Problem).detail
        except msgspec.DecodeError:
            why = f"{self._url} answered {reply.status} {reply.reason}."
        if reply.status == 401:
            why = f"The daemon wants its token. Set {VARIABLE}, or run this in the daemon's folder."
        raise Unavailable(why) if reply.status in (429, 502, 503, 504) else Invalid(why)

    def _unreachable(self, error: Exception) -> Unavailable:
        if isinstance(error, Unavailable):
            return error
        return Unavailable(f"No answer from a daemon at {self._url}: {str(error) or 'timed out'}")


def _filled_in(route: Route, form: Form) -> dict[str, Any]:
    fields = msgspec.to_builtins(form)
    if route.method == "POST":
        return {"json": fields}
    return {
        "params": {name: str(it).lower() if type(it) is bool else it for name, it in fields.items()}
    }
