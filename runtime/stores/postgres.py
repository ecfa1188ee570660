"""The journal in PostgreSQL: what each method of a store asks of it."""

import asyncio
import re
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from hashlib import sha256
from typing import Any, Self, Unpack

import msgspec
import psycopg

from heeler.actors.store import (
    MAX_TURNS,
    UNFINISHED,
    Entry,
    HeldLock,
    Owner,
    Selection,
    TaskSummary,
)
from heeler.actors.text import clean
from heeler.actors.words import Word, decode_word
from heeler.stores.postgres_line import PATIENCE, Line, Server, bounded
from heeler.stores.postgres_setup import check_url, prepare
from heeler.stores.sqlite_schema import TROUBLED
from heeler.stores.together import Together

_BYTES_AT_ONCE = 128 * 2**20
_ROWS_AT_ONCE = 200
_FOR_LAST_READS = 2.0
_CLOCK = "extract(epoch FROM clock_timestamp())::float8"
_PLAIN_NAME = re.compile(r"[\w.-]{1,30}", re.ASCII)

_SUMMARY = 'SELECT id, agent, "user", prompt, status, submitted_at, ended_at, needs FROM tasks'
# An array may hold 1 GB.
_READ = """
SELECT array(
    SELECT lines FROM (
        SELECT first_seq, lines,
            sum(length(lines)) OVER (ORDER BY first_seq ROWS UNBOUNDED PRECEDING) AS so_far
        FROM events WHERE task_id = asked.id AND last_seq > after AND first_seq >= coalesce(
            (SELECT max(first_seq) FROM events WHERE task_id = asked.id AND first_seq <= after), 0
        ) ORDER BY first_seq LIMIT 64
    ) AS next WHERE so_far - length(lines) < 16 * 2^20 ORDER BY first_seq
) FROM unnest(%b::text[], %b::bigint[]) WITH ORDINALITY AS asked (id, after, place) ORDER BY place
"""
_MOVED = """
SELECT marks.key FROM json_each_text(%s::json) AS marks WHERE NOT EXISTS (
    SELECT FROM tasks WHERE id = marks.key AND ended_at IS NULL AND last_seq <= marks.value::bigint
    OFFSET 0
)
"""
_TURNS_BEFORE = """
SELECT earlier.id, earlier.ended_at IS NOT NULL FROM tasks AS mine
JOIN tasks AS earlier ON earlier.session = mine.session AND earlier.place < mine.place
WHERE mine.id = %s ORDER BY earlier.place DESC LIMIT %s
"""
_PRUNE = """
WITH pruned AS (
    DELETE FROM tasks WHERE id IN (
        SELECT id FROM tasks AS old
        WHERE id < %s AND ended_at < %s AND agent = ANY(%s) AND needs = 'nothing'
        AND NOT EXISTS (SELECT FROM tasks WHERE id = old.root AND needs != 'nothing')
        LIMIT %s FOR UPDATE SKIP LOCKED
    ) RETURNING id
), their_events AS (DELETE FROM events WHERE task_id IN (SELECT id FROM pruned))
SELECT count(*) FROM pruned
"""
_OWNERS = """
SELECT about, extract(epoch FROM last_heartbeat + lease)::float8
FROM owners JOIN procrastinate_workers ON procrastinate_workers.id = worker ORDER BY worker
"""
_URGENT = """
SELECT id FROM (
    SELECT * FROM tasks WHERE needs = 'adoption' AND due_at <= %s
    UNION SELECT tasks.* FROM words JOIN tasks ON id = task_id
    WHERE starts_with(subject, 'Cancel ') AND needs = 'adoption'
) AS urgent WHERE last_seq = 1 OR queue = ANY(%s) LIMIT %s
"""
_QUEUED = """
SELECT count(*) FROM (
    SELECT FROM tasks WHERE needs = 'adoption' AND (%s OR queue = ANY(%s)) LIMIT %s
) AS counted
"""
_SHARE_TRIPS = """
WITH shared AS (
    INSERT INTO trips SELECT key, value::float8 FROM json_each_text(%s::json) ORDER BY key
    ON CONFLICT (name) DO UPDATE SET until = greatest(trips.until, excluded.until)
) SELECT name, until FROM trips WHERE until > extract(epoch FROM now())
"""


