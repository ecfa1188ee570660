"""A journal that lasts as long as its runtime."""

from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Collection, Sequence
from contextlib import nullcontext
from heapq import nlargest
from itertools import count, takewhile
from typing import Unpack

from heeler.actors.store import MAX_TURNS, Entry, Selection, TaskSummary

KEEP_BYTES = 256 * 2**20
"""Of the events of finished tasks. Past that, the tasks that ended first are forgotten."""


class MemoryStore:
    def __init__(self, keep_bytes: int = KEEP_BYTES) -> None:
        self._logs: dict[str, tuple[Entry, ...] | list[Entry]] = {}
        self._finished: OrderedDict[str, int] = OrderedDict()
        """With their sizes."""
        self._room = keep_bytes
        self._keys: dict[tuple[str, str | None, str], str] = {}
        self._sessions: dict[tuple[str, str | None, str], list[str]] = {}
        self._tokens = count(1)

    async def append(self, entries: Sequence[Entry]) -> Collection[int]:
        return [place for place, entry in enumerate(entries) if not self.append_now(entry)]

    def append_now(self, entry: Entry) -> bool:
        log, head = self._logs.get(entry.task_id), entry.heading
        if log is None:
            if entry.first_seq > 1:
                return False  # the task has been forgotten
            if head.key is not None:
                holder = self._keys.setdefault((head.agent, head.user, head.key), entry.task_id)
                if holder != entry.task_id:
                    return False
            if head.session is not None:
                turns = self._sessions.setdefault((head.agent, head.user, head.session), [])
                turns.append(entry.task_id)
        elif entry.version < log[-1].version or (
            entry.claimant and entry.first_seq not in (1, log[-1].last_seq + 1)
        ):
            return False
        if isinstance(log, tuple):  # a finished task has more to say
            self._room += self._finished.pop(entry.task_id)
        log = log if isinstance(log, list) else list(log or ())
        if log and log[-1].first_seq == entry.first_seq:
            log.pop()
        log.append(entry)
        # The garbage collector has to visit a list for ever, but not a tuple of these.
        self._logs[entry.task_id] = log if entry.needs == "owner" else tuple(log)
        if entry.needs != "owner":
            self._retire(entry.task_id, sum([len(each.lines) for each in log]))
        return True

    async def read(self, task_id: str, after: int) -> list[bytes]:
        log = self._logs.get(task_id, ())
        start = bisect_right(log, after, key=lambda entry: entry.last_seq)
        return [entry.lines for entry in log[start : start + 64]]

    async def summary(self, task_id: str) -> TaskSummary | None:
        return _summarise(self._logs[task_id][-1]) if task_id in self._logs else None

    async def summaries(self, limit: int, **only: Unpack[Selection]) -> list[TaskSummary]:
        latest = (log[-1] for log in self._logs.values())
        before, status, needs = only.get("before") or "~", only.get("status"), only.get("needs")
        wanted = (
            entry
            for entry in latest
            if entry.task_id < before
            and status in (None, entry.status)
            and needs in (None, entry.needs)
            and not (only.get("unsettled") and entry.needs == "nothing")
        )
        return list(map(_summarise, nlargest(limit, wanted, key=lambda entry: entry.task_id)))

    async def find(self, agent: str, user: str | None, key: str) -> str | None:
        return self._keys.get((agent, user, key))

    async def turns_before(self, task_id: str) -> list[tuple[str, bool]]:
        head = self._logs[task_id][-1].heading
        turns = self._sessions[head.agent, head.user, head.session or ""]
        earlier = turns[: turns.index(task_id)][: -MAX_TURNS - 1 : -1]
        return [(each, self._logs[each][-1].ended_at is not None) for each in earlier]

    async def prune(self, agents: Collection[str], ended_before: float) -> int:
        latest = (self._logs[task_id][-1] for task_id in self._finished)
        old = takewhile(lambda entry: (entry.ended_at or 0) < ended_before, latest)
        doomed = [it.task_id for it in old if it.heading.agent in agents and self._is_done_with(it)]
        for task_id in doomed:
            self._forget(task_id)
        return len(doomed)

    async def lock(self, name: str, owner: str, task_id: str) -> int | None:
        return next(self._tokens)  # there is one owner, and it keeps its own calls apart

    async def unlock(self, name: str, owner: str) -> None:
        pass

    async def probe(self) -> None:
        pass

    def paused(self) -> nullcontext[None]:
        return nullcontext()

    async def aclose(self) -> None:
        pass

    def _is_done_with(self, entry: Entry) -> bool:
        root = self._logs.get(entry.heading.root or "")
        return entry.needs == "nothing" and (root is None or root[-1].needs == "nothing")

    def _retire(self, task_id: str, size: int) -> None:
        self._finished[task_id] = size
        self._room -= size
        while self._room < 0 and len(self._finished) > 1:
            self._forget(next(iter(self._finished)))

    def _forget(self, task_id: str) -> None:
        self._room += self._finished.pop(task_id)
        head = self._logs.pop(task_id)[-1].heading
        if head.key is not None:
            del self._keys[head.agent, head.user, head.key]
        if head.session is not None:
            self._sessions[name := (head.agent, head.user, head.session)].remove(task_id)
            if not self._sessions[name]:
                del self._sessions[name]


def _summarise(entry: Entry) -> TaskSummary:
    heading = entry.heading
    return TaskSummary(
        entry.task_id,
        heading.agent,
        heading.user,
        heading.prompt,
        entry.status,
        heading.submitted_at,
        entry.ended_at,
        entry.needs,
    )
