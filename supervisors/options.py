"""Checks for options, with errors that say what was expected and what was given."""

from collections.abc import Collection, Iterable
from math import inf
lazy from difflib import get_close_matches


def nearest(given: object, choices: Collection[str]) -> str:
    """A sentence that suggests the closest choice, or nothing."""
    close = get_close_matches(str(given), choices, n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def check_names(given: Iterable[str], known: Collection[str], complaint: str) -> None:
    """For keyword options. `complaint` is what stands before an unknown one in the message."""
    for name in given:
        if name not in known:
            raise TypeError(f"{complaint} {name!r}.{nearest(name, known)}")


def check_choice(name: str, given: object, choices: Collection[str]) -> None:
    if given not in choices:
        expected = ", ".join(map(repr, choices))
        raise ValueError(
            f"{name} must be one of {expected}; got {given!r}.{nearest(given, choices)}"
        )


def check_seconds(name: str, given: object, *, optional: bool = False, zero: bool = False) -> None:
    if given is None and optional:
        return
    if not isinstance(given, (int, float)) or isinstance(given, bool):
        raise TypeError(f"{name} must be a number of seconds; got {given!r}.")
    if not (0 < given < inf or (zero and given == 0)):
        least = "0 or more" if zero else "above 0"
        raise ValueError(f"{name} must be a finite number of seconds, {least}; got {given!r}.")


def check_count(
    name: str, given: object, *, least: int = 1, most: float = inf, optional: bool = False
) -> None:
    if given is None and optional:
        return
    if type(given) is not int:
        raise TypeError(f"{name} must be a whole number; got {given!r}.")
    if given < least:
        raise ValueError(f"{name} must be at least {least}; got {given}.")
    if given > most:
        raise ValueError(f"{name} must be at most {most:,}; got {given:,}.")
