"""Everything that Heeler itself says to a model."""

import msgspec

from heeler.actors.model import Message
from heeler.actors.records import CallError, Outcome
from heeler.actors.tool import BaseTool
from heeler.actors.verdict import Failure

_ABOUT_FAILURES = (
    'A tool result with "success": false is a failure, never an empty answer. '
    'Follow its "suggestion", and tell the user what could not be done.'
)

CONCLUDE = Message(
    "user",
    "No more tools can be called. Give your final answer now from what you know, "
    "and say what is missing or unconfirmed.",
)

_ANSWER_NOW = "Answer from what you know, and say what is missing."
_SUGGESTIONS = {
    "invalid_arguments": "Correct the arguments and call again.",
    "unknown_tool": "Call one of the listed tools, or answer without one.",
    "too_many_calls": "Make this call in a later step if it is still needed.",
    "reply_cut_short": "Call again with shorter arguments.",
    "duplicate_call": "If it is really wanted a second time, call again in the next step.",
    "rejected": "Do not repeat this call unchanged.",
    "unsettled_effect": "Tell the user that the earlier action needs checking.",
    "no_time": _ANSWER_NOW,
    "last_step": _ANSWER_NOW,
}


def system_prompt(instructions: str, *, has_tools: bool) -> str:
    return f"{instructions}\n\n{_ABOUT_FAILURES}".strip() if has_tools else instructions


def suggestion(tool: BaseTool | None, failure: Failure, outcome: Outcome) -> str:
    if failure.code in _SUGGESTIONS or tool is None:
        return _SUGGESTIONS.get(failure.code, _ANSWER_NOW)
    if outcome == "done" and tool.effect != "read":
        return "It took effect, but too late to give its result. Do not do it again."
    if outcome == "unknown" and tool.effect == "keyed":
        return "It may have taken effect. To find out, call again with exactly the same arguments."
    if outcome == "unknown" and tool.effect == "write":
        return "It may have taken effect. Do not do it again; tell the user that it needs checking."
    if outcome == "unknown":
        return "It may have done part of its work. Look at the state before going on."
    return "Try another way, or answer from what you know and say what is missing."


def failure_text(error: CallError) -> str:
    return msgspec.json.encode({"success": False, "error": error}).decode()
