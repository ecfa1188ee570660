"""Everything that Heeler itself says to a model."""

from collections.abc import Sequence

import msgspec

from heeler.actors.conversation import Failures
from heeler.actors.ledger import Intent, describe
from heeler.actors.records import CallRecord, Outcome
from heeler.actors.text import clip
from heeler.actors.tool import BaseTool

_ABOUT_FAILURES = (
    'A tool result with "success": false is a failure, never an empty answer. '
    'Follow its "suggestion", and tell the user what could not be done.'
)

CONCLUDE = (
    "No more tools can be called. Give your final answer now from what you know, "
    "and say what is missing or unconfirmed."
)
REPLACES = "[This replaces the earlier result of an equal call, which is out of date.]\n"

_ANSWER_NOW = "Answer from what you know, and say what is missing."
_ANOTHER_WAY = "Try another way, or answer from what you know and say what is missing."
_LEAVE_IT = "Do not call this tool again. Use another, or answer from what you know."
_SUGGESTIONS = {
    "invalid_arguments": "Correct the arguments and call again.",
    "unknown_tool": "Call one of the listed tools, or answer without one.",
    "too_many_calls": "Make this call in a later step if it is still needed.",
    "reply_cut_short": "Call again with shorter arguments.",
    "duplicate_call": "If it is really wanted a second time, call again in the next step.",
    "already_done": "That stands. Call again only if this is wanted in addition to it.",
    "unsettled_effect": "Tell the user that the earlier action needs checking.",
}
_IF_NOTHING_HAPPENED = {
    **dict.fromkeys(("rejected", "repeated_call"), "Do not repeat this call unchanged."),
    **dict.fromkeys(("retries_spent", "circuit_open", "backing_off", "withdrawn"), _LEAVE_IT),
    **dict.fromkeys(("no_time", "last_step"), _ANSWER_NOW),
}


def system_prompt(instructions: str, *, has_tools: bool) -> str:
    return f"{instructions}\n\n{_ABOUT_FAILURES}".strip() if has_tools else instructions


def suggestion(tool: BaseTool | None, code: str, outcome: Outcome) -> str:
    if code in _SUGGESTIONS or tool is None:
        return _SUGGESTIONS.get(code, _ANSWER_NOW)
    if outcome == "done" and tool.effect != "read":
        return "It took effect, but too late to give its result. Do not do it again."
    if outcome != "unknown":
        return _IF_NOTHING_HAPPENED.get(code, _ANOTHER_WAY)
    if tool.effect == "workspace":
        return "It may have done part of its work. Look at the state before going on."
    if tool.effect == "keyed" and code not in _IF_NOTHING_HAPPENED:
        return "It may have taken effect. To find out, call again with exactly the same arguments."
    return "It may have taken effect. Do not do it again; tell the user that it needs checking."


def failure_text(record: CallRecord, earlier: Failures | None) -> str:
    """A tool's first failure in full, and later ones as a line that adds only what is new."""
    error = record.error
    assert error is not None
    if earlier is None:
        return msgspec.json.encode({"success": False, "error": error}).decode()
    tries, seconds = earlier.tries + error.attempt, (earlier.elapsed_ms + error.elapsed_ms) / 1000
    said = "As before." if error.message == earlier.message else error.message
    summary = f"{said} So far {earlier.calls + 1} failed calls, {tries} tries, {seconds:.1f} s."
    brief = {"code": error.code, "summary": summary, "suggestion": error.suggestion}
    return msgspec.json.encode({"success": False, "error": brief}).decode()


def labelled(text: str, record: CallRecord, giver: BaseTool, age: float) -> str:
    """Says where a result came from, if not from the call itself."""
    down = f"{record.tool} is not available" + (f" ({record.error.code})" if record.error else "")
    undone = " It has not done its work." if record.outcome == "none" else ""
    label = {
        "check": "The reply was lost, but a check found that this call took effect.",
        "replay": "Not run again: an equal call took effect earlier. This is its stored result.",
        "cache": f"From the cache, {age:.0f} s old.",
        "fallback": f"{down}.{undone} This is from its fallback, {giver.name}.",
        "stale": f"{down}. This is its last good result, {age:.0f} s old, and may be out of date.",
        "default": f"{down}. This is a fixed default, and not a real result.",
    }[record.source or ""]
    return f"[{label}]\n{text}"


def conclusion(undone: Sequence[Intent]) -> str:
    """`undone` are the effects that will be taken back, since the task has run out of time."""
    if not undone:
        return CONCLUDE
    return f"{CONCLUDE} Time has run out, so these will now be undone:\n{_listed(undone)}"


def new_attempt(standing: Sequence[Intent], *, cleared: bool) -> str | None:
    """`cleared` is whether files or services that the conversation may speak of are gone."""
    parts = []
    if standing:
        parts.append(f"These actions are not undone, so do not repeat them:\n{_listed(standing)}")
    if cleared:
        parts.append("Any temporary files and services of the earlier steps are gone.")
    return (
        "\n".join(["This task was interrupted, and goes on from here.", *parts]) if parts else None
    )


def _listed(intents: Sequence[Intent]) -> str:
    return clip("\n".join(f"- {describe(intent)}" for intent in reversed(intents)), 50_000)
