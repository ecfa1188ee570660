"""Writes advice as TOML for a config file. All but the limits is in comments."""

import re
from collections.abc import Iterator
from itertools import groupby
from operator import attrgetter

from heeler.advice.figures import FLOOR, LEAST_SAMPLES, Advice, ModelAdvice, Timing, ToolAdvice

_BARE = re.compile(r"[A-Za-z0-9_-]+")


def as_toml(advice: Advice) -> str:
    blocks = [_heading(advice), *map(_tool, advice.tools)]
    for agent, models in groupby(advice.models, attrgetter("agent")):
        blocks.append(_agent(agent, list(models)))
    return "\n\n".join(map("\n".join, blocks)) + "\n"


def _heading(advice: Advice) -> Iterator[str]:
    yield f"# Tasks read: {advice.tasks:,}."
    if advice.damaged:
        yield f"# Logs that could not be read to the end: {advice.damaged:,}. Run `heeler doctor`."
    if advice.tools or advice.models:
        yield f"# A limit is 1.5 to 2 times p99, and at least {_time(FLOOR)}."
    else:
        yield "# No tool or model has been timed yet."


def _tool(tool: ToolAdvice) -> Iterator[str]:
    yield from _figures(f"Tool {_key(tool.tool)}", tool)
    whole, is_part, _ = tool.tool.partition(".")
    if is_part:
        yield f"#   It shares the limit of {_key(whole)}."
    else:
        yield from _doubts(tool)
    if tool.raised_for:
        yield f"#   The limit is raised to fit {_key(tool.raised_for)}, which shares it."
    if tool.limit is not None:
        yield f'[limits.tools.{_key(tool.tool)}]\ntimeout = "{tool.limit:.12g}s"'


def _agent(agent: str, models: list[ModelAdvice]) -> Iterator[str]:
    for model in models:
        yield from _figures(f"Model {_key(model.model)} of agent {_key(agent)}", model)
        yield from _doubts(model)
    if limits := [model.limit for model in models if model.limit is not None]:
        if len(models) > 1:
            yield "# These models share one limit. It fits the slowest that has enough samples."
        yield f'[limits.agents.{_key(agent)}]\nmodel = "{max(limits):.12g}s"'


def _figures(subject: str, timing: Timing) -> Iterator[str]:
    yield f"# {subject}, now limited to {_time(timing.present_limit)}"
    yield (
        f"#   samples {timing.samples:,}, p50 {_time(timing.p50)}, "
        f"p99 {'at least ' * timing.cut_off}{_time(timing.p99)}, "
        f"timeouts {timing.timeout_rate:.1%}"
    )


def _doubts(timing: Timing) -> Iterator[str]:
    if timing.cut_short:
        yield f"#   Stopped early by the deadline of a task or step: {timing.cut_short:,}."
    if timing.too_few:
        yield f"#   Too few samples for a limit: it takes {LEAST_SAMPLES} that ran their course."
    if timing.cut_off:
        by = "the present limit" if timing.timeouts >= timing.cut_short else "deadlines"
        yield f"#   The slowest tries were cut off by {by}, so p99 is only a lower bound."
        slowest = timing.slowest_answer
        seen = "None answered" if slowest is None else f"The slowest answer took {_time(slowest)}"
        yield f"#   {seen}. If the others hang, a longer limit only waits longer."


def _time(seconds: float) -> str:
    return f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else f"{round(seconds, 2):,.12g} s"


def _key(name: str) -> str:
    """Safe in a comment and on a terminal too."""
    return name if _BARE.fullmatch(name) else f'"{"".join(map(_escaped, name))}"'


def _escaped(letter: str) -> str:
    return letter if letter.isprintable() and letter not in '"\\' else f"\\U{ord(letter):08x}"
