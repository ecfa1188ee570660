"""The six promises, checked against what the world and the model saw."""

import json
from collections import Counter

from heeler.actors.task_state import TaskState
from tests.simulation.run import EPOCH
from tests.simulation.world import RETRIES

_INSTANT = 0.002


def broken_promises(run):
    broken = [f"An error reached nobody: {error}" for error in run.errors]
    broken += [f"The doctor finds: {it.message}" for it in run.report.findings if _dirty(run, it)]
    broken += [
        f"{it} was acknowledged, and lost" for it in {*run.acknowledged.values()} - {*run.logs}
    ]
    broken += [f"{it} belongs to no task" for it in run.world.effects if it.task_id not in run.logs]
    if run.world.lock_tokens != sorted(run.world.lock_tokens):
        broken.append("A lock's former holder has acted after a later one")
    for task_id, log in run.logs.items():
        result = TaskState.of(log).result(task_id)
        for promise in _PROMISES:
            broken += [f"{promise.__name__}: {how}" for how in promise(run, log, result)]
    return broken


def _dirty(run, finding):
    """A lock is rightly reported if its dead holder's lease outlasted all the living hosts."""
    return not (finding.kind == "dead_lock" and "death" in run.mishaps)


def _of_kind(log, kind):
    return [event for event in log if event.kind == kind]


def on_time(run, log, result):
    ends = _of_kind(log, "task_ended")
    if len(ends) != 1:
        yield f"{len(ends)} final states"
    elif ends[0].at > log[0].at + log[0].limits["deadline"] + TaskState.of(log).paused + _INSTANT:
        if not run.mishaps:
            yield "late, with nothing to hold it up"
        elif not result.stop.late_cause:
            yield "late, and that is not recorded"


def nothing_left_running(run, log, result):
    ended = _of_kind(log, "task_ended")[0]
    named = {left.tool for left in result.residue if left.kind == "task"}
    for work in run.world.runs:
        if work.task_id != result.task_id or work.host.dead or work.host.froze:
            continue
        goes_on = work.tool in named or (
            work.tool.split()[-1] in ("check", "undo") and (ended.settling or log[0].parent)
        )
        named_by_role = any(name and name.endswith(f".{work.tool}") for name in named)
        if EPOCH + work.ended > ended.at + _INSTANT and not (goes_on or named_by_role):
            yield f"{work.tool} ran on after the end"


def no_effect_twice(run, log, result):
    effects = [effect for effect in run.world.effects if effect.task_id == result.task_id]
    for wish, times in Counter(effect.wish for effect in effects).items():
        if times > 1:
            yield f"{wish} happened {times} times"
    yield from (f"{it.wish} was undone {it.undone} times" for it in effects if it.undone > 1)


def no_effect_lost(run, log, result):
    if log[0].agent == "boss":
        yield from _childrens_effects(run, result)
        return
    listed = {left.key for left in result.residue if left.is_effect}
    outcomes = {call.key: call.outcome for call in result.calls if call.tool != "stock"}
    effects = {it.key: it for it in run.world.effects if it.task_id == result.task_id}
    for key in (outcomes.keys() | effects.keys()) - listed:
        truth = "none" if key not in effects else "undone" if effects[key].undone else "done"
        if outcomes.get(key) != truth:
            yield f"{key} is {truth}, and on record as {outcomes.get(key)}"
        elif truth == "done" and result.status not in ("completed", "needs_review"):
            yield f"{key} stands unlisted in a task that ended as {result.status}"
    if listed and result.status == "completed" and not log[0].parent:
        yield "completed with an unsettled effect"


def _childrens_effects(run, result):
    children = {it for it, log in run.logs.items() if log[0].parent == result.task_id}
    standing = Counter(
        it.wish for it in run.world.effects if it.task_id in children and not it.undone
    )
    if any(times > 1 for times in standing.values()):
        yield f"its children have left {dict(standing)}"
    unlisted = standing and not any(left.is_effect for left in result.residue)
    if unlisted and not any(call.outcome == "done" for call in result.calls):
        yield "a child's effect stands, and the parent does not say so"
    if unlisted and result.status != "completed":
        yield f"a child's effect stands unlisted in a parent that ended as {result.status}"


def nothing_unapproved(run, log, result):
    needs_one = {it.name for it in run.agent.tools if any(each.approval for each in it.chain)}
    asked = {it.call_id: it.digest for it in _of_kind(log, "approval_asked")}
    approved = set()
    for event in log:
        if event.kind == "approval_decided" and event.decision == "approved":
            approved.add(asked[event.call_id])
        guarded = event.kind == "call_started" and (event.instead_of or event.tool) in needs_one
        if guarded and event.digest not in approved:
            yield f"{event.call_id} ran with arguments that nobody approved"


def no_storm(run, log, result):
    owners = 1 + len(run.mishaps)
    by_a_person = sum(call.error.stage == "user" for call in result.calls if call.error)
    for name in run.world.down:
        tries = sum(it.task_id == result.task_id and it.tool == name for it in run.world.runs)
        side_by_side, probes = 3 if name == "stock" else 1, run.limits.deadline // 60
        if tries > RETRIES + side_by_side * owners + probes + by_a_person:
            yield f"{name} is down, and got {tries} requests"
    limits = run.limits
    asked = sum(request.prompt == log[0].prompt for request in run.model.requests)
    if not log[0].parent and asked > (limits.attempts * limits.max_steps + owners) * (
        1 + limits.model_retries
    ):
        yield f"the model got {asked} requests"


def no_false_context(run, log, result):
    restarts = [it.at - EPOCH for it in _of_kind(log, "attempt_started") if it.to_start]
    for request in run.model.requests:
        if request.prompt != log[0].prompt or request.host.froze or log[0].parent:
            continue
        asked = [call for message in request.messages for call in message.tool_calls]
        results = [message.content for message in request.messages if message.role == "tool"]
        if len(asked) != len(results):
            yield f"{len(asked)} calls have {len(results)} results"
        began = max((at for at in restarts if at <= request.at), default=-1e9)
        seen = set()
        for call, shown in zip(asked, results, strict=False):
            *labels, value = shown.split("\n")
            if call.name != "stock" or value.startswith('{"success":false'):
                if not (value.startswith("granted") or json.loads(value)["error"]["code"]):
                    yield f"the model was told {shown!r}"
                continue
            reader, at = run.world.readings.get(value, (None, began))
            if all("replaces" in label for label in labels):
                if reader != result.task_id or value in seen:
                    yield f"{value!r} is not this call's own, and has no label"
                seen.add(value)
            if at < began:
                yield f"{value!r} is from before the restart"


_PROMISES = (
    *(on_time, nothing_left_running, no_effect_twice),
    *(no_effect_lost, no_storm, no_false_context, nothing_unapproved),
)
