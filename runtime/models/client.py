"""What the clients of all wire formats have in common: a key, settings and a connection."""

import os
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import msgspec

from heeler.actors.model import Reply, Request, Respond
from heeler.models.draft import Stream
from heeler.models.endpoint import Endpoint
from heeler.models.transcript import Transcript, Transcripts
lazy from heeler.models.transport import Transport


class Provider(msgspec.Struct, frozen=True):
    name: str
    base_url: str
    key_variable: str

    def owns(self, base_url: str) -> bool:
        """Whether the scheme and host are the provider's own."""
        return urlsplit(base_url)[:2] == urlsplit(self.base_url)[:2]


OPENAI = Provider("openai", "https://api.openai.com/v1", "OPENAI_API_KEY")
ANTHROPIC = Provider("anthropic", "https://api.anthropic.com/v1", "ANTHROPIC_API_KEY")


class Client(ABC):
    """A model behind a streamed POST. A setting of None is not sent."""

    def __init__(
        self,
        name: str,
        *,
        provider: Provider,
        base_url: str,
        path: str,
        api_key: str | None,
        settings: Mapping[str, Any],
        headers: Mapping[str, str],
        connect_timeout: float,
        read_timeout: float,
    ) -> None:
        self.name = name
        self.provider = provider.name
        self._key_variable = provider.key_variable
        is_own = provider.owns(base_url)
        key = (api_key or (os.environ.get(provider.key_variable, "") if is_own else "")).strip()
        sent = {"authorization": f"Bearer {key}"} if key else {}
        sent.update((header.lower(), value) for header, value in headers.items())
        self._lacks_key = is_own and sent.keys().isdisjoint(("authorization", "x-api-key"))
        self._endpoint = Endpoint(
            base_url, path, headers=sent, connect_timeout=connect_timeout, read_timeout=read_timeout
        )
        settings = {"model": name, "stream": True, **settings}
        self._settings = {field: value for field, value in settings.items() if value is not None}
        self._provider_tools = tuple(self._settings.pop("tools", ()))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r}, host={self._endpoint.host!r})"

    @property
    def secrets(self) -> tuple[str, ...]:
        """The key, header values that look secret, and the URL's password."""
        return self._endpoint.secrets

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Respond]:
        if self._lacks_key:
            raise ValueError(
                f"{self!r} has no key. Set {self._key_variable}, or pass api_key= or "
                "another base_url=."
            )
        async with Transport.open(self._endpoint) as transport:
            yield partial(self._respond, transport.stream, Transcripts())

    async def _respond(self, stream: Stream, recent: Transcripts, request: Request) -> Reply:
        transcript = recent.take(request) or self._begin(request)
        transcript.grow_to(request.messages)
        reply = await self._ask(stream, request, transcript)
        if reply.message.tool_calls:
            recent.keep(request, transcript)
        return reply

    @abstractmethod
    def _begin(self, request: Request) -> Transcript:
        """One that has no messages yet."""

    @abstractmethod
    async def _ask(self, stream: Stream, request: Request, transcript: Transcript) -> Reply: ...

    def _body(self, request: Request, tools: Sequence[object], no_calls: object) -> dict[str, Any]:
        """All but the conversation. `no_calls` is the `tool_choice` that forbids calls."""
        body = self._settings.copy()
        if tools or self._provider_tools:
            # Listed even when forbidden: caches and signed thinking depend on them.
            body["tools"] = [*self._provider_tools, *tools]
            if not request.may_call_tools:
                body["tool_choice"] = no_calls
        return body
