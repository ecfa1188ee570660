"""Checks what is submitted, and finds the task that a submission key stands for."""

import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any, cast

import msgspec

from heeler.actors.agent import Agent
from heeler.actors.arguments import canonical, objects_in
from heeler.actors.errors import KeyConflict
from heeler.actors.events import TaskSubmitted
from heeler.actors.folders import new_scratch
from heeler.actors.job import Job
from heeler.actors.limits import Limits
from heeler.actors.model import size_of
from heeler.actors.observers import trace_of_caller
from heeler.actors.records import Status
from heeler.actors.secrets import Secrets
from heeler.actors.store import Store, read_events
from heeler.actors.text import clean
from heeler.actors.tool import BaseTool
from heeler.actors.values import storable_json, to_json
from heeler.history import read_history
from heeler.roster import Roster

MAX_INPUT = 16 * 2**20
"""Characters in a prompt and its history, or in the arguments of a `call`."""
MAX_KEY = 1_000
MAX_DATA = 2**20
TRACEPARENT = re.compile("00-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")

_NO_SECRETS = "{} kept in the journal, and cannot hold a secret. Give it to tools through deps."


def limits_for(usual: Limits, changes: Limits | None) -> Limits:
    return usual if changes is None else usual.changed_by(changes)


def task_submission(
    agent: Agent,
    prompt: str,
    limits: Limits,
    roster: Roster,
    options: Mapping[str, Any],
    parent: Job | None = None,
) -> TaskSubmitted:
    if not isinstance(prompt, str):
        raise TypeError(f"prompt must be a string; got a {type(prompt).__name__}.")
    history = options.get("history")
    earlier = () if history is None or history == () else read_history(history)
    _check(len(prompt) + (size_of(earlier) if earlier else 0), options)
    submitted = TaskSubmitted(
        agent.name,
        clean(prompt),
        earlier,
        options.get("user"),
        limits.as_dict,
        roster.briefs[agent.name].offer(),
        options.get("key"),
        new_scratch(),
        session=options.get("session"),
        data=_storable(options.get("data")),
        undo_on=cast("tuple[Status, ...]", agent.undo_on),
        parent=parent.id if parent else None,
        root=(parent.state.submitted.root or parent.id) if parent else None,
        trace=_trace(roster, options) if options or roster.journal.observers else None,
    )
    return (
        submitted if roster.journal.secrets is None else _hidden(submitted, roster.journal.secrets)
    )


def call_submission(
    tool: BaseTool,
    args: Mapping[str, Any] | None,
    limits: Limits,
    roster: Roster,
    options: Mapping[str, Any],
) -> TaskSubmitted:
    arguments = to_json({} if args is None else args).decode()
    _check(len(arguments), options)
    if "{" in arguments[1:] and isinstance(args, Mapping):
        _check_objects_survive(tool, args, arguments)
    if (secrets := roster.journal.secrets) and secrets.found_in(arguments):
        raise ValueError(_NO_SECRETS.format("A call's arguments are"))
    submitted = TaskSubmitted(
        tool.name,
        arguments,
        (),
        options.get("user"),
        limits.as_dict,
        (tool.origin,),
        options.get("key"),
        new_scratch(),
        is_call=True,
        data=_storable(options.get("data")),
        reuses=options.get("reuses"),
        trace=_trace(roster, options),
    )
    return submitted if secrets is None else _hidden(submitted, secrets)


def _trace(roster: Roster, options: Mapping[str, Any]) -> str | None:
    if (given := options.get("trace")) is None:
        return trace_of_caller(roster.journal.observers)
    if not isinstance(given, str) or not TRACEPARENT.fullmatch(given):
        raise ValueError(f"trace must be a W3C traceparent; got {given!r}.")
    return given


def _check_objects_survive(tool: BaseTool, args: Mapping[str, Any], json: str) -> None:
    """They go through JSON, and are checked again."""
    names = [name for name, value in args.items() if any(True for _ in objects_in(value))]
    try:
        arrived = tool.check_arguments(json) if names else {}
    except Exception:
        return  # the call will say what is wrong with them
    for name in names:
        if canonical(arrived[name]) != canonical(args[name]):
            raise ValueError(
                f"The argument {name!r} of {tool.name} would change on its way through JSON. Its "
                "type has a hidden field, or a validator that changes values: pass plain data."
            )


def _storable(data: object) -> Any:
    """As it will be after a restart."""
    if data is None:
        return None
    json = storable_json(data, "data must have a JSON form")
    if len(json) > MAX_DATA:
        raise ValueError(f"data has {len(json):,} characters; the limit is {MAX_DATA:,}.")
    return msgspec.json.decode(json)


def _hidden(submitted: TaskSubmitted, secrets: Secrets) -> TaskSubmitted:
    """What the model reads can lose a secret. What code goes by must not change unseen."""
    exact = submitted.data, submitted.user, submitted.key, submitted.session
    if secrets.hide_within(exact) != exact:
        raise ValueError(_NO_SECRETS.format("data, user, key and session are"))
    prompt, history = secrets.hide_within((submitted.prompt, submitted.history))
    return msgspec.structs.replace(submitted, prompt=prompt, history=history)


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
    data = msgspec.json.encode(submitted.data, order="sorted")  # since 1 == True
    if submitted.is_call:  # the order of its arguments is no difference
        return msgspec.json.Decoder(float_hook=Decimal).decode(submitted.prompt), data
    return submitted.prompt, submitted.history, submitted.session, data


def _check(size: int, options: Mapping[str, Any]) -> None:
    if size > MAX_INPUT:
        raise ValueError(f"The input has {size:,} characters; the limit is {MAX_INPUT:,}.")
    for name in ("user", "key", "session") if options else ():
        if (given := options.get(name)) is None:
            continue
        if not isinstance(given, str) or clean(given) != given or not (given or name == "user"):
            raise TypeError(f"{name} must be a non-empty string or None; got {given!r}.")
        if name != "user" and len(given) > MAX_KEY:
            raise ValueError(f"The {name} has {len(given):,} characters; the limit is {MAX_KEY:,}.")
