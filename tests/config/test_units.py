"""Durations and sizes, on any text."""

import math
from fractions import Fraction

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from heeler.config.errors import Mistake
from heeler.config.shapes import DURATION, SIZE
from heeler.config.units import bytes_in, seconds_in

MILLISECONDS = {"d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1_000, "ms": 1}
BYTES = {"kB": 10**3, "MB": 10**6, "GB": 10**9, "TB": 10**12}
BYTES |= {"KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "TiB": 2**40}

wholes = st.integers(0, 10**15 - 1)
numbers = wholes.map(str) | st.builds("{}.{:03}".format, wholes, st.integers(0, 999))
letters = st.integers(0, 0x10FFFF).map(chr)  # st.text() takes seconds to build its tables
scraps = [*MILLISECONDS, *BYTES, *"019.,-+e_ \n\0B\u0663\xb2", "nan", "inf", "9" * 15]
texts = st.lists(st.sampled_from(scraps) | numbers | letters, max_size=6).map("".join)
fuzzed = settings(max_examples=200, suppress_health_check=[HealthCheck.too_slow])


@fuzzed
@given(texts)
def test_any_text_gives_a_finite_value_above_zero_or_an_error_that_names_the_key(text):
    for shape, kind in ((DURATION, float), (SIZE, int)):
        try:
            value = shape(text, ("limit",))
        except Mistake as mistake:
            said = str(mistake)
            assert said.startswith(f"limit: Expected {shape.expected}; got ")
        else:
            assert (type(value), 0 < value < math.inf) == (kind, True)
            assert text.strip()[0] in "0123456789"


@fuzzed
@given(st.dictionaries(st.sampled_from([*MILLISECONDS]), numbers, min_size=1), st.booleans())
def test_a_duration_is_the_sum_of_its_parts_and_only_in_their_order(parts, spaced):
    written = [f"{parts[unit]}{unit}" for unit in MILLISECONDS if unit in parts]
    exact = sum(Fraction(count) * MILLISECONDS[unit] for unit, count in parts.items()) / 1000
    assert seconds_in((" " * spaced).join(written)) == pytest.approx(float(exact), rel=1e-15)
    if len(written) > 1:
        with pytest.raises(ValueError, match="not a duration"):
            seconds_in("".join(reversed(written)))


@fuzzed
@given(wholes, st.sampled_from([*BYTES]))
def test_a_size_comes_back_as_it_was_written(count, unit):
    assert bytes_in(f"{count}{unit}") == count * BYTES[unit]
    assert bytes_in(f"{count}.5 {unit}") == count * BYTES[unit] + BYTES[unit] // 2


@pytest.mark.parametrize("piece", ["1", "1.", "1s", "1m ", " ", "1" * 15 + "." + "1" * 15 + "d"])
def test_a_text_as_long_as_a_whole_file_is_refused(piece):
    """A pattern that backtracked over its length would not be done within the test's limit."""
    for read in (seconds_in, bytes_in):
        with pytest.raises(ValueError, match="is not a"):
            read("1" + piece * (2**22 // len(piece)) + "!")
