"""A model that plays a script."""

import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import nullcontext
from operator import attrgetter, countOf
from typing import Any

import msgspec

from heeler.actors.errors import ModelError
from heeler.actors.model import Message, Reply, Request, Respond, ToolCall

_role_of = attrgetter("role")


class Call:
    """A tool call in a script. A string for `args` is sent as it is, valid JSON or not."""

    def __init__(self, tool: str, args: Mapping[str, Any] | str | None = None) -> None:
        self.tool = tool
        self.args = {} if args is None else args
        self._json = args if isinstance(args, str) else msgspec.json.encode(self.args).decode()

    def __repr__(self) -> str:
        return f"Call({self.tool!r}, {self.args!r})"


Answer = str | Call | Sequence[Call] | Reply
Turn = Answer | Callable[[Request], Answer | Awaitable[Answer]]


class ScriptedModel:
    """A model that plays a script, or a function of the request.

    A turn is an answer, a call, a list of calls, or a function (plain or async) that returns one.
    The turn is picked by how many model replies the conversation holds, history included, so one
    model serves any number of tasks at once. With `stream`, its text also arrives as `model_text`.
    """

    name = "scripted"

    def __init__(
        self, script: Sequence[Turn] | Callable[[Request], Any], *, stream: bool = False
    ) -> None:
        self._stream = stream
        if isinstance(script, (str, Call)):
            raise TypeError(f"A script is a list of turns: write ScriptedModel([{script!r}]).")
        self._function = script if callable(script) else None
        turns = () if callable(script) else script
        self._turns = [turn if callable(turn) else _reply(turn, n) for n, turn in enumerate(turns)]

    def connect(self) -> nullcontext[Respond]:
        return nullcontext(self._respond_in_pieces if self._stream else self._respond)

    async def _respond_in_pieces(self, request: Request) -> Reply:
        reply = await self._respond(request)
        request.on_text(reply.message.content)
        return reply

    async def _respond(self, request: Request) -> Reply:
        replies = countOf(map(_role_of, request.messages), "assistant")
        try:
            turn = self._function or self._turns[replies]
        except IndexError:
            message = f"The script has {len(self._turns)} turns, and all have been played."
            raise ModelError("script_ended", message) from None
        if isinstance(turn, Reply):
            return turn
        answer = turn(request)
        return _reply(await answer if inspect.isawaitable(answer) else answer, replies)


def _reply(answer: object, turn: int) -> Reply:
    if isinstance(answer, Reply):
        return answer
    if isinstance(answer, str):
        return Reply(Message("assistant", answer))
    calls: Sequence[Any] = answer if isinstance(answer, (list, tuple)) else [answer]
    if not all(isinstance(call, Call) for call in calls):
        raise TypeError(f"A turn is a string, a Call or a list of Calls; got {answer!r}.")
    asked = (ToolCall(f"call_{turn}_{n}", call.tool, call._json) for n, call in enumerate(calls))
    return Reply(Message("assistant", "", tuple(asked)))
