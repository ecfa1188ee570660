"""Declares an HTTP endpoint as a tool."""

import inspect
import keyword
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, TypedDict, Unpack, get_args

import msgspec
lazy import aiohttp
lazy from aiohttp import ClientResponse
lazy from yarl import URL

from heeler.actors.context import Context
from heeler.actors.errors import Reject, Retry
from heeler.actors.faults import retry_after
from heeler.actors.function_tool import Tool
from heeler.actors.model import ToolSpec
from heeler.actors.tool import CallOptions, Effect
from heeler.mcp.settings import Endpoint
from heeler.supervisors.options import check_choice, check_names
from heeler.web_request import SLOT, Method, Place, UrlTemplate

_REQUIRED = inspect.Parameter.empty


class Param(TypedDict, total=False):
    type: Any
    """Any that a tool's parameter may have; `str` by default."""
    description: str
    default: Any
    """With None, it is not sent unless the model gives it."""
    place: Place
    sent_as: str
    """Its name in the request, for one such as "from" or "page-size"."""


class HttpTool(Tool[..., Any]):
    def __init__(
        self,
        name: str,
        url: str,
        effect: Effect,
        method: Method,
        headers: Mapping[str, str],
        params: Mapping[str, Any],
        options: CallOptions,
    ) -> None:
        check_choice("method", method, get_args(Method))
        self.method = method
        self._url = UrlTemplate(url)
        self.secrets = tuple(Endpoint(url, headers, 0).secrets())
        self._headers = dict(headers)
        given = {**dict.fromkeys(self._url.slots, str), **params}
        self._params = {key: self._checked(key, it) for key, it in given.items()}
        for header, value in headers.items():
            if header.lower() == "idempotency-key":
                raise ValueError("A fixed Idempotency-Key would make all calls count as one.")
            if self._params.keys() & SLOT.findall(value):
                raise ValueError(f"Header {header!r}: the model's text cannot go in a header.")

        async def send(ctx: Context, **arguments: Any) -> object:
            return await self._send(ctx, msgspec.to_builtins(arguments))

        vars(send)["__signature__"] = _signature(self._params)
        super().__init__(send, name, effect, None, None, options)

    def spec(self) -> ToolSpec:
        described = {
            key: it["description"] for key, it in self._params.items() if "description" in it
        }
        return ToolSpec(self.name, self.description or "", self.signature.schema(described))

    def check_arguments(self, json: str) -> dict[str, Any]:
        arguments = super().check_arguments(json)
        self._url.fill(msgspec.to_builtins(arguments), {})
        return arguments

    def _checked(self, name: str, given: Any) -> Param:
        param: Any = dict(given) if isinstance(given, Mapping) else {"type": given}
        check_names(param, Param.__annotations__, f"Parameter {name!r} has no option")
        if not name.isidentifier() or keyword.iskeyword(name) or name == "ctx":
            raise ValueError(f"{name!r} cannot name a parameter. Choose another, with sent_as.")
        if name not in self._url.slots:
            param.setdefault("place", "body" if self.method.startswith("P") else "query")
            check_choice("place", param["place"], get_args(Place))
        elif param.keys() & {"place", "sent_as"} or param.get("default", _REQUIRED) is None:
            raise ValueError(f"{name!r} is in the URL: it cannot be left out, moved or renamed.")
        checked: Param = param
        return checked

    def _placed(self, place: Place, arguments: Mapping[str, Any]) -> dict[str, Any]:
        return {
            param.get("sent_as", name): arguments[name]
            for name, param in self._params.items()
            if param.get("place") == place and arguments[name] is not None
        }

    async def _send(self, ctx: Context, arguments: Mapping[str, Any]) -> object:
        rest = self._url.fill(arguments, self._placed("query", arguments))
        has_body = any(it.get("place") == "body" for it in self._params.values())
        try:
            response = await ctx.http.request(
                self.method,
                URL(f"{URL(self._url.origin)}{rest}", encoded=True),
                headers=self._headers,
                json=self._placed("body", arguments) if has_body else None,
                allow_redirects=False,
            )
        except (aiohttp.ClientError, TimeoutError) as error:
            if self.effect != "read" and (harmless := _if_nothing_happened(error)):
                raise harmless from error
            raise
        return await self._read(response)

    async def _read(self, response: ClientResponse) -> object:
        status = f"HTTP {response.status}"
        if 300 <= response.status < 400:
            # A server may redirect once it has done the work, so this is no refusal.
            raise RuntimeError(f"{status}: a redirect, which is not followed.")
        text = await response.text(errors="replace")
        if response.status >= 400:
            raise Reject(f"{status}: {text}".removesuffix(": "))
        if response.content_type.endswith("json"):
            with suppress(ValueError, RecursionError):
                return msgspec.json.decode(text)
        return text or f"{status}, with no content."


def http_tool(
    name: str,
    url: str,
    *,
    effect: Effect,
    method: Method | None = None,
    headers: Mapping[str, str] | None = None,
    params: Mapping[str, Any] | None = None,
    **options: Unpack[CallOptions],
) -> HttpTool:
    """Declare an HTTP endpoint as a tool. Each "{name}" in the URL is an argument from the model.

    The result is the reply's JSON or text. A 4xx is an answer, and redirects are not followed.

    Args:
        method: "GET" for a `read` tool and otherwise "POST", by default.
        params: By name, a type or a dict of `type`, `description`, `default`, `place` and
            `sent_as`. Those not in the URL go in a JSON body with POST, PUT and PATCH, and
            otherwise in the query.
    """
    method = method or ("GET" if effect == "read" else "POST")
    return HttpTool(name, url, effect, method, headers or {}, params or {}, options)


def _if_nothing_happened(error: Exception) -> Exception | None:
    if isinstance(error, aiohttp.ClientSSLError):
        return Reject("No secure connection could be made, so nothing was sent.")
    if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
        return Retry("No connection could be made, so nothing was sent.")
    if isinstance(error, aiohttp.ClientResponseError) and error.status == 429:
        return Retry("HTTP 429: too many requests.", after=retry_after(error.headers or {}))
    return None


def _signature(params: Mapping[str, Param]) -> inspect.Signature:
    make = inspect.Parameter
    parameters = [make("ctx", make.POSITIONAL_OR_KEYWORD, annotation=Context)]
    for name, param in params.items():
        kind, default = param.get("type", str), param.get("default", _REQUIRED)
        kind = kind | None if default is None else kind
        parameters.append(make(name, make.KEYWORD_ONLY, default=default, annotation=kind))
    return inspect.Signature(parameters)