class PostgresStore:
    """A heartbeat, a commit, a chore and a read each have a line, so none waits for another."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._heartbeats = Line(server, silence=2.0, patient=False)
        self._commits, self._chores, self._reads = Line(server), Line(server), Line(server)
        self._logs = Together(self._read_all)
        self._summaries = Together(self._summarise_all)
        self._owner = ""
        self._heard_all_up_to = 0
        self._ahead = time.time() - time.monotonic()

    @classmethod
    async def open(cls, url: str, *, create: bool) -> Self:
        check_url(url)
        store = cls(server := Server(url))
        try:
            await prepare(store._chores, server, create)
            await store._with_clock(store._chores, "true")
        except BaseException:
            await store.aclose()
            raise
        server.patience = PATIENCE  # only now: a wrong address or password is told at once
        return store

    def now(self) -> float:
        return time.monotonic() + self._ahead

    async def append(self, entries: Sequence[Entry]) -> Collection[int]:
        refused: list[int] = []
        for start, some in _in_parts(entries):
            fields, lines = _json([*map(_fields_of, some)]), [entry.lines for entry in some]
            statement = "SELECT * FROM append(%s, %s::json, %b)"
            rows = await self._commits.run(statement, self._owner, fields, lines)
            refused += [start + place for (place,) in rows]
        return refused

    async def read(self, task_id: str, after: int) -> list[bytes]:
        return await self._logs.ask((clean(task_id), min(after, 2**31)))

    async def summary(self, task_id: str) -> TaskSummary | None:
        return await self._summaries.ask(clean(task_id))

    async def summaries(self, limit: int, **only: Unpack[Selection]) -> list[TaskSummary]:
        status, needs = only.get("status"), only.get("needs")
        tests, values = ["id < %s"], [clean(only.get("before") or "~")]
        for column, wanted in {"status": status, "needs": needs}.items():
            if wanted is not None:
                # Without statistics the planner takes any `=` to be rare, and sorts every task.
                usual = wanted in ("completed", "nothing")
                tests.append(f"CASE {column} WHEN %s THEN true END" if usual else f"{column} = %s")
                values.append(wanted)
        if only.get("unsettled") or status in UNFINISHED or needs not in (None, "nothing"):
            tests.append("needs != 'nothing'")
        elif status not in (None, "completed"):
            tests.append(TROUBLED)
        query = f"{_SUMMARY} WHERE {' AND '.join(tests)} ORDER BY id DESC LIMIT %s"
        return [TaskSummary(*row) for row in await self._reads.run(query, *values, limit)]

    async def find(self, agent: str, user: str | None, key: str) -> str | None:
        rows = await self._reads.run(
            "SELECT id FROM tasks WHERE key = %s", _digest(agent, user, key)
        )
        return rows[0][0] if rows else None

    async def turns_before(self, task_id: str) -> list[tuple[str, bool]]:
        return await self._reads.run(_TURNS_BEFORE, task_id, MAX_TURNS)

    async def moved(self, marks: Mapping[str, int]) -> list[str]:
        return _column(await self._reads.run(_MOVED, _json(marks)))

    async def prune(self, agents: Collection[str], ended_before: float) -> int:
        newest = f"{max(int(ended_before * 1e6), 0):014x}"
        rows = await self._chores.run(_PRUNE, newest, ended_before, [*agents], _ROWS_AT_ONCE)
        return int(rows[0][0])

    async def lock(self, name: str, owner: str, task_id: str) -> int | None:
        [(token,)] = await self._chores.run("SELECT take_lock(%s, %s, %s)", name, owner, task_id)
        return None if token is None else int(token)

    async def unlock(self, name: str, owner: str) -> None:
        await self._chores.run("DELETE FROM locks WHERE name = %s AND owner = %s", name, owner)

    async def locks(self) -> list[HeldLock]:
        rows = await self._reads.run("SELECT name, token, owner, task_id FROM locks")
        return [HeldLock(*row) for row in rows]

    async def probe(self) -> None:
        await self._commits.run("DELETE FROM locks WHERE false")

    async def renew(self, owner: Owner) -> bool:
        self._owner, seconds = owner.id, round(owner.expires_at - self.now(), 2)
        # Tasks must find their lease gone, and so be handed on, before a failed write can end them.
        self._server.patience = max(PATIENCE, 2 * seconds)
        values = owner.id, seconds, msgspec.json.encode(owner)
        return bool(await self._with_clock(self._heartbeats, "renew(%s, %s, %s)", *values))

    async def owners(self) -> list[Owner]:
        return [Owner.stored_as(*row) for row in await self._chores.run(_OWNERS)]

    async def holdings(self) -> dict[str, int]:
        query = "SELECT owner, count(*) FROM tasks WHERE needs != 'nothing' AND owner IS NOT NULL"
        return dict(await self._reads.run(f"{query} GROUP BY owner"))

    async def dismiss(self, owner: Owner, *, unless_renewed: bool) -> None:
        await self._chores.run("SELECT dismiss(%s, %s)", owner.id, unless_renewed)

    async def disclaim(self, task_id: str, owner: str) -> None:
        await self._chores.run("SELECT disclaim(%s, %s)", task_id, owner)

    async def orphans(
        self, agents: Collection[str], tools: Collection[str], most: int | None
    ) -> list[str]:
        queues = [*map(_queue_of, agents), *(_queue_of(tool, is_call=True) for tool in tools)]
        fetch = "SELECT * FROM fetch_tasks(%s, %s::varchar[], %s, %s)"
        wanted = _ROWS_AT_ONCE if most is None else most
        while True:
            losses = self._chores.losses
            again = losses != self._heard_all_up_to
            found = await self._chores.run(fetch, self._owner, queues, wanted, again)
            self._heard_all_up_to, wanted = losses, 0
            if self._chores.losses == losses:
                return _column(found)

    async def urgent(self, agents: Collection[str], now: float) -> list[str]:
        queues = [*map(_queue_of, agents)]
        return _column(await self._chores.run(_URGENT, now, queues, _ROWS_AT_ONCE))

    async def queued(self, agents: Collection[str] | None, most: int) -> int:
        queues = [*map(_queue_of, agents or ())]
        return int((await self._reads.run(_QUEUED, agents is None, queues, most))[0][0])

    async def leave_word(self, task_id: str, word: Word) -> Word | None:
        values = task_id, word.subject, msgspec.json.encode(word)
        [(standing,)] = await self._chores.run("SELECT leave_word(%s, %s, %s)", *values)
        return None if standing is None else decode_word(standing)

    async def words(self) -> list[tuple[str, Word]]:
        rows = await self._chores.run("SELECT task_id, word FROM words ORDER BY place")
        return [(task_id, decode_word(word)) for task_id, word in rows]

    async def share_trips(self, ours: Mapping[str, float]) -> dict[str, float]:
        return dict(await self._chores.run(_SHARE_TRIPS, _json(ours)))

    async def listen(self, ring: Callable[[], object]) -> None:
        while True:
            with suppress(psycopg.Error):
                connection = await self._server.connect()
                try:
                    while True:  # asking again shows whether the connection still stands
                        listening = connection.execute("LISTEN procrastinate_any_queue_v1")
                        await bounded(connection, listening, 5.0)
                        async for _ in connection.notifies(timeout=30):
                            ring()
                finally:
                    await connection.close()
            await asyncio.sleep(1)  # meanwhile, new jobs are found by looking

    def paused(self) -> nullcontext[None]:
        """A fork's copies of the sockets are never used."""
        return nullcontext()

    async def aclose(self) -> None:
        # Whoever waits for a task is reading now, to learn that it has been suspended.
        with suppress(TimeoutError):
            async with asyncio.timeout(_FOR_LAST_READS):
                while self._logs.busy or self._summaries.busy:
                    await self._logs.finish()
                    await self._summaries.finish()
        for line in (self._reads, self._heartbeats, self._commits, self._chores):
            await line.close()
        await self._logs.finish()
        await self._summaries.finish()

    async def _read_all(self, asked: list[tuple[str, int]]) -> list[list[bytes]]:
        return _column(await self._reads.run(_READ, *map(list, zip(*asked, strict=True))))

    async def _summarise_all(self, ids: list[str]) -> list[TaskSummary | None]:
        rows = await self._reads.run(f"{_SUMMARY} WHERE id = ANY(%b)", ids)
        return list(map({row[0]: TaskSummary(*row) for row in rows}.get, ids))

    async def _with_clock(self, line: Line, call: str, *values: object) -> Any:
        """Sets `now` by the database's clock on the way."""
        asked = time.monotonic()
        [(there, answer)] = await line.run(f"SELECT {_CLOCK}, {call}", *values)
        error = (time.monotonic() - asked) / 2
        ahead = there - asked - error
        if abs(ahead - self._ahead) > error:  # a slow answer that agrees with us proves nothing
            self._ahead = ahead
        return answer


