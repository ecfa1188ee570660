"""Starts a conversation that has grown too long again, from a shortened record of it.

No model writes the record, so it costs no request, cannot overflow itself, and invents nothing.
"""

from collections.abc import Iterator, Sequence

import msgspec

from heeler.actors import wording
from heeler.actors.events import Compacted
from heeler.actors.job import Job
from heeler.actors.model import Message, ToolCall, size_of
from heeler.actors.text import clip

_TRIES = 4
"""In a row, each smaller than the last."""
_CHARACTERS_PER_TOKEN = 3
_LEAST = 120
"""Characters of one text. An entry that cannot have these is left out whole."""

Entry = dict[str, str]


def tokens_of_next_request(job: Job) -> int:
    """The provider's count of the last exchange, and an estimate of what has been added."""
    state, exchange = job.state, job.state.conversation.exchange
    if state.context_tokens and exchange.reply is not None:
        added = sum(map(len, exchange.results.values()))
        return state.context_tokens + added // _CHARACTERS_PER_TOKEN
    return _size(job) // _CHARACTERS_PER_TOKEN


def compact_if_near(job: Job, limit: int) -> None:
    if (tokens := tokens_of_next_request(job)) > 0.8 * limit and not job.state.compactions:
        _compact(job, int(_size(job) * 0.4 * limit / tokens))


def compact_after_overflow(job: Job) -> bool:
    """False if that has been tried often enough, or nothing more can go."""
    tries = job.state.compactions
    return tries < _TRIES and _compact(job, _size(job) // (2 + tries))


def _size(job: Job) -> int:
    conversation = job.state.conversation
    return size_of(conversation.transcript()) + (
        0 if conversation.compacted else size_of(job.earlier)
    )


def _compact(job: Job, target: int) -> bool:
    state, before = job.state, _size(job)
    conversation, prompt = state.conversation, state.submitted.prompt
    standing = list(state.ledger.standing()) if state.ledger else []
    # Always from the original messages: a summary of a summary would lose the pairs.
    messages = [
        *job.earlier,
        *conversation.archive,
        *conversation.transcript()[conversation.compacted :],
    ]
    room = target - len(wording.summary([], 0, standing, prompt))
    entries = list(_entries(messages))
    lines = _fit(entries, room)
    summary = wording.summary(lines, len(entries) - len(lines), standing, prompt)
    if len(summary) < before:
        job.log.record(Compacted(summary, before))
    return len(summary) < before


def _entries(messages: Sequence[Message]) -> Iterator[Entry]:
    """A call and its result are one entry, so that neither is ever kept without the other."""
    calls: dict[str | None, ToolCall] = {}
    for message in messages:
        calls |= {call.id: call for call in message.tool_calls}
        if message.role == "tool":
            call = calls[message.tool_call_id]
            yield {"call": call.name, "arguments": call.arguments, "result": message.content}
        elif message.content:
            yield {message.role: message.content}


def _fit(entries: Sequence[Entry], room: int) -> list[str]:
    """The newest is cut the least. The others share the rest, and the oldest go first."""
    if not entries:
        return []
    newest = _line(entries[-1], max(room // 3, _LEAST))
    room, limit = room - len(newest), _LEAST
    while limit < room and sum(_length(it, 2 * limit) for it in entries[:-1]) <= room:
        limit *= 2
    lines = [newest] if room >= 0 else []
    for entry in reversed(entries[:-1]):
        if (room := room - len(line := _line(entry, limit)) - 1) < 0:
            break
        lines.append(line)
    return lines[::-1]


def _length(entry: Entry, limit: int) -> int:
    """With some slack for escapes."""
    return sum(len(name) + 8 + min(len(text), limit) * 11 // 10 for name, text in entry.items())


def _line(entry: Entry, limit: int) -> str:
    """As JSON, so that no result can pass for another entry, or for the user."""
    return msgspec.json.encode({name: clip(text, limit) for name, text in entry.items()}).decode()
