"""Walks checked arguments beside the JSON that they came from. Pure.

A checked object cannot be turned back into its JSON: validators change values, and aliases and
secret fields do not survive. So what is run is always the JSON, with only made-up defaults added.
"""

import dataclasses
import decimal
import typing
from collections.abc import Iterator, Mapping
from decimal import Decimal
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from heeler.actors.shapes import is_model

_UNROUNDED = decimal.Context(decimal.MAX_PREC, Emin=decimal.MIN_EMIN, Emax=decimal.MAX_EMAX)
_SCALARS = frozenset({str, int, float, bool, type(None)})
_PLAIN_FACTORIES = (list, dict, set, None, msgspec.NODEFAULT, dataclasses.MISSING)


class _Field(NamedTuple):
    name: str
    key: str
    """Its name in JSON."""
    factory: Any

    def is_made_up(self, given: object) -> bool:
        """As a new uuid is, each time that the JSON is read."""
        return (
            self.factory not in _PLAIN_FACTORIES
            and isinstance(given, dict)
            and self.key not in given
        )


def invents(kind: Any, seen: frozenset[int] = frozenset()) -> bool:
    """Whether a default within a type may differ each time."""
    if id(kind) in seen:
        return False
    fields, inner = _fields_of(kind), list(typing.get_args(kind))
    if origin := typing.get_origin(kind):
        inner.append(origin)
    elif isinstance(kind, typing.TypeAliasType):
        inner.append(kind.__value__)
    elif isinstance(kind, typing.NewType):
        inner.append(kind.__supertype__)
    elif is_model(kind):
        inner += [field.annotation for field in kind.model_fields.values()]
    elif fields or typing.is_typeddict(kind):
        inner += typing.get_type_hints(kind).values()
    makes_up = any(field.is_made_up({}) for field in fields)
    return makes_up or any(invents(each, seen | {id(kind)}) for each in inner)


def canonical(value: Any, given: Any = None) -> Any:
    """Plain data that is equal for equal arguments. It has hidden fields, and no made-up ones."""
    if type(value) in _SCALARS:
        return value
    if isinstance(value, Decimal):
        return value.normalize(_UNROUNDED)
    if hasattr(value, "get_secret_value"):
        return value.get_secret_value()
    if fields := _fields_of(type(value)):
        kept = (field for field in fields if not field.is_made_up(given))
        plain = {it.name: canonical(getattr(value, it.name), _at(given, it.key)) for it in kept}
        tag = getattr(getattr(value, "__struct_config__", None), "tag", None)
        return (
            plain
            | canonical(getattr(value, "model_extra", None) or {})
            | ({"": tag} if tag else {})
        )
    if isinstance(value, Mapping):
        return {str(key): canonical(item, _at(given, str(key))) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [canonical(item, _at(given, place)) for place, item in enumerate(value)]
    return value


def pinned(value: Any, given: Any) -> Any:
    """`given`, with the defaults that were made up for `value` written in."""
    if isinstance(given, list) and isinstance(value, list | tuple):
        return [pinned(_at(value, place), item) for place, item in enumerate(given)]
    if not isinstance(given, dict):
        return given
    if isinstance(value, Mapping):
        by_text = {str(key): item for key, item in value.items()}
        return {key: pinned(by_text.get(key), item) for key, item in given.items()}
    whole = dict(given)
    for field in _fields_of(type(value)):
        if field.is_made_up(given):
            whole[field.key] = getattr(value, field.name)
        elif field.key in given:
            whole[field.key] = pinned(getattr(value, field.name), given[field.key])
    return whole


def objects_in(value: object) -> Iterator[object]:
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from objects_in(item)
    elif _fields_of(type(value)):
        yield value


def _fields_of(kind: Any) -> list[_Field]:
    return _fields_of_class(kind) if isinstance(kind, type) else []


@lru_cache(maxsize=1024)
def _fields_of_class(kind: Any) -> list[_Field]:
    if is_model(kind):
        aliases = ((name, it, it.validation_alias) for name, it in kind.model_fields.items())
        return [
            _Field(name, alias if isinstance(alias, str) else name, it.default_factory)
            for name, it, alias in aliases
        ]
    if issubclass(kind, msgspec.Struct):
        return [
            _Field(it.name, it.encode_name, it.default_factory)
            for it in msgspec.structs.fields(kind)
        ]
    if dataclasses.is_dataclass(kind):
        return [_Field(it.name, it.name, it.default_factory) for it in dataclasses.fields(kind)]
    return []


def _at(given: Any, place: str | int) -> Any:
    try:
        return given[place]
    except LookupError, TypeError:
        return None