def _fields_of(entry: Entry) -> dict[str, Any]:
    fields = {
        "task_id": entry.task_id,
        "first_seq": entry.first_seq,
        "last_seq": entry.last_seq,
        "version": entry.version,
        "status": None if entry.plain else entry.status,
        "ended_at": entry.ended_at,
        "needs": entry.needs,
    }
    if entry.claimant is not None:
        head = entry.heading
        fields |= {
            "claimant": entry.claimant,
            "agent": head.agent,
            "user": head.user,
            "prompt": head.prompt,
            "submitted_at": head.submitted_at,
            "due_at": head.due_at,
            "queue": _queue_of(head.agent, is_call=head.is_call),
            "key": head.key and _digest(head.agent, head.user, head.key),
            "session": head.session and _digest(head.agent, head.user, head.session),
            "root": head.root,
        }
    return fields


def _in_parts(entries: Sequence[Entry]) -> Iterator[tuple[int, Sequence[Entry]]]:
    """A statement may hold 1 GB."""
    start = size = 0
    for place, entry in enumerate(entries):
        if size > _BYTES_AT_ONCE:
            yield start, entries[start:place]
            start, size = place, 0
        size += len(entry.lines)
    yield start, entries[start:]


def _queue_of(name: str, is_call: bool = False) -> str:
    """Procrastinate makes a channel's name of it, and those have at most 63 bytes."""
    short = name if _PLAIN_NAME.fullmatch(name) else f"#{_digest(name)[:30]}"
    return f"{'tool' if is_call else 'agent'}:{short}"


def _digest(*parts: str | None) -> str:
    """An index entry has to be short."""
    return sha256(msgspec.json.encode(parts)).hexdigest()


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _column(rows: list[Any]) -> list[Any]:
    return [value for (value,) in rows]
