"""Makes the reads of many tasks share one trip to the database, as their commits do."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence

from heeler.supervisors.timing import resolve

_AT_ONCE = 200


class Together[Question, Answer]:
    def __init__(self, ask_all: Callable[[list[Question]], Awaitable[Sequence[Answer]]]) -> None:
        self._ask_all = ask_all
        self._waiting: deque[tuple[Question, asyncio.Future[Answer]]] = deque()
        self._asking: asyncio.Task[None] | None = None

    async def ask(self, question: Question) -> Answer:
        answer: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        self._waiting.append((question, answer))
        if not self.busy:
            self._asking = asyncio.Task(self._serve())
        return await answer

    @property
    def busy(self) -> bool:
        return self._asking is not None and not self._asking.done()

    async def finish(self) -> None:
        if self._asking is not None:
            await asyncio.wait([self._asking])

    async def _serve(self) -> None:
        while self._waiting:
            some = [self._waiting.popleft() for _ in range(min(len(self._waiting), _AT_ONCE))]
            try:
                answers = await self._ask_all([question for question, _ in some])
            except Exception as error:
                for _, answer in some:
                    if not answer.done():
                        answer.set_exception(error)
            else:
                for (_, answer), found in zip(some, answers, strict=True):
                    resolve(answer, found)
