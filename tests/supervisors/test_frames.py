import asyncio
import socket

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from heeler.actors.values import Value
from heeler.actors.worker_messages import FROM_WORKER, Done, Loaded, Withdraw
from heeler.supervisors.processes.frames import MAX_FRAME, FrameReader, Link, pack
from tests.support.fuzzing import cut_up, with_bad_bytes

ANYTHING = msgspec.msgpack.Decoder()
values = st.lists(st.binary(max_size=200) | st.integers(0, 2**40), max_size=8)
from_workers = st.sampled_from([Done(Value("é" * 9), False), Loaded("no"), Withdraw(1)])


def read(pieces, decoder=ANYTHING):
    frames = FrameReader(decoder)
    return [message for piece in pieces for message in frames.feed(piece)]


def stream_of(messages):
    return b"".join(map(pack, messages))


def outcome(pieces):
    try:
        return read(pieces, FROM_WORKER)
    except ValueError:
        return "refused"


@given(values, st.data())
def test_messages_survive_any_cutting(messages, data):
    assert read(data.draw(cut_up(stream_of(messages)))) == messages


@given(values, st.binary(max_size=200), st.data())
def test_a_frame_that_is_cut_off_is_never_delivered(messages, last, data):
    part = pack(last)[: data.draw(st.integers(0, len(pack(last)) - 1))]
    assert read(data.draw(cut_up(stream_of(messages) + part))) == messages


@given(st.lists(from_workers, max_size=3).map(stream_of).flatmap(with_bad_bytes), st.data())
def test_a_damaged_stream_is_read_or_refused_alike_however_it_is_cut(stream, data):
    assert outcome(data.draw(cut_up(stream))) == outcome([stream])


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"\xdd\xff\xff\xff\xff",  # an array that claims four billion items
        b"\x93\xa6Loaded\xc0" + b"\x91" * 1_000_000 + b"\xc0",  # a spare field, deeply nested
    ],
    ids=["empty", "long", "deep"],
)
def test_a_frame_that_holds_no_message_is_refused(body):
    assert outcome([len(body).to_bytes(4, "big") + body]) == "refused"


def test_an_oversize_frame_is_refused_from_its_header():
    with pytest.raises(ValueError, match="over the limit"):
        read([(MAX_FRAME + 1).to_bytes(4, "big")])


async def test_large_and_small_messages_cross_a_socket_in_order():
    messages, arrived = [1, "x" * 3_000_000, 2, "y" * 300_000, 3], asyncio.Queue()
    ours, theirs = (
        Link(end, ANYTHING, arrived.put_nowait, arrived.put_nowait) for end in socket.socketpair()
    )
    try:
        for message in messages:
            ours.send(message)
        assert [await arrived.get() for _ in messages] == messages
    finally:
        ours.close()
        theirs.close()
