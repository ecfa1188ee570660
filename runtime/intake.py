"""Checks what is submitted, and finds the task that a submission key stands for."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import msgspec

from heeler.actors.agent import Agent
from heeler.actors.errors import KeyConflict
from heeler.actors.events import TaskSubmitted
from heeler.actors.folders import new_scratch
from heeler.actors.limits import Limits
from heeler.actors.store import Store, read_events
from heeler.actors.text import clean
from heeler.actors.tool import BaseTool
from heeler.actors.values import to_json
from heeler.history import History, read_history, size_of

MAX_INPUT = 16 * 2**20
"""Characters in a prompt and its history, or in the arguments of a `call`."""
MAX_KEY = 1_000


def limits_for(usual: Limits, changes: Limits | None) -> Limits:
    if changes is None:
        return usual
    if not isinstance(changes, Limits):
        raise TypeError(f"limits must be a heeler.Limits; got {changes!r}.")
    return usual.changed_by(changes)


def task_submission(
    agent: Agent,
    prompt: str,
    history: History | None,
    key: str | None,
    user: str | None,
    limits: Limits,
    tools: tuple[str, ...],
) -> TaskSubmitted:
    if not isinstance(prompt, str):
        raise TypeError(f"prompt must be a string; got a {type(prompt).__name__}.")
    earlier = () if history is None or history == () else read_history(history)
    _check(len(prompt) + (size_of(earlier) if earlier else 0), key, user)
    return TaskSubmitted(
        agent.name, clean(prompt), earlier, user, limits.as_dict, tools, key, new_scratch()
    )


def call_submission(
    tool: BaseTool,
    args: Mapping[str, Any] | None,
    key: str | None,
    user: str | None,
    limits: Limits,
) -> TaskSubmitted:
    arguments = to_json({} if args is None else args).decode()
    _check(len(arguments), key, user)
    return TaskSubmitted(
        tool.name, arguments, (), user, limits.as_dict, (tool.origin,), key, new_scratch(), True
    )


async def find_by_key(store: Store, new: TaskSubmitted) -> str | None:
    """Raises `KeyConflict` if that task was given other input."""
    task_id = await store.find(new.agent, new.user, new.key or "")
    if task_id is None or not (events := await read_events(store, task_id, 0)):
        return None
    first = events[0]
    if not isinstance(first, TaskSubmitted) or _input_of(first) != _input_of(new):
        raise KeyConflict(f"The key {new.key!r} belongs to task {task_id}, which had other input.")
    return task_id


def _input_of(submitted: TaskSubmitted) -> object:
    if submitted.is_call:  # the order of its arguments is no difference
        return msgspec.json.Decoder(float_hook=Decimal).decode(submitted.prompt)
    return submitted.prompt, submitted.history


def _check(size: int, key: str | None, user: str | None) -> None:
    if user is not None and (not isinstance(user, str) or clean(user) != user):
        raise TypeError(f"user must be a string or None; got {user!r}.")
    if key is not None and not (isinstance(key, str) and key and clean(key) == key):
        raise TypeError(f"key must be a non-empty string or None; got {key!r}.")
    if key is not None and len(key) > MAX_KEY:
        raise ValueError(f"The key has {len(key):,} characters; the limit is {MAX_KEY:,}.")
    if size > MAX_INPUT:
        raise ValueError(f"The input has {size:,} characters; the limit is {MAX_INPUT:,}.")
