"""Makes one try of an MCP tool, and says what its failure means."""

from functools import partial

import mcp
import msgspec
from mcp import types
from mcp.shared.exceptions import ConnectionClosedError

from heeler.actors.faults import is_fault_status
from heeler.actors.secrets import Secrets
from heeler.actors.text import clean, clip, without_addresses
from heeler.actors.tries import Try
from heeler.actors.values import Value, encode_value
from heeler.actors.verdict import Failure
from heeler.mcp.content import text_of, value_of
from heeler.mcp.exchange import CURRENT, Exchange, Wire
from heeler.mcp.link import Link, Session
from heeler.mcp.settings import Program
lazy from heeler.mcp.server import MCPServer

KEY = "heeler/idempotency-key"
"""Where a `keyed` tool finds its key, in the request's `_meta`."""

_MAX_MESSAGE = 2_000
_REFUSALS = (types.METHOD_NOT_FOUND, types.INVALID_PARAMS)
_RESTARTED = "The MCP server has had to restart, so any state that it held is lost."
_RECONNECTED = "The session with the MCP server has ended, so any state that it held may be lost."
_DOWN = Failure("unavailable", "server", "The MCP server is down.", fault=True, harmless=True)


class Caller:
    """The runner of one tool."""

    def __init__(self, server: MCPServer, link: Link, name: str) -> None:
        self._server = server
        self._link = link
        self._name = name
        self._local = isinstance(server.place, Program)

    async def __call__(self, this: Try, /) -> Value | Failure:
        link, task_id = self._link, this.invoke.task_id
        if (session := link.session) is None:
            this.wait()  # a restart is not charged to the tool
            if (session := await link.wait()) is None:
                return _DOWN
        if not this.begin():
            return this.timeout()
        link.note_use(task_id)
        exchange = Exchange(session.wire, partial(self._tell_of_loss, this))
        this.scope.hold(exchange)
        token = CURRENT.set(exchange)
        link.busy += 1
        try:
            answer = await self._ask(session, exchange, this)
        except BaseException:
            self._doubt(session)  # old servers do not survive a cancelled call
            raise
        finally:
            link.busy -= 1
            CURRENT.reset(token)
            self._tell_of_loss(this)
            if not session.wire.at_work(exchange):
                this.scope.release(exchange)
        if this.note and isinstance(answer, Value):  # a failure may be retried, and go unseen
            link.note_told(task_id)
        return answer

    async def _ask(self, session: Session, exchange: Exchange, this: Try) -> Value | Failure:
        meta = types.RequestParamsMeta()
        if this.tool.effect == "keyed":
            meta[KEY] = this.invoke.key  # type: ignore[literal-required]
        arguments = msgspec.json.decode(this.invoke.arguments)
        try:
            result = await session.sdk.call_tool(self._name, arguments, meta=meta or None)
        except mcp.MCPError as error:
            failure = self._failure_of(error, exchange, session.wire)
            if failure.stage not in ("tool", "http"):
                self._doubt(session)
            return failure
        except (ValueError, RuntimeError) as error:  # a malformed result, or a question for a user
            return Failure("tool_error", "tool", self._tidy(str(error)))
        if result.is_error:
            return self._error_result(text_of(result))
        return encode_value(value_of(result))

    def _failure_of(self, error: mcp.MCPError, exchange: Exchange, wire: Wire) -> Failure:
        status, said = exchange.status, self._tidy(error.message)
        if exchange.oversize:
            limit = self._server.max_reply
            return Failure("reply_too_large", "tool", f"The reply has more than {limit:,} bytes.")
        if isinstance(error, ConnectionClosedError):
            message = f"The MCP server {wire.lost or 'could not be reached, or broke off'}."
            # Dying for another call's sake says nothing about this tool, or to its breaker.
            stage = "keeper" if wire.killed_by_us else "process" if self._local else "connect"
            code = "crashed" if self._local else "connection_error"
            harmless = not exchange.reached
            return Failure(code, stage, without_addresses(message), fault=True, harmless=harmless)
        if exchange.in_session and status in (400, 404):  # the protocol says 404, and many say 400
            message = f"The MCP server refused the request or its session, with status {status}."
            return Failure("connection_error", "connect", message, fault=True, harmless=True)
        refused = 400 <= status < 500 and status != 408
        if status >= 400:
            said = f"HTTP status {status}: {said}"
        if is_fault_status(status):
            code, after = "rate_limited" if status == 429 else "server_error", exchange.retry_after
            return Failure(code, "http", said, fault=True, harmless=refused, retry_after=after)
        if refused or error.code in _REFUSALS:
            return Failure("rejected", "tool", said, harmless=True)
        return Failure("tool_error", "tool", said)

    def _error_result(self, text: str) -> Failure:
        """Servers report any exception this way, even one that came after the effect."""
        message = self._tidy(text) or "The tool reported an error."
        if self._server.selection.harmless_errors:
            return Failure("rejected", "tool", message, harmless=True)
        return Failure("tool_error", "tool", message)

    def _doubt(self, session: Session) -> None:
        if session.wire.lost is None:
            self._link.doubt()

    def _tell_of_loss(self, this: Try) -> None:
        if self._link.has_news_for(this.invoke.task_id):
            this.note = _RESTARTED if self._local else _RECONNECTED

    def _tidy(self, text: str) -> str:
        text = Secrets(self._server.secrets).hide(text).partition("Traceback (most recent call")[0]
        return without_addresses(clip(clean(text), _MAX_MESSAGE)).strip()
