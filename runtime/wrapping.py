"""A tool as a plain function, for an agent that another framework runs.

Each call is a task of its own. What a task would remember between calls, its caps and its unknown
effects, is kept here for each conversation.
"""

import asyncio
import inspect
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable
from typing import Any, TypedDict
from weakref import WeakValueDictionary

import msgspec

from heeler.actors import wording
from heeler.actors.caps import Caps
from heeler.actors.errors import UnknownTask
from heeler.actors.records import CallRecord
from heeler.actors.task_state import TaskState
from heeler.actors.tool import BaseTool
from heeler.actors.values import to_json
from heeler.supervisors.options import check_names

OnCancel = Callable[[CallRecord], object]
"""Gets the record that a cancelled caller never sees."""

MAX_SESSIONS = 10_000
"""Past that, those that were used longest ago are forgotten."""


class WrapOptions(TypedDict, total=False):
    """Each function is called in the caller's thread and context, at every call."""

    session: Callable[[], Hashable]
    """Tells conversations apart. Without it, all calls of the function are one conversation."""
    user: str | Callable[[], str | None] | None
    key: Callable[[dict[str, Any]], str | None]
    """Of the arguments. A key that is given again returns the stored result."""


class Order(msgspec.Struct):
    """One call of the function."""

    args: dict[str, Any]
    session: Hashable
    user: str | None
    key: str | None


class Memory(msgspec.Struct):
    caps: Caps = msgspec.field(default_factory=Caps)
    unsettled: dict[str, CallRecord] = {}
    """By digest: the calls that may have taken effect, unknown to the model."""
    turns: WeakValueDictionary[str, asyncio.Lock] = msgspec.field(
        default_factory=WeakValueDictionary
    )


class Wrapped:
    def __init__(
        self,
        tool: BaseTool,
        options: WrapOptions,
        call: Callable[[Order, Caps, CallRecord | None, OnCancel], Awaitable[CallRecord]],
        look_up: Callable[[str], Awaitable[TaskState]],
    ) -> None:
        check_names(options, WrapOptions.__annotations__, "wrap() has no option")
        for name in ("session", "key"):
            if not callable(options.get(name, str)):
                raise TypeError(f"{name} must be a function, since it may differ for each call.")
        self._tool, self._options, self._call, self._look_up = tool, options, call, look_up
        self._memories: OrderedDict[Hashable, Memory] = OrderedDict()
        self._signature = inspect.Signature(
            [
                inspect.Parameter(name, _kind_at(place, tool), default=default, annotation=kind)
                for place, (name, kind, default) in enumerate(tool.signature.parameters)
            ],
            return_annotation=Any,
        )

    def dress[F: Callable[..., Any]](self, function: F) -> F:
        """Frameworks make their schema from these."""
        tool = self._tool
        function.__name__ = function.__qualname__ = tool.name
        function.__doc__ = tool.description or inspect.getdoc(getattr(tool, "function", None))
        function.__annotations__ = {it.name: it.type for it in tool.signature.parameters}
        vars(function)["__signature__"] = self._signature
        return function

    def order(self, *args: Any, **kwargs: Any) -> Order:
        given, options = dict(self._signature.bind(*args, **kwargs).arguments), self._options
        user, key = options.get("user"), options.get("key")
        session = options["session"]() if "session" in options else None
        return Order(given, session, user() if callable(user) else user, key and key(given))

    async def carry_out(self, order: Order) -> Any:
        """The tool's value, or else the text that Heeler would show a model."""
        memory = self._memory((order.user, order.session))
        if self._tool.effect in ("keyed", "write"):
            digest = self._digest(order.args)
            turn = memory.turns.setdefault(digest, asyncio.Lock())
            async with turn:  # an equal call has to know how this one went
                record = await self._change(order, memory, digest)
        else:
            record = await self._call(order, memory.caps, None, lambda _: None)
        if isinstance(record, str):
            return record
        if record.status == "completed" and record.source is None:
            return record.value
        return (await self._look_up(task_of(record))).conversation.exchange.results[1]

    async def _change(self, order: Order, memory: Memory, digest: str) -> CallRecord | str:
        await self._refresh(memory)
        tool, earlier = self._tool, memory.unsettled.get(digest)
        if earlier is not None and earlier.outcome == "done":
            del memory.unsettled[digest]
            return wording.labelled(to_json(earlier.value).decode(), _as_replay(earlier), tool, 0)
        repeats = earlier is not None and tool.effect == "keyed" and _tried_itself(earlier, tool)
        if memory.unsettled and not repeats:
            return wording.unsettled_text(next(iter(memory.unsettled.values())))

        def remember(unheard: CallRecord) -> None:
            if unheard.outcome in ("unknown", "done"):
                memory.unsettled.setdefault(digest, unheard)

        record = await self._call(order, memory.caps, earlier, remember)
        if record.status in ("completed", "degraded"):
            memory.unsettled.pop(digest, None)
        else:
            remember(record)
        return record

    def _memory(self, session: Hashable) -> Memory:
        memory = self._memories.setdefault(session, Memory())
        self._memories.move_to_end(session)
        if len(self._memories) > MAX_SESSIONS:
            self._memories.popitem(last=False)
        return memory

    def _digest(self, args: dict[str, Any]) -> str:
        json = to_json(args).decode()
        try:
            return self._tool.signature.digest(json, self._tool.check_arguments(json))
        except Exception:  # the call will say what is wrong with them
            return ""

    async def _refresh(self, memory: Memory) -> None:
        """Take in what a person has resolved since."""
        for digest, record in list(memory.unsettled.items()):
            try:
                result = (await self._look_up(task_of(record))).result("")
            except UnknownTask:
                result = None
            if result is not None and result.calls[0].outcome == "done":
                memory.unsettled[digest] = result.calls[0]
            elif result is None or result.calls[0].outcome != "unknown":
                memory.unsettled.pop(digest, None)


def task_of(record: CallRecord) -> str:
    return record.call_id.rpartition("-")[0]


def _tried_itself(record: CallRecord, tool: BaseTool) -> bool:
    """A key that went to a fallback means nothing to the tool itself."""
    return not any(record.key.endswith(f"-{it.name}") for it in tool.chain)


def _as_replay(record: CallRecord) -> CallRecord:
    return msgspec.structs.replace(record, source="replay")


def _kind_at(place: int, tool: BaseTool) -> Any:
    """A required parameter after an optional one can only be given by name."""
    required = [it.default is inspect.Parameter.empty for it in tool.signature.parameters]
    in_order = required[: place + 1] == sorted(required[: place + 1], reverse=True)
    return inspect.Parameter.POSITIONAL_OR_KEYWORD if in_order else inspect.Parameter.KEYWORD_ONLY
