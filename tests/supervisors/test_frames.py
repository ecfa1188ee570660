import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from heeler.supervisors.processes.frames import MAX_FRAME, FrameReader, pack


def reader():
    return FrameReader(msgspec.msgpack.Decoder())


@given(st.lists(st.binary(max_size=50) | st.integers(0, 2**40)), st.integers(1, 40))
def test_messages_survive_any_cutting(messages, size):
    stream, frames = b"".join(map(pack, messages)), reader()
    pieces = [stream[start : start + size] for start in range(0, len(stream), size)]
    assert [message for piece in pieces for message in frames.feed(piece)] == messages


def test_an_oversize_frame_is_refused_from_its_header():
    with pytest.raises(ValueError, match="over the limit"):
        reader().feed((MAX_FRAME + 1).to_bytes(4, "big"))
