"""The store-wide locks that one runtime's calls hold. They last as long as its lease."""

import asyncio
from collections.abc import Callable

from heeler.actors.errors import JournalError
from heeler.actors.store import Store
from heeler.supervisors.scope import Scope
from heeler.supervisors.timing import GRACE, resolve

_POLL = 0.02
"""Seconds between looks at a lock that another process holds."""
_RETRY_AFTER = 0.5


class Claim:
    """One call's wait for a lock, and then its hold on it."""

    def __init__(self, on_lost: Callable[[], object]) -> None:
        self.token: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self.granted: int | None = None
        self.on_lost = on_lost
        self.task: asyncio.Task[None] | None = None

    def release(self) -> None:
        task, self.task = self.task, None
        if task is not None:
            task.cancel()


class Locks:
    """Calls of this runtime queue here, so that only the first of them asks the store."""

    def __init__(self, store: Store, owner: str) -> None:
        self._store = store
        self._owner = owner
        self._queues: dict[str, tuple[asyncio.Lock, set[Claim]]] = {}
        self._held: set[Claim] = set()
        self._scope = Scope(asyncio.get_running_loop(), lambda _: None)

    def claim(self, name: str, task_id: str, on_lost: Callable[[], object]) -> Claim:
        claim = Claim(on_lost)
        claim.task = self._scope.spawn(self._queue(claim, name, task_id))
        return claim

    def lose_all(self) -> None:
        """The lease has run out, or is about to."""
        for claim in list(self._held):
            claim.on_lost()

    async def close(self) -> None:
        await self._scope.close(GRACE)

    async def _queue(self, claim: Claim, name: str, task_id: str) -> None:
        turn, claims = self._queues.setdefault(name, (asyncio.Lock(), set()))
        claims.add(claim)
        try:
            async with turn:
                await self._hold(claim, name, task_id)
        finally:
            claims.remove(claim)
            if not claims:
                del self._queues[name]

    async def _hold(self, claim: Claim, name: str, task_id: str) -> None:
        try:
            while (token := await self._store.lock(name, self._owner, task_id)) is None:  # noqa: ASYNC110
                await asyncio.sleep(_POLL)
            self._held.add(claim)
            claim.granted = token
            resolve(claim.token, token)
            await asyncio.Event().wait()  # until the release cancels this
        except JournalError as error:
            if not claim.token.done():
                claim.token.set_exception(ConnectionError(f"The lock is out of reach. {error}"))
            claim.task = None  # so that the release does not cut the unlocking short
        finally:
            self._held.discard(claim)
            await self._unlock(name)  # even if it was never granted: that word may have been lost

    async def _unlock(self, name: str) -> None:
        while True:
            try:
                return await self._store.unlock(name, self._owner)
            except JournalError:
                await asyncio.sleep(_RETRY_AFTER)
