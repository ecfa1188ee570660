"""A keep-alive HTTP client that is light enough to share two cores with the server."""

import asyncio
from collections import deque
from contextlib import asynccontextmanager
from typing import NamedTuple

import httptools
import msgspec

TOKEN = "a-token-for-the-benchmarks"

_HEADERS = f"Host: 127.0.0.1\r\nAuthorization: Bearer {TOKEN}\r\n"


def get(path):
    return f"GET {path} HTTP/1.1\r\n{_HEADERS}\r\n".encode()


def submission(*, wait):
    body = msgspec.json.encode({"agent": "bench", "input": "go", "wait": wait})
    about = f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n"
    return f"POST /v1/tasks HTTP/1.1\r\n{_HEADERS}{about}\r\n".encode() + body


class Reply(NamedTuple):
    status: int
    headers: dict[bytes, bytes]
    body: bytes

    def checked(self, status=200):
        if self.status != status:
            raise AssertionError(f"Expected {status}, got {self.status}: {self.body}")
        return self.body

    def json(self, status=200):
        return msgspec.json.decode(self.checked(status))


class Client:
    """Uses its connections in turn, so that the server closes none for being idle."""

    def __init__(self):
        self.idle = deque()

    def send(self, request):
        """Writes at once, and gives the future of the reply."""
        return self.idle.popleft().send(request)


@asynccontextmanager
async def connected(port, connections):
    """The server has answered on every connection before this gives the client."""
    loop, client, transports = asyncio.get_running_loop(), Client(), []
    try:
        for _ in range(connections):
            transport, connection = await loop.create_connection(
                lambda: _Connection(client), "127.0.0.1", port
            )
            transports.append(transport)
            await connection.send(get("/healthz"))
        yield client
    finally:
        for transport in transports:
            transport.close()


class _Connection(asyncio.Protocol):
    def __init__(self, client):
        self._client = client
        self._parser = httptools.HttpResponseParser(self)

    def send(self, request):
        if self._transport.is_closing():
            raise ConnectionError("The server closed an idle connection")
        self._reply = asyncio.get_running_loop().create_future()
        self._headers, self._body = {}, []
        self._transport.write(request)
        return self._reply

    def connection_made(self, transport):
        self._transport = transport

    def connection_lost(self, error):
        if not self._reply.done():
            self._reply.set_exception(error or ConnectionError("The server hung up"))

    def data_received(self, data):
        self._parser.feed_data(data)

    def on_header(self, name, value):
        self._headers[name] = value

    def on_body(self, chunk):
        self._body.append(chunk)

    def on_message_complete(self):
        self._client.idle.append(self)
        status = self._parser.get_status_code()
        self._reply.set_result(Reply(status, self._headers, b"".join(self._body)))
