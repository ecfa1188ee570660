"""Strategies that cut streams up and damage them."""

import json

from hypothesis import strategies as st

_NESTED = [b"[" * depth + b"]" * depth for depth in (150, 900, 100_000)]
_ODD_JSON = [
    *b"null true 0 1 -1 1.5 1e999 99999999999999999999999 [] {} [1] [{}]".split(),
    *rb'"" "x" "\u0000" "\ud800" {"type":1} {"message":[]}'.split(),
    *_NESTED,
]
_HOLE = "the place of the damage"


@st.composite
def cut_up(draw, stream):
    """In even pieces, or at any places. A piece may be empty."""
    even = st.integers(1, 9).map(lambda size: range(0, len(stream), size))
    places = draw(even | st.lists(st.integers(0, len(stream)), max_size=8).map(sorted))
    return [stream[start:end] for start, end in zip([0, *places], [*places, None], strict=True)]


@st.composite
def with_bad_bytes(draw, data):
    start = draw(st.integers(0, len(data)))
    return data[:start] + draw(st.binary(max_size=3)) + data[start + draw(st.integers(0, 3)) :]


@st.composite
def with_a_bad_value(draw, text):
    """JSON in which one value is missing, or has become something else."""
    root = [json.loads(text)]
    holder, key = draw(st.sampled_from(list(_places(root))))
    holder[key] = _HOLE
    odd = draw(st.sampled_from(_ODD_JSON))
    if holder is not root and draw(st.integers(0, 7)) == 7:
        del holder[key]
    return json.dumps(root[0]).encode().replace(json.dumps(_HOLE).encode(), odd)


def _places(holder):
    for key in range(len(holder)) if isinstance(holder, list) else holder:
        yield holder, key
        if isinstance(holder[key], (list, dict)):
            yield from _places(holder[key])
