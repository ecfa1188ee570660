"""What a stdio server prints becomes messages, whatever it is and however it arrives."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcp import types

from heeler.mcp.lines import LineSplitter, Oversize, parse
from tests.support.fuzzing import cut_up, with_a_bad_value, with_bad_bytes

LIMIT = 1024
HEAD = {"jsonrpc": "2.0", "id": 7}


def read(pieces):
    splitter = LineSplitter(LIMIT)
    return [line for piece in pieces for line in splitter.feed(piece)]


def line_of(body, id_last=False):
    return json.dumps(body | HEAD if id_last else HEAD | body).encode()


def result(size):
    return {"result": {"content": [{"type": "text", "text": "x" * size}], "id": 8}}


sizes = st.sampled_from([0, 1, 256, LIMIT - 1, LIMIT, LIMIT + 1, 3 * LIMIT])


@given(st.lists(st.tuples(st.binary(max_size=5), sizes), max_size=5), st.data())
def test_lines_survive_any_cutting_and_a_long_one_keeps_its_ends(parts, data):
    stream = b"".join(start + b"x" * size + b"\n" for start, size in parts) + b"never ended"
    expected = [
        line if len(line) <= LIMIT else Oversize(line[:256], line[-256:])
        for line in stream.split(b"\n")[:-1]
    ]
    assert read(data.draw(cut_up(stream))) == expected


@given(st.sampled_from([1, 2 * LIMIT]), st.booleans(), st.data())
def test_a_damaged_line_harms_no_other(size, id_last, data):
    whole = line_of(result(size), id_last)
    damaged = data.draw(with_bad_bytes(whole) | with_a_bad_value(whole))
    *_, after = map(parse, read([damaged + b"\n" + line_of(result(2)) + b"\n"]))
    assert (after.id, after.result) == (7, result(2)["result"])


@given(st.booleans(), st.sampled_from([b"", b"Ready ... "]), st.data())
def test_a_reply_with_a_damaged_result_still_ends_its_call(id_last, banner, data):
    whole = json.dumps(result(1)["result"]).encode()
    damaged = data.draw(with_bad_bytes(whole) | with_a_bad_value(whole)).replace(b"\n", b"")
    [line] = read([banner + line_of(result(1), id_last).replace(whole, damaged) + b"\n"])
    assert isinstance(reply := parse(line), types.JSONRPCResponse | types.JSONRPCError)
    assert reply.id == 7


@pytest.mark.parametrize("id_last", [False, True])
def test_an_oversize_request_from_the_server_ends_no_call_of_ours(id_last):
    request = {"method": "sampling/createMessage", "params": {"text": "x" * LIMIT}}
    assert list(map(parse, read([line_of(request, id_last) + b"\n"]))) == [None]
