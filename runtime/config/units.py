"""Reads durations and sizes. Text that could be read in two ways is refused."""

import re
from decimal import Decimal

_NUMBER = r"[0-9]{1,15}(?:\.[0-9]{1,15})?"
_SECONDS = {"d": 86_400, "h": 3_600, "m": 60, "s": 1, "ms": Decimal("0.001")}
_DURATION = re.compile("".join(rf"(?:({_NUMBER})\s?{unit}\s?)?" for unit in _SECONDS))
_BYTES = {"": 1, "B": 1, "kB": 10**3} | {
    f"{letter}{i}B": base**power
    for power, letter in enumerate("KMGT", 1)
    for i, base in (("", 1000), ("i", 1024))
}
_SIZE = re.compile(rf"({_NUMBER})\s?({'|'.join(_BYTES)})")


def seconds_in(text: str) -> float:
    """Such as "90", "250ms", "1m30s", "1.5h", "2d". Units go from large to small."""
    text = text.strip()
    if re.fullmatch(_NUMBER, text):
        return float(text)
    if not text or not (found := _DURATION.fullmatch(text)):
        raise ValueError(f"{text!r} is not a duration.")
    parts = zip(found.groups(), _SECONDS.values(), strict=True)
    return float(sum(Decimal(count) * Decimal(str(unit)) for count, unit in parts if count))


def bytes_in(text: str) -> int:
    """Such as "4096", "8MiB", "1.5GB". "8M" and "8Mb" do not say which they mean."""
    found = _SIZE.fullmatch(text.strip())
    if not found or ("." in found[1] and _BYTES[found[2]] == 1):
        raise ValueError(f"{text!r} is not a size.")
    return int(Decimal(found[1]) * _BYTES[found[2]])
