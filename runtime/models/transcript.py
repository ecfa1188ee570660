"""A conversation as the body of a request, in which each message is encoded only once. Pure."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from heeler.actors.cache import Cache
from heeler.actors.model import Message, Request
from heeler.actors.values import to_json
from heeler.models.mending import CALL_ID, mend
from heeler.models.native import Origin

MAX_KEPT = 1_000
MAX_KEPT_BYTES = 32 * 2**20


class Transcript:
    """`encode` gets each batch of new messages, mended. All but the first begin with a reply."""

    def __init__(
        self,
        settings: dict[str, Any],
        field: str,
        encode: Callable[[list[Message]], Sequence[object]],
        *,
        opening: Sequence[object] = (),
        origin: Origin | None = None,
        valid_id: re.Pattern[str] = CALL_ID,
    ) -> None:
        """The conversation goes in `field`, after `opening`. `settings` is all the rest."""
        settings.pop(field, None)
        self._json = bytearray(to_json({**settings, field: opening}).removesuffix(b"]}"))
        self._encode = encode
        self._valid_id = valid_id
        self._call_ids: set[str] = set()
        self.origin = origin
        self.messages: tuple[Message, ...] = ()

    @property
    def size(self) -> int:
        return len(self._json)

    def grow_to(self, messages: tuple[Message, ...]) -> None:
        new = mend(messages[len(self.messages) :], self._valid_id, self._call_ids)
        self._json += self._continued(self._encode(new))
        self.messages = messages

    def body(self, *more: object) -> bytes:
        """With `more` at the end of the conversation, this once."""
        return b"".join((self._json, self._continued(more), b"]}"))

    def _continued(self, items: Sequence[object]) -> bytes:
        if not items:
            return b""
        return (b"" if self._json.endswith(b"[") else b",") + to_json(items)[1:-1]


class Transcripts:
    """Those of the tasks that are running calls, and so will ask again.

    Nothing says when a task has stopped for good, so the oldest make room. That costs only time.
    """

    def __init__(self) -> None:
        self._kept: Cache[int, tuple[object, Transcript]] = Cache(MAX_KEPT_BYTES, MAX_KEPT)
        """By the identity of the last message."""

    def keep(self, request: Request, transcript: Transcript) -> None:
        # After a reply at the very end, mending adds a message that the next request will lack.
        if request.messages and request.messages[-1].role != "assistant":
            key = id(request.messages[-1])  # which the transcript keeps from being used again
            self._kept.put(key, (_setting_of(request), transcript), transcript.size)

    def take(self, request: Request) -> Transcript | None:
        """The one that the request continues, with a reply that made calls and their results."""
        messages = request.messages
        reply = len(messages) - 1
        while reply > 0 and messages[reply].role != "assistant":
            reply -= 1
        if (
            reply > 0
            and messages[reply].tool_calls
            and (kept := self._kept.pop(id(messages[reply - 1])))
        ):
            setting, transcript = kept
            if setting == _setting_of(request) and transcript.messages == messages[:reply]:
                return transcript
        return None


def _setting_of(request: Request) -> object:
    return request.instructions, request.tools, request.may_call_tools
