"""Whether a task's user may call a tool, and whether a person has to approve the call."""

import inspect
import logging
from collections.abc import Callable, Iterable
from typing import Any

import msgspec

from heeler.actors.call import CALL_CANCELLED, Call
from heeler.actors.events import ApprovalAsked, ApprovalDecided
from heeler.actors.job import Job
from heeler.actors.tool import BaseTool
from heeler.actors.verdict import Failure
from heeler.actors.words import Decision
from heeler.supervisors.timing import heeding_cancel

logger = logging.getLogger("heeler")

_TO_ANSWER = 10.0
"""Seconds for an `allow` or `approval` function."""
_NOT_ALLOWED = Failure("not_allowed", "permission", "Not run: this user may not use this tool.")
_CHANGED = Failure("tool_changed", "approval", "Not run: the tool has changed meanwhile.")
_EXPIRED = Failure("approval_expired", "approval", "Not run: nobody decided on it in time.")


class Caller(msgspec.Struct, frozen=True):
    """Whose task this is, as `allow` and `approval` functions get it."""

    task_id: str
    user: str | None
    data: Any
    deps: Any


async def allowed(job: Job, tool: BaseTool) -> bool:
    return tool.allow is None or await _consult(job, tool, tool.allow, in_doubt=False)


async def allowed_of(job: Job, names: Iterable[str]) -> tuple[str, ...]:
    return tuple([name for name in names if await allowed(job, job.stations[name].tool)])


async def permit(job: Job, call: Call, tool: BaseTool) -> Failure | None:
    """Why a call may not be made, if it may not. This waits for a person where one is needed."""
    if not await allowed(job, tool):
        return _NOT_ALLOWED
    goes_on = call.attempts or call.key != call.id  # with an intent that has been approved
    if goes_on or not await _needs_approval(job, call, tool):
        return None
    if call.id in job.state.approvals and job.state.approvals[call.id][0].digest != call.digest:
        return _CHANGED  # as by a new default. Under the same id, a person could not tell
    decision = job.state.denials.get((tool.name, call.digest)) or await _ask(job, call, tool)
    if decision is None:
        return CALL_CANCELLED
    if decision.decision == "expired":
        return _EXPIRED
    if decision.decision == "denied":
        return Failure("denied", "approval", f"Not run: a person said no. {decision.note}".strip())
    return None if await allowed(job, tool) else _NOT_ALLOWED  # days may have passed


def decide(job: Job, word: Decision) -> None:
    asked = job.state.awaiting
    if asked and asked.call_id == word.call_id:
        if word.at > asked.expires_at:
            return expire_if_due(job)
        decision = "approved" if word.approved else "denied"
        _close(job, ApprovalDecided(asked.call_id, decision, word.by, job.hide(word.note)))


def expire_if_due(job: Job) -> None:
    if (asked := job.state.awaiting) and job.now() >= asked.expires_at - 0.001:
        _close(job, ApprovalDecided(asked.call_id, "expired", None, ""))


def _close(job: Job, decided: ApprovalDecided) -> None:
    if job.log.needs == "owner" and not job.decided:
        job.log.restate("running")
        job.log.record(decided)
        job.log.hurry()
        job.follow_pause()


async def _needs_approval(job: Job, call: Call, tool: BaseTool) -> bool:
    if call.id in job.state.approvals:  # once asked, a changed rule cannot wave it through
        return True
    for each in tool.chain:  # a fallback must not be a way round
        if callable(rule := each.approval):
            try:
                args = each.check_arguments(call.arguments)
            except Exception:
                continue  # then it cannot stand in
            if await _consult(job, each, rule, args, in_doubt=True):
                return True
        elif rule:
            return True
    return False


async def _ask(job: Job, call: Call, tool: BaseTool) -> ApprovalDecided | None:
    """None if the call is cancelled first."""
    state = job.state
    asked, _ = state.approvals.get(call.id, (None, None))
    if asked is None:
        job.log.restate("awaiting_approval")
        expires_at = job.now() + job.limits.approval
        args = call.all_args(tool)
        job.log.record(ApprovalAsked(call.id, tool.name, args, call.digest, expires_at))
        job.follow_pause()
        await job.log.commit()
    else:
        call.pin({name: asked.args[name] for name in call.args if name in asked.args})
    while state.awaiting is not None and call.id not in job.cancelled_calls:
        await job.rest(state.awaiting.expires_at - job.now())
        expire_if_due(job)
    return state.approvals[call.id][1]


async def _consult(
    job: Job, tool: BaseTool, rule: Callable[..., Any], *more: object, in_doubt: bool
) -> bool:
    submitted = job.state.submitted
    try:
        answer = rule(Caller(job.id, submitted.user, submitted.data, job.deps), *more)
        if inspect.isawaitable(answer):
            answer = await heeding_cancel(answer, _TO_ANSWER)
        return bool(answer)
    except Exception:
        logger.exception("A rule of tool %r failed, so the safe answer is taken", tool.name)
        return in_doubt
