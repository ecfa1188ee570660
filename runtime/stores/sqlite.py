"""The journal in an SQLite file: what each method of a store asks of it."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Unpack

import msgspec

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
from heeler.stores.sqlite_file import SQLiteFile
from heeler.stores.sqlite_schema import ENTRY_COLUMNS, TROUBLED

_PRUNE_AT_ONCE = 200

_READ = """
SELECT lines FROM events
WHERE task_id = ? AND last_seq > ? AND first_seq >= coalesce(
    (SELECT max(first_seq) FROM events WHERE task_id = ? AND first_seq <= ?), 0
) ORDER BY first_seq LIMIT 64
"""
_SUMMARY = """
SELECT id, tasks.agent, user, prompt, status, submitted_at, ended_at, coalesce(needs, 'nothing')
"""
_OF_ALL = f"{_SUMMARY} FROM tasks LEFT JOIN unsettled ON task_id = id"
_ORPHANS = """
SELECT task_id FROM unsettled WHERE needs = 'adoption' AND is_call = {} AND agent IN {}
"""
_URGENT = """
SELECT task_id FROM unsettled AS it WHERE needs = 'adoption' AND (
    due_at <= ?
    OR EXISTS (SELECT 1 FROM words WHERE task_id = it.task_id AND subject GLOB 'Cancel *')
) AND (
    NOT is_call AND agent IN {} OR (SELECT max(last_seq) FROM events WHERE task_id = it.task_id) = 1
) LIMIT 200
"""
_MOVED = """
SELECT marks.key FROM json_each(?) AS marks LEFT JOIN tasks ON tasks.id = marks.key
WHERE tasks.id IS NULL OR ended_at IS NOT NULL OR marks.value < (
    SELECT last_seq FROM events WHERE task_id = marks.key ORDER BY first_seq DESC LIMIT 1
)
"""
_TURNS_BEFORE = """
SELECT id, ended_at IS NOT NULL FROM turns AS mine
JOIN turns ON turns.session = mine.session AND turns.place < mine.place
JOIN tasks ON id = turns.task_id WHERE mine.task_id = ? ORDER BY turns.place DESC LIMIT ?
"""
_LEAVE_WORD = """
INSERT OR IGNORE INTO words SELECT id, ?, ? FROM tasks WHERE id = ? AND ended_at IS NULL
"""
_LOCK = """
INSERT INTO locks (name, owner, task_id) SELECT :name, id, :task FROM owners
WHERE id = :owner AND NOT EXISTS (SELECT 1 FROM locks WHERE name = :name)
"""


def _marks(values: Collection[object]) -> str:
    return f"({','.join('?' * len(values))})"


_ROW = _marks(ENTRY_COLUMNS)
_SHORT = ENTRY_COLUMNS.index("lines") + 1
_SHORT_ROW = f"({','.join(['?'] * _SHORT + ['NULL'] * (len(ENTRY_COLUMNS) - _SHORT))})"


def _pad(values: list[Any], width: int, multiple: int) -> int:
    """Add rows of zeros, which the triggers pass over, up to a multiple. Returns how many rows."""
    values += [0] * (-len(values) % (width * multiple))
    return len(values) // width


class SQLiteStore(SQLiteFile):
    async def append(self, entries: Sequence[Entry]) -> Collection[int]:
        values: list[Any] = []
        short: list[Any] = []
        for place, entry in enumerate(entries):
            start = place, entry.task_id, entry.first_seq, entry.last_seq, entry.version
            if entry.plain:
                short += (*start, entry.lines)
                continue
            head = entry.heading
            key = None if head.key is None else _key_name(head.agent, head.user, head.key)
            values += start
            values += (entry.lines, entry.status, entry.ended_at, entry.needs, entry.claimant)
            values += (head.agent, head.user, head.prompt, head.submitted_at, key, head.is_call)
            values += (head.session and _key_name(head.agent, head.user, head.session), head.root)
            values.append(head.due_at)
        # A statement takes 3 KB a row and is slow to compile, so there are only a few shapes.
        multiple = 1 << max(len(entries).bit_length() - 2, 0)
        rows = [_ROW] * _pad(values, len(ENTRY_COLUMNS), multiple)
        rows += [_SHORT_ROW] * _pad(short, _SHORT, multiple)
        return await self._insert(f"INSERT INTO entries VALUES {','.join(rows)}", values + short)

    async def read(self, task_id: str, after: int) -> list[bytes]:
        return await self._column(_READ, *(task_id, after) * 2)

    async def summary(self, task_id: str) -> TaskSummary | None:
        rows = await self._select(f"{_OF_ALL} WHERE id = ?", clean(task_id))
        return TaskSummary(*rows[0]) if rows else None

    async def summaries(self, limit: int, **only: Unpack[Selection]) -> list[TaskSummary]:
        status, needs = only.get("status"), only.get("needs")
        if only.get("unsettled") or status in UNFINISHED or needs not in (None, "nothing"):
            source, place = "unsettled CROSS JOIN tasks ON id = task_id", "task_id"
        else:
            source, place = "tasks LEFT JOIN unsettled ON task_id = id", "id"
        tests, values = [f"{place} < ?"], [clean(only.get("before") or "~")]
        for column, wanted in {"status": status, "coalesce(needs, 'nothing')": needs}.items():
            if wanted is not None:
                tests.append(f"{column} = ?")
                values.append(wanted)
        if status not in (None, "completed", *UNFINISHED):
            tests.append(TROUBLED)
        query = (
            f"{_SUMMARY} FROM {source} WHERE {' AND '.join(tests)} ORDER BY {place} DESC LIMIT ?"
        )
        return [TaskSummary(*row) for row in await self._select(query, *values, limit)]

    async def find(self, agent: str, user: str | None, key: str) -> str | None:
        name = _key_name(agent, user, key)
        return next(iter(await self._column("SELECT task_id FROM keys WHERE name = ?", name)), None)

    async def turns_before(self, task_id: str) -> list[tuple[str, bool]]:
        return await self._select(_TURNS_BEFORE, task_id, MAX_TURNS)

    async def prune(self, agents: Collection[str], ended_before: float) -> int:
        # Ids begin with the time of submission, which keeps the search off the recent tasks.
        old = (
            f"SELECT id FROM tasks WHERE id < ? AND ended_at < ? AND agent IN {_marks(agents)} "
            "AND NOT EXISTS (SELECT 1 FROM unsettled WHERE task_id IN "
            f"(id, (SELECT root FROM keys WHERE keys.task_id = id))) LIMIT {_PRUNE_AT_ONCE}"
        )
        newest = f"{max(int(ended_before * 1e6), 0):014x}"
        ids = await self._column(old, newest, ended_before, *agents)
        return await self._write(f"DELETE FROM tasks WHERE id IN {_marks(ids)}", ids) if ids else 0

    async def lock(self, name: str, owner: str, task_id: str) -> int | None:
        if not await self._write(_LOCK, {"name": name, "owner": owner, "task": task_id}):
            return None
        query = "SELECT token FROM locks WHERE name = ? AND owner = ?"
        return next(iter(await self._column(query, name, owner)), None)

    async def unlock(self, name: str, owner: str) -> None:
        await self._write("DELETE FROM locks WHERE name = ? AND owner = ?", (name, owner))

    async def probe(self) -> None:
        await self._write("DELETE FROM locks WHERE false", ())

    async def locks(self) -> list[HeldLock]:
        rows = await self._select("SELECT name, token, owner, task_id FROM locks")
        return [HeldLock(*row) for row in rows]

    async def renew(self, owner: Owner) -> bool:
        update = "UPDATE owners SET expires_at = ? WHERE id = ?"
        if await self._write(update, (owner.expires_at, owner.id)):
            return True
        row = owner.id, owner.expires_at, msgspec.json.encode(owner)
        await self._write(f"INSERT OR REPLACE INTO owners VALUES {_marks(row)}", row)
        return False

    async def owners(self) -> list[Owner]:
        rows = await self._select("SELECT about, expires_at FROM owners")
        return [Owner.stored_as(*row) for row in rows]

    async def holdings(self) -> dict[str, int]:
        query = "SELECT owner, count(*) FROM unsettled WHERE owner IS NOT NULL GROUP BY owner"
        return dict(await self._select(query))

    async def dismiss(self, owner: Owner, *, unless_renewed: bool) -> None:
        delete = "DELETE FROM owners WHERE id = ? AND (expires_at = ? OR NOT ?)"
        await self._write(delete, (owner.id, owner.expires_at, unless_renewed))

    async def disclaim(self, task_id: str, owner: str) -> None:
        update = "UPDATE unsettled SET needs = 'adoption', owner = NULL"
        await self._write(f"{update} WHERE task_id = ? AND owner = ?", (task_id, owner))

    async def orphans(
        self, agents: Collection[str], tools: Collection[str], most: int | None
    ) -> list[str]:
        tasks, calls = _ORPHANS.format(0, _marks(agents)), _ORPHANS.format(1, _marks(tools))
        query = f"{tasks} UNION ALL {calls} ORDER BY task_id LIMIT ?"
        return await self._column(query, *agents, *tools, -1 if most is None else most)

    async def urgent(self, agents: Collection[str], now: float) -> list[str]:
        return await self._column(_URGENT.format(_marks(agents)), now, *agents)

    async def queued(self, agents: Collection[str] | None, most: int) -> int:
        some = "SELECT 1 FROM unsettled WHERE needs = 'adoption'"
        some += "" if agents is None else f" AND is_call = 0 AND agent IN {_marks(agents)}"
        [count] = await self._column(f"SELECT count(*) FROM ({some} LIMIT ?)", *agents or (), most)
        return int(count)

    async def moved(self, marks: Mapping[str, int]) -> list[str]:
        return await self._column(_MOVED, msgspec.json.encode(marks).decode())

    async def leave_word(self, task_id: str, word: Word) -> Word | None:
        await self._write(_LEAVE_WORD, (word.subject, msgspec.json.encode(word), task_id))
        query = "SELECT word FROM words WHERE task_id = ? AND subject = ?"
        return next(map(decode_word, await self._column(query, task_id, word.subject)), None)

    async def words(self) -> list[tuple[str, Word]]:
        rows = await self._select("SELECT task_id, word FROM words ORDER BY rowid")
        return [(task_id, decode_word(word)) for task_id, word in rows]

    async def _column(self, query: str, *values: object) -> list[Any]:
        return [value for (value,) in await self._select(query, *values)]


def _key_name(agent: str, user: str | None, key: str) -> str:
    return msgspec.json.encode((agent, user, key)).decode()
