"""Declares an MCP server as a source of tools."""

import asyncio
import inspect
import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from importlib import import_module
from importlib.util import find_spec
from typing import Unpack
from urllib.parse import urlsplit

from heeler.actors.agent import ToolSource
from heeler.actors.tool import BaseTool, CallOptions, Effect
from heeler.actors.values import MAX_VALUE
from heeler.mcp.settings import Endpoint, Program, Selection
from heeler.supervisors.options import check_count, check_names, check_seconds, nearest
from heeler.supervisors.processes.commands import PathLike
lazy from heeler.mcp.connection import supervised
lazy from heeler.mcp.tools import make_tools
lazy from heeler.supervisors.static import Supervisor

_NEEDS_EXTRA = "MCPServer needs version 2 of the MCP SDK: pip install 'heeler[mcp]'"


class MCPServer(ToolSource):
    """The tools of an MCP server, for `Agent(tools=)`. Give either `command` or `url`.

    Each runtime connects on entry, and keeps the server connected. Any option of `tool` that is
    given here applies to all the tools whose effect it suits. Tools are named as the server
    names them, without `prefix`.

    Args:
        command: A stdio server. Its whole process tree dies with the runtime.
        env: Added to a clean environment.
        memory: Bytes that its tree may hold; half of the machine's by default.
        trust_cancel: Leave it running when it does not confirm that a cancelled call has stopped.
            That keeps its state and its other calls, but the work may go on.
        url: A streamable HTTP server.
        name: For the tree, logs and errors; the program's or host's by default.
        tools: The tools to offer; all by default.
        prefix: Put before each name that the model sees.
        effects: By tool. The default is "write".
        trusted: Let the server's annotations make a tool "read" or "keyed".
        harmless_errors: An error result means that nothing was changed, as `Reject` does.
        options: By tool, options of `tool` that override those for the whole server.
        startup: Seconds to start or reach the server and list its tools.
        max_reply: Bytes in one reply. A larger one fails its call.
    """

    def __init__(
        self,
        *,
        command: Sequence[PathLike] | None = None,
        env: Mapping[str, str] | None = None,
        cwd: PathLike | None = None,
        memory: int | None = None,
        trust_cancel: bool = False,
        url: str | None = None,
        headers: Mapping[str, str] | None = None,
        name: str | None = None,
        tools: Sequence[str] | None = None,
        prefix: str = "",
        effects: Mapping[str, Effect] | None = None,
        trusted: bool = False,
        harmless_errors: bool = False,
        options: Mapping[str, CallOptions] | None = None,
        startup: float = 30.0,
        max_reply: int = MAX_VALUE,
        **shared: Unpack[CallOptions],
    ) -> None:
        if find_spec("mcp") is None:
            raise ImportError(_NEEDS_EXTRA)
        own = inspect.getfullargspec(MCPServer.__init__).kwonlyargs
        check_names(shared, [*CallOptions.__annotations__, *own], "MCPServer has no option")
        check_seconds("startup", startup)
        check_count("max_reply", max_reply, least=1024)
        self.place: Program | Endpoint
        if command is not None and url is None:
            if headers is not None:
                raise TypeError("headers= is for a server with url=, not command=.")
            self.place = Program(command, env or {}, cwd, memory, trust_cancel)
            usual_name = os.path.basename(command[0])
        elif url is not None and command is None:
            if trust_cancel or (env, cwd, memory) != (None, None, None):
                raise TypeError("env=, cwd=, memory= and trust_cancel= need command=, not url=.")
            self.place = Endpoint(url, headers or {}, shared.get("connect_timeout", 5.0))
            usual_name = urlsplit(url).hostname or ""
        else:
            raise TypeError("MCPServer takes either command=[...] or url=..., and not both.")
        self.name = name or usual_name
        self.selection = Selection(
            tools, prefix, effects or {}, trusted, harmless_errors, shared, options or {}
        )
        self.startup = startup
        self.max_reply = max_reply
        self.secrets = tuple(dict.fromkeys(self.place.secrets()))
        self._connected: list[dict[str, BaseTool]] = []

    def __repr__(self) -> str:
        return f"<MCPServer {self.name!r}>"

    def tool(self, name: str) -> BaseTool:
        """One tool, for `runtime.call`, while exactly one runtime has this server."""
        if len(self._connected) != 1:
            raise RuntimeError(
                f"{self!r} is in {len(self._connected)} running runtimes, and tool() needs one. "
                "Put it in an agent's tools, and ask inside `async with Runtime([agent])`."
            )
        [offered] = self._connected
        if name not in offered:
            raise LookupError(f"{self!r} offers no tool {name!r}.{nearest(name, offered)}")
        return offered[name]

    @asynccontextmanager
    async def connect(self, root: Supervisor) -> AsyncIterator[Sequence[BaseTool]]:
        try:
            # The SDK takes about a second to load, which would hold up the host's loop.
            await asyncio.to_thread(import_module, "heeler.mcp.connection")
        except ImportError as error:
            raise ImportError(f"{_NEEDS_EXTRA} ({error})") from error
        async with supervised(self, root) as (link, listed):
            offered = make_tools(self, link, listed)
            self._connected.append(offered)
            try:
                yield list(offered.values())
            finally:
                self._connected.remove(offered)
