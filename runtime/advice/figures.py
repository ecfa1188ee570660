"""Turns samples into percentiles, and percentiles into limits."""

import asyncio
import os
from collections import Counter
from collections.abc import Sequence
from contextlib import aclosing
from heapq import nlargest
from itertools import count
from operator import attrgetter
from typing import get_args

import msgspec

from heeler.actors.errors import JournalError
from heeler.actors.store import Store
from heeler.actors.tool import Role
from heeler.advice.samples import Sample, Samples
from heeler.stores import open_store
from heeler.supervisors.options import check_count

LEAST_SAMPLES = 100
"""With fewer, p99 is only the slowest try."""
FLOOR = 0.5
"""Seconds. Under a shorter limit, one lost packet or a pause of the host would be a timeout."""
MAX_TASKS = 1_000_000

# In tenths. No step is above 2 / 1.5, so one of them always lies between 1.5 and 2 times p99.
_ROUND = (10, 12, 15, 20, 25, 30, 40, 50, 60, 80)
_RECENT = 20
_PAGE = 200


class Timing(msgspec.Struct, frozen=True, kw_only=True):
    """Durations are seconds."""

    samples: int
    p50: float
    p99: float
    slowest_answer: float | None
    timeouts: int
    """Tries that ran into their own limit."""
    timeout_rate: float
    cut_short: int
    """Tries that ran into the limit of their step or task."""
    too_few: bool
    cut_off: bool
    """So many tries were stopped that `p99` is only a lower bound."""
    present_limit: float
    """The most that any of the newest tries was allowed."""


class ToolAdvice(Timing, frozen=True, kw_only=True):
    tool: str
    limit: float | None
    """None if samples are too few, and for a part such as "refund.undo", which has its tool's."""
    raised_for: str | None
    """The part that needs a longer limit than the tool itself."""


class ModelAdvice(Timing, frozen=True, kw_only=True):
    agent: str
    model: str
    limit: float | None


class Advice(msgspec.Struct, frozen=True):
    tasks: int
    damaged: int
    """Tasks whose logs could not be read to the end."""
    tools: list[ToolAdvice]
    models: list[ModelAdvice]


async def advise(store: Store | str | os.PathLike[str], *, tasks: int = 10_000) -> Advice:
    """From the newest `tasks` tasks. Other work on the loop goes on meanwhile."""
    if isinstance(store, str | os.PathLike):
        async with aclosing(await open_store(store, create=False)) as opened:
            return await advise(opened, tasks=tasks)
    check_count("tasks", tasks, most=MAX_TASKS)
    samples, read, damaged, before = Samples(), 0, 0, None
    while read < tasks and (page := await store.summaries(min(tasks - read, _PAGE), before=before)):
        for summary in page:
            try:
                await samples.read(store, summary.id)
            except JournalError:
                damaged += 1
        read, before = read + len(page), page[-1].id

    tools = {name: await _measure(samples.tools[name]) for name in sorted(samples.tools)}
    models = {pair: await _measure(samples.models[pair]) for pair in sorted(samples.models)}
    return Advice(
        read,
        damaged,
        [_for_tool(name, tools) for name in tools],
        [_for_model(*pair, timing) for pair, timing in models.items()],
    )


def limit_for(p99: float) -> float:
    limits = (tenths * 10.0**power / 100 for power in count() for tenths in _ROUND)
    return next(limit for limit in limits if limit >= max(1.5 * p99, FLOOR))


def _for_tool(name: str, tools: dict[str, Timing]) -> ToolAdvice:
    timing, limit, raised_for = tools[name], None, None
    if not timing.too_few and "." not in name:
        limit = limit_for(timing.p99)
        # However rare an undo is, a limit that it cannot meet would leave effects standing.
        for part in (f"{name}.{role}" for role in get_args(Role)):
            if part in tools and (needed := limit_for(tools[part].p99)) > limit:
                limit, raised_for = needed, part
    figures = msgspec.structs.asdict(timing)
    return ToolAdvice(tool=name, limit=limit, raised_for=raised_for, **figures)


def _for_model(agent: str, model: str, timing: Timing) -> ModelAdvice:
    limit = None if timing.too_few else limit_for(timing.p99)
    return ModelAdvice(agent=agent, model=model, limit=limit, **msgspec.structs.asdict(timing))


async def _measure(samples: list[Sample]) -> Timing:
    await asyncio.sleep(0)
    samples.sort(key=attrgetter("seconds"))
    ends = Counter(map(attrgetter("end"), samples))
    p50, p99 = _percentile(samples, 0.5), _percentile(samples, 0.99)
    longest = samples[-1].seconds
    answers = (sample.seconds for sample in reversed(samples) if sample.end == "answered")
    slowest = next(answers, None)
    return Timing(
        samples=len(samples),
        p50=round(longest if p50 is None else p50, 6),
        p99=round(longest if p99 is None else p99, 6),
        slowest_answer=slowest and round(slowest, 6),
        timeouts=ends["timed_out"],
        timeout_rate=ends["timed_out"] / len(samples),
        cut_short=ends["cut_short"],
        too_few=len(samples) - ends["cut_short"] < LEAST_SAMPLES,
        cut_off=p99 is None,
        present_limit=max(it.allowed for it in nlargest(_RECENT, samples, key=attrgetter("at"))),
    )


def _percentile(ordered: Sequence[Sample], share: float) -> float | None:
    """The Kaplan-Meier estimate, in which a stopped try counts as taking at least as long as it
    ran. None if it lies beyond every answer."""
    unanswered = 1.0
    for place, sample in enumerate(ordered):
        if sample.end == "answered":
            unanswered *= 1 - 1 / (len(ordered) - place)
            if unanswered <= 1 - share + 1e-9:
                return sample.seconds
    return None
