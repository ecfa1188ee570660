"""An HTTP server on loopback, for tools to call."""

from contextlib import asynccontextmanager

from aiohttp import web


@asynccontextmanager
async def serving(handler, *, cancels=True):
    """Yields its URL. With `cancels`, a handler is cancelled when its client hangs up."""
    runner = web.ServerRunner(web.Server(handler, handler_cancellation=cancels), shutdown_timeout=1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()
