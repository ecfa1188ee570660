"""The parser of server-sent events, against the rules of the WHATWG's HTML standard."""

import re
from codecs import BOM_UTF8

import pytest
from hypothesis import given
from hypothesis import strategies as st

from heeler.models.sse import EventParser
from tests.support.fuzzing import cut_up

_FIELDS = ["data", "data:", "data: ", "data:  ", "Data:", " data:", "datum:", "event:", ":", ""]
_VALUES = ["", "x", ":", " ", "é", "🐕", "\ufeff", "\x00", "\x0b\x0c\x1c\x85\u2028", "data: y"]
lines = st.tuples(
    st.sampled_from(["", "", "", "\ufeff"]),
    st.sampled_from(_FIELDS),
    st.sampled_from(_VALUES),
    st.sampled_from(["\n", "\r", "\r\n", "\n\n", "\r\r", "\r\n\r\n", "\n\r", ""]),
).map("".join)


def parsed(pieces):
    parser = EventParser()
    return [event for piece in pieces for event in parser.feed(piece)]


def by_the_standard(text):
    events, data = [], ""
    for line in re.split("\r\n|\n|\r", text.removeprefix("\ufeff"))[:-1]:
        field, _, value = line.partition(":")
        if field == "data":
            data += value.removeprefix(" ") + "\n"
        elif not line and data:
            events.append(data[:-1])
            data = ""
    return events


@given(st.lists(lines, max_size=12).map("".join), st.data())
def test_events_are_those_of_the_standard_however_the_bytes_are_cut(text, data):
    events = parsed(data.draw(cut_up(text.encode())))
    assert [event.decode() for event in events] == by_the_standard(text)


@given(st.lists(st.binary(max_size=4) | lines.map(str.encode)).map(b"".join), st.data())
def test_cutting_makes_no_difference_to_garbage_either(stream, data):
    assert parsed(data.draw(cut_up(stream))) == parsed([stream])


@pytest.mark.parametrize(
    ("stream", "events"),
    [
        (BOM_UTF8 + b"data: a\n\n" + BOM_UTF8 + b"data: b\n\n", [b"a"]),
        (b"data\n\ndata: a\ndata\ndata: b\n\n", [b"", b"a\n\nb"]),
        (b"data: a\n\ndata: never ended\n", [b"a"]),
    ],
)
def test_the_corners_of_the_standard_hold_a_byte_at_a_time(stream, events):
    assert parsed(bytes([byte]) for byte in stream) == events
