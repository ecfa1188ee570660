"""A TCP proxy on loopback, which stands for a network that can fail."""

import asyncio
from contextlib import asynccontextmanager, suppress
from urllib.parse import urlsplit


class Proxy:
    url: str

    def __init__(self, port):
        self._port = port
        self._refusing = self._stalling = False
        self._connections = {}
        """The task of each, and the event that is set while its bytes may pass."""

    def cut(self):
        """Close every connection, and each new one."""
        self._refusing = True
        for task in self._connections:
            task.cancel()

    def stall(self, *, new_ones=True):
        """Hold all bytes back, and tell neither end."""
        self._stalling = new_ones
        for flowing in self._connections.values():
            flowing.clear()

    def mend(self):
        """What was held back arrives now, even if its sender has hung up since."""
        self._refusing = self._stalling = False
        for flowing in self._connections.values():
            flowing.set()

    def _accept(self, reader, writer):
        if self._refusing:
            return writer.transport.abort()
        flowing = asyncio.Event()
        if not self._stalling:
            flowing.set()
        task = asyncio.create_task(self._relay(reader, writer, flowing))
        self._connections[task] = flowing
        task.add_done_callback(self._connections.pop)
        task.add_done_callback(lambda _: writer.close())

    async def _relay(self, reader, writer, flowing):
        with suppress(OSError):
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._port)
            try:
                there, back = _pump(reader, far_writer, flowing), _pump(far_reader, writer, flowing)
                await asyncio.gather(there, back)
            finally:
                far_writer.close()


async def _pump(reader, writer, flowing):
    with suppress(OSError):
        while data := await reader.read(2**16):
            await flowing.wait()
            writer.write(data)
            await writer.drain()
    await flowing.wait()
    writer.close()


@asynccontextmanager
async def proxy_to(url):
    """`url` is of a server on 127.0.0.1."""
    proxy = Proxy(port := urlsplit(url).port)
    async with await asyncio.start_server(proxy._accept, "127.0.0.1", 0) as server:
        proxy.url = url.replace(f":{port}", f":{server.sockets[0].getsockname()[1]}")
        try:
            yield proxy
        finally:
            proxy.cut()
            await asyncio.gather(*proxy._connections, return_exceptions=True)
