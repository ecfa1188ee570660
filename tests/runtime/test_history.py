import json

import pytest

from heeler.history import read_history, read_history_file
from heeler.models import Message, ToolCall

CALL = {"id": "1", "type": "function", "function": {"name": "stock", "arguments": '{"sku":"Ä"}'}}
USER = {"role": "user", "content": "Stock of Ä?"}
ASKS = {"role": "assistant", "content": None, "tool_calls": [CALL]}
TOOL = {"role": "tool", "tool_call_id": "1", "content": "3"}
CLEAN = [USER, ASKS, TOOL]
EXPECTED = (
    Message("user", "Stock of Ä?"),
    Message("assistant", "", (ToolCall("1", "stock", '{"sku":"Ä"}'),)),
    Message("tool", "3", tool_call_id="1"),
)


def dumps(value, **options):
    return json.dumps(value, ensure_ascii=False, **options)


@pytest.mark.parametrize(
    "text",
    [
        dumps(CLEAN),
        "\ufeff" + dumps(CLEAN, indent=2).replace("\n", "\r\n"),
        dumps({"model": "m", "messages": CLEAN}),
        "\n\n".join(map(dumps, CLEAN)) + "\n",
        dumps([{**USER, "content": [{"type": "text", "text": "Stock of Ä?"}]}, ASKS, TOOL]),
        dumps([USER, {**ASKS, "refusal": None, "annotations": []}, {**TOOL, "name": "stock"}]),
        dumps(CLEAN).replace(dumps(CALL["function"]["arguments"]), '{"sku": "Ä"}'),
    ],
    ids=["clean", "windows", "request", "lines", "parts", "sdk", "object-arguments"],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, text):
    (tmp_path / "history").write_bytes(text.encode())
    assert read_history(read_history_file(tmp_path / "history")) == EXPECTED


def test_messages_are_taken_as_they_are():
    assert read_history(iter(EXPECTED)) == EXPECTED


@pytest.mark.parametrize(
    ("history", "message"),
    [
        ("hello", "must be a list"),
        ([{"role": "human", "content": "hi"}], "Message 1 .*'human'"),
        ([{"role": "system", "content": "hi"}], "instructions"),
        ([Message("system", "hi")], "instructions"),
        ([{"role": "user", "text": "hi"}], 'no "content"'),
        ([USER, TOOL], "Message 2 .*no open call"),
        ([USER, ASKS, USER], "Message 3 .*result of call '1'"),
        ([USER, ASKS], "ends without the result"),
    ],
)
def test_a_history_that_a_provider_would_refuse_is_refused_here(history, message):
    with pytest.raises(ValueError, match=message):
        read_history(history)
