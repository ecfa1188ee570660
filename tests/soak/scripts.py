"""A prompt is a script in JSON, which the model in the daemon and the one over HTTP both play.

A turn is a tool's name with its arguments, or one of the words below. Then comes the answer.
"""

import json

AGAIN = "the last call again, for as long as it fails"
DOWN = "a server error"
SILENT = "no reply"
CUT_SHORT = "a stream that breaks off"

_MARK = "script: "


def script(*turns):
    return _MARK + json.dumps(turns)


def call(tool, **arguments):
    return tool, arguments


def next_turn(messages):
    """Each message is a role and a text. A session has earlier scripts before its present one."""
    start = max(n for n, (role, text) in enumerate(messages) if role == "user" and _MARK in text)
    turns = json.JSONDecoder().raw_decode(messages[start][1].partition(_MARK)[2])[0]
    played = sum(role == "assistant" for role, _ in messages[start:])
    if turns[-1:] == [AGAIN] and played >= len(turns) - 1:
        last_result = next(text for role, text in reversed(messages) if role == "tool")
        return turns[-2] if last_result.replace(" ", "").startswith('{"success":false') else "done"
    return turns[played] if played < len(turns) else "done"
