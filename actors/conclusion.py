"""What to ask the model next, and what its last reply makes of the task."""

import msgspec

from heeler.actors import wording
from heeler.actors.compaction import compact_if_near, tokens_of_next_request
from heeler.actors.events import ModelReplied
from heeler.actors.job import Job
from heeler.actors.output import Output
from heeler.actors.stops import Ending, Halt, out_of_time
from heeler.actors.text import clean
from heeler.actors.unsettled import to_undo

_REPAIRS = 2


class Question(msgspec.Struct, frozen=True, gc=False):
    """What sets one step's request apart, besides the conversation."""

    last: bool
    note: str | None
    """To be added to the conversation first."""
    repair: bool


_GO_ON = Question(False, None, False)


def next_question(job: Job, repair: str | None, *, has_tools: bool) -> Question:
    """Within the model's context, and for a conclusion if steps, tokens or time run out."""
    if job.limits.context is not None:
        compact_if_near(job, job.limits.context)
    last = _must_conclude(job)
    if repair is not None:
        return Question(last, repair, True)
    return Question(True, _last_step_note(job) if has_tools else None, False) if last else _GO_ON


def _must_conclude(job: Job) -> bool:
    """Whether the next step is the last. Raises `Halt` if there are no tokens even for that."""
    state, limits = job.state, job.limits
    if limits.tokens is not None:
        left, needed = limits.tokens - state.usage.total, tokens_of_next_request(job)
        if needed >= left:
            message = f"The task's {limits.tokens:,} tokens leave too few for another step."
            raise Halt(Ending("failed", "planner", "tokens", message))
        if 2.5 * needed >= left:  # the request after this one would be larger still
            return True
    return state.conversation.step + 1 >= limits.max_steps or state.short_of_time


def _last_step_note(job: Job) -> str:
    undoes = job.state.short_of_time and "deadline_exhausted" in job.state.submitted.undo_on
    return wording.conclusion([intent for intent, _ in to_undo(job)] if undoes else [])


def judge(job: Job, output: Output | None) -> Ending | str:
    """How the task ends, or else what to tell the model about an answer of the wrong shape."""
    reply = job.state.conversation.exchange.reply
    assert reply is not None
    ending = _ending_for(job, reply)
    if output is None or ending.status != "completed":
        return ending
    json = output.json_in(ending.output or "")
    try:
        output.read(json)
    except ValueError as mistake:
        if job.state.repairs < _REPAIRS:
            return wording.repair(str(mistake))
        message = f"The answer does not fit the agent's output type: {mistake}"
        return Ending("failed", "model", "invalid_output", message, ending.output)
    return msgspec.structs.replace(ending, output=json)


def _ending_for(job: Job, reply: ModelReplied) -> Ending:
    answer, limits, state = clean(reply.message.content), job.limits, job.state
    if state.short_of_time:
        return out_of_time(limits, answer or None)
    if reply.cut_short:
        message = f"The model's answer was cut off ({reply.cut_short})."
        return Ending("failed", "model", reply.cut_short, message, answer)
    if reply.message.tool_calls and reply.step < limits.max_steps:
        message = "The model still wanted tools when the task's tokens had run out."
        return Ending("failed", "planner", "tokens", message, answer or None)
    if reply.message.tool_calls:
        message = f"The model still wanted tools in the last of {limits.max_steps} steps."
        return Ending("failed", "planner", "max_steps", message, answer or None)
    if state.conversation.concluding and reply.step < limits.max_steps:
        message = f"The model was made to conclude within {limits.tokens or 0:,} tokens."
        return Ending("completed", "planner", "tokens", message, answer)
    if state.conversation.concluding and limits.max_steps > 1:
        message = f"The model was made to conclude in the last of {limits.max_steps} steps."
        return Ending("completed", "planner", "max_steps", message, answer)
    return Ending("completed", "model", "answered", "The model answered.", answer)
