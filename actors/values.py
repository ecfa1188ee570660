"""Turns what a tool returns into text, the one form in which it is stored, sent and shown."""

import os
from collections.abc import Coroutine
from decimal import Decimal
from typing import Any

import msgspec

from heeler.actors.shapes import is_model
from heeler.actors.text import clean

MAX_VALUE = 16 * 2**20
"""Characters in one result."""
MAX_DEPTH = 100
"""Nesting in arguments and results."""
_TOO_DEEP = f"it is nested more than {MAX_DEPTH} deep"
_AS_BRACKETS = bytes.maketrans(b"{}", b"[]")
_NOT_MARKS = bytes(set(range(256)) - set(b'[]{}"'))


class Value(msgspec.Struct, frozen=True, array_like=True, tag=True, gc=False):
    text: str
    is_json: bool = False
    lost: bool = False
    """The call succeeded, but `text` only says why its value could not be kept."""

    def decode(self) -> Any:
        if self.lost:
            return None
        return msgspec.json.decode(self.text) if self.is_json else self.text


def encode_value(value: object) -> Value:
    """The work is done whatever becomes of its value, unless the value is the work itself."""
    try:
        if type(value) is str and value:
            encoded = Value(clean(value))
        else:
            encoded = Value(to_json(value).decode(), True)
            check_depth(encoded.text)
        if len(encoded.text) <= MAX_VALUE:
            return encoded
        why = f"it has {len(encoded.text):,} characters, and the limit is {MAX_VALUE:,}"
    except Exception as error:
        if isinstance(value, Coroutine):
            value.close()
            raise TypeError("The tool returned a coroutine that it did not await.") from None
        if isinstance(value, BaseException):
            raise TypeError(f"The tool returned {value!r}, and should raise it.") from None
        why = clean(str(error))
    return Value(f"[The call succeeded, but its result could not be kept: {why}.]", lost=True)


def to_json(value: object) -> bytes:
    try:
        return _encode(value)
    except UnicodeEncodeError:
        return _encode(_cleaned(msgspec.to_builtins(value, enc_hook=_as_builtin)))
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None


def storable_json(value: object, complaint: str) -> str:
    """For data that the user gives. Raises TypeError, whose message begins with `complaint`."""
    try:
        check_depth(json := to_json(value).decode())
    except (TypeError, ValueError) as error:
        raise TypeError(f"{complaint}: {error}.") from None
    return json


def check_depth(json: str) -> None:
    """Refuse JSON so deep that a later step, further down the stack, might overflow on it."""
    if len(json) <= MAX_DEPTH or json.count("[") + json.count("{") <= MAX_DEPTH:
        return
    # Keep the brackets that are outside strings, and peel off the innermost, level by level.
    text = json.encode(errors="replace").replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = text.translate(_AS_BRACKETS, _NOT_MARKS).replace(b'""', b"")
    brackets = b"".join(marks.split(b'"')[::2])
    for _ in range(MAX_DEPTH):
        if len(brackets) == len(brackets := brackets.replace(b"[]", b"")):
            break
    if b"[]" in brackets or b"[" * (MAX_DEPTH + 1) in brackets:
        raise ValueError(_TOO_DEEP)


def check_finite[T](value: T) -> T:
    """Wherever text passes for a number, so does "NaN"."""
    plain = msgspec.to_builtins(value, builtin_types=[Decimal], str_keys=True, enc_hook=_as_fields)
    if not _finite(plain):
        raise ValueError("Expected a finite number")
    return value


def _as_fields(value: Any) -> Any:
    return value.model_dump() if is_model(type(value)) else repr(value)


def _finite(data: Any) -> bool:
    if isinstance(data, dict):
        return all(map(_finite, data.values()))
    if isinstance(data, (list, tuple)):
        return all(map(_finite, data))
    return not isinstance(data, (float, Decimal)) or Decimal(data).is_finite()


def _as_builtin(value: Any) -> Any:
    if is_model(type(value)):
        return value.model_dump(mode="json", by_alias=True)
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if hasattr(value, "tolist"):  # NumPy's scalars and arrays
        return value.tolist()
    for kind in (str, int, float):
        if isinstance(value, kind):
            return kind(value)
    raise TypeError(f"a {type(value).__name__} cannot be turned into JSON")


def _cleaned(data: Any) -> Any:
    if isinstance(data, str):
        return clean(data)
    if isinstance(data, dict):
        return {_cleaned(key): _cleaned(item) for key, item in data.items()}
    if isinstance(data, (list, tuple)):
        return [_cleaned(item) for item in data]
    return data


_encode = msgspec.json.Encoder(enc_hook=_as_builtin).encode
