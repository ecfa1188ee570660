"""The parts from which the schema is made. A shape checks a value, and gives it as Python's."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from math import inf
from typing import Any, Literal

from heeler.actors.text import clip
from heeler.config.errors import Key, Mistake, check_known
from heeler.config.units import bytes_in, seconds_in
from heeler.supervisors.options import check_count, check_seconds, nearest

Shape = Callable[[Any, Key], Any]
Table = dict[str, Any]

_SHELL = re.compile(r"\$\{([A-Z_][A-Z_0-9]*)\}")


@dataclass(frozen=True)
class Scalar:
    """One value, which is written in the file or comes from an environment variable."""

    expected: str
    read: Callable[[Any], Any]
    """Raises ValueError or TypeError."""
    from_text: Callable[[str], Any] = str
    secret: Literal["always", "without default", "no"] = "no"
    choices: Collection[str] = ()

    def __call__(self, value: Any, key: Key) -> Any:
        if isinstance(value, dict):
            return _variable(self, value, key)
        if self.secret != "no" and "command" not in key and (slot := _SHELL.search(str(value))):
            hint = f'Write {{ env = "{slot[1]}" }}, with `prefix` or `suffix` for text around it.'
            raise Mistake(key, f"Variables are not filled in within text. {hint}")
        try:
            return self.read(value)
        except ValueError, TypeError, OverflowError:
            got = f"; got {clip(repr(value), 200)}" if self.secret == "no" else ""
            hint = nearest(value, self.choices)
            raise Mistake(key, f"Expected {self.expected}{got}.{hint}") from None


@dataclass(frozen=True)
class Variable:
    """`{ env = "NAME" }`. It is looked up only if what it belongs to is used."""

    env: str
    shape: Scalar = field(compare=False)
    key: Key = field(compare=False)
    secret: bool
    default: Any = None
    prefix: str = ""
    suffix: str = ""


def table(keys: Mapping[str, Shape], required: Collection[str] = ()) -> Shape:
    def read(value: Any, key: Key) -> Table:
        for name in _expect(dict, "a table", value, key):
            check_known((*key, name), "key", name, keys)
        check_present(key, value, required)
        return {name: keys[name](item, (*key, name)) for name, item in value.items()}

    return read


def named(shape: Shape) -> Shape:
    """A table whose keys are the user's own."""
    return lambda value, key: {
        name: shape(item, (*key, name))
        for name, item in _expect(dict, "a table", value, key).items()
    }


def list_of(shape: Shape) -> Shape:
    return lambda value, key: [
        shape(item, (*key, place))
        for place, item in enumerate(_expect(list, "a list, in [brackets]", value, key))
    ]


def one_or_more(shape: Shape) -> Shape:
    return lambda value, key: list_of(shape)(value if isinstance(value, list) else [value], key)


def or_off(shape: Shape) -> Shape:
    """TOML has no None."""
    return lambda value, key: None if value is False else shape(value, key)


def literal(shape: Scalar) -> Shape:
    """For what has to be checked without the variables."""

    def read(value: Any, key: Key) -> Any:
        if isinstance(value, dict):
            raise Mistake(key, f"Expected {shape.expected}, which cannot come from a variable.")
        return shape(value, key)

    return read


def anything(value: Any, key: Key) -> Any:
    return value


def choice(choices: Collection[str]) -> Scalar:
    expected = f"one of {', '.join(map(repr, choices))}"
    return Scalar(expected, _such_that(lambda it: it in tuple(choices)), choices=choices)


def count(least: int = 1, most: float = inf) -> Scalar:
    def read(value: Any) -> Any:
        check_count("", value, least=least, most=most)
        return value

    return Scalar(f"a whole number from {least}" + (f" to {most}" if most < inf else ""), read, int)


def duration(*, zero: bool = False) -> Scalar:
    def read(value: Any) -> float:
        seconds = seconds_in(value) if isinstance(value, str) else value
        check_seconds("", seconds, zero=zero)
        return float(seconds)

    examples = '30, "250ms", "1m30s", "1.5h" or "2d"'
    return Scalar(f"a duration{'' if zero else ' above 0'}, such as {examples}", read)


def check_present(key: Key, given: Collection[str], required: Collection[str]) -> None:
    for name in required:
        if name not in given:
            raise Mistake((*key, name), "This key is required.")


def _such_that(holds: Callable[[Any], bool]) -> Callable[[Any], Any]:
    def read(value: Any) -> Any:
        if not holds(value):
            raise ValueError
        return value

    return read


def _expect(kind: type, expected: str, value: Any, key: Key) -> Any:
    if not isinstance(value, kind):
        raise Mistake(key, f"Expected {expected}.")
    return value


def _size(value: Any) -> Any:
    return COUNT.read(bytes_in(value) if isinstance(value, str) else value)


def _is_import_path(value: Any) -> bool:
    module, _, attribute = TEXT.read(value).partition(":")
    names = f"{module}.{attribute}".split(".")
    return all(map(str.isidentifier, names)) and not module.endswith(".py")


def _variable(shape: Scalar, value: Table, key: Key) -> Variable:
    text = literal(TEXT)
    keys = {"env": text, "prefix": text, "suffix": text, "secret": literal(FLAG)}
    given = table({**keys, "default": literal(shape)}, required=["env"])(value, key)
    usual = shape.secret == "always" or (shape.secret != "no" and "default" not in given)
    return Variable(shape=shape, key=key, **{"secret": usual, **given})


_FLAGS = {"true": True, "1": True, "false": False, "0": False}

TEXT = Scalar("text, in quotes", _such_that(lambda it: isinstance(it, str) and "\0" not in it))
CREDENTIAL = replace(TEXT, secret="always")
ADDRESS = replace(TEXT, secret="without default")
FLAG = Scalar(
    "true or false", _such_that(lambda it: isinstance(it, bool)), lambda it: _FLAGS.get(it.lower())
)
NUMBER = Scalar(
    "a number", _such_that(lambda it: type(it) in (int, float) and -inf < it < inf), float
)
COUNT = count()
DURATION = duration()
SIZE = Scalar('a size, such as 4096, "8MiB" or "1.5GB"', _size)
IMPORT = Scalar('an import path, such as "shop.tools:stock"', _such_that(_is_import_path))
NAME = literal(TEXT)
