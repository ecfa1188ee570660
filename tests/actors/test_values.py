import json
from contextlib import nullcontext
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from heeler.actors.text import clip, without_addresses
from heeler.actors.values import MAX_DEPTH, MAX_VALUE, check_depth, encode_value


@dataclass
class Price:
    amount: Decimal


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("plain", "plain"),
        ("", '""'),
        (None, "null"),
        (Price(Decimal("1.10")), '{"amount":"1.10"}'),
        (Path("a/b"), '"a/b"'),
        ("a\0b\udc80", "a\ufffdb\ufffd"),
        ({"\ud800": ("\udfff",)}, '{"\ufffd":["\ufffd"]}'),
    ],
    ids=ascii,
)
def test_results_become_clean_text_that_is_never_empty(value, text):
    assert encode_value(value).text == text


def nested(depth):
    value = []
    for _ in range(depth - 1):
        value = [value]
    return value


@pytest.mark.parametrize(
    ("make", "why"),
    [
        (object, "cannot be turned into JSON"),
        (lambda: "x" * (MAX_VALUE + 1), "the limit is"),
        (lambda: nested(101), "nested more than 100"),
        (lambda: nested(1_000_000), "nested more than 100"),
    ],
)
def test_a_result_that_cannot_be_kept_says_so(make, why):
    value = encode_value(make())
    assert value.lost
    assert why in value.text


def test_nesting_up_to_the_limit_is_kept():
    assert encode_value([nested(99)] * 2).decode() == [nested(99)] * 2


@given(st.integers(0, 5000), st.integers(100, 1000))
def test_clipping_keeps_head_and_tail_and_counts_the_rest(length, limit):
    text = "".join("abcdefg"[n % 7] for n in range(length))
    clipped = clip(text, limit)
    assert len(clipped) <= limit
    if length <= limit:
        assert clipped == text
    else:
        head, note, tail = clipped.split("\n")
        assert text.startswith(head)
        assert text.endswith(tail)
        assert f" {length - len(head) - len(tail):,} of {length:,} " in note


@pytest.mark.parametrize(
    "address",
    [
        "redis://app:pw@db/x",
        "db.example.com:5432",
        "10.0.0.7",
        "[fd00::12]:5432",
        "db.corp",
        "0x7f3a2b1c0d90",
    ],
)
def test_addresses_are_hidden(address):
    assert without_addresses(f"at {address} it failed") == "at [address] it failed"


def test_what_only_looks_like_an_address_is_kept():
    text = "declined code:51 balance:1200.50 at 12:30 in shop.py:14 [1:2]"
    assert without_addresses(text) == text


_TRICKY = st.text('[]{}"\\a', max_size=6)
_JSON = st.recursive(_TRICKY, lambda it: st.lists(it) | st.dictionaries(_TRICKY, it), max_leaves=12)


def depth_of(value):
    if isinstance(value, str):
        return 0
    return 1 + max(map(depth_of, value.values() if isinstance(value, dict) else value), default=0)


@given(_JSON, _JSON, st.integers(MAX_DEPTH - 4, MAX_DEPTH))
def test_depth_is_told_by_the_brackets_outside_strings(value, sibling, wrappings):
    for n in range(wrappings):
        value = [sibling, value] if n % 2 else {"[{": value}
    too_deep = depth_of(value) > MAX_DEPTH
    with pytest.raises(ValueError, match="nested") if too_deep else nullcontext():
        check_depth(json.dumps(value))
