"""Gets tools' code into worker processes.

Code in an importable module is imported there. Code from a script or notebook travels by value,
so the script never runs twice and needs no `__main__` guard.
"""

import importlib
import io
import sys
import types
import typing
from annotationlib import Format, ForwardRef, get_annotations
from collections.abc import Iterable, Iterator
from functools import reduce
from typing import Any

import cloudpickle
import msgspec

_STRUCT_OPTIONS = (
    *("frozen", "eq", "order", "array_like", "gc", "weakref", "dict", "cache_hash"),
    *("omit_defaults", "repr_omit_defaults", "forbid_unknown_fields", "tag_field", "tag"),
)


def ship(contents: object, modules: Iterable[str]) -> bytes:
    """Pickle `contents`. Those of `modules` that a worker could not import go by value."""
    by_value = {
        name
        for name in modules
        if name != "__main__" and name in sys.modules and not importable(name)
    } - cloudpickle.list_registry_pickle_by_value()
    for name in by_value:
        cloudpickle.register_pickle_by_value(sys.modules[name])
    try:
        file = io.BytesIO()
        _Pickler(file).dump(contents)
        return file.getvalue()
    finally:
        for name in by_value:
            cloudpickle.unregister_pickle_by_value(sys.modules[name])


def importable(module: str) -> bool:
    """Whether a fresh interpreter with our `sys.path` would find this same module."""
    package = module.partition(".")[0]
    loaded = getattr(sys.modules.get(package), "__spec__", None)
    if package == "__main__" or loaded is None:
        return False
    for finder in sys.meta_path:
        if found := finder.find_spec(package, None):
            return bool(found.origin == loaded.origin)
    return False


def found_by_name(it: object, name: str) -> bool:
    return getattr(sys.modules.get(it.__module__), name, None) is it and importable(it.__module__)


def find_function(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name).function


def unchanged[T](value: T) -> T:
    return value


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Carries by value what cloudpickle cannot, and keeps classes usable as a tool's types."""

    def reducer_override(self, obj: Any) -> Any:
        match obj:
            case ForwardRef():  # it holds on to all of its module
                return ForwardRef, (obj.__forward_arg__,)
            case typing.TypeAliasType() if not found_by_name(obj, obj.__name__):
                if obj.__type_params__:
                    return _build_alias, (obj.__name__, obj.__value__, obj.__type_params__)
                return _blank_alias, (obj.__name__,), [obj.__value__], None, None, _fill_alias
            case sentinel() if not found_by_name(obj, obj.__name__):
                return sentinel, (obj.__name__,)
            case types.FunctionType():
                return self._reduce_function(obj)
            case type():
                return self._reduce_class(obj)
        return NotImplemented

    def _reduce_function(self, function: types.FunctionType) -> Any:
        if not found_by_name(function, function.__qualname__):
            _load_lazy_imports(function)
        try:
            return super().reducer_override(function)
        except NameError:  # an annotation names what is imported only for type checkers
            return super().reducer_override(_annotated_with_text(function))

    def _reduce_class(self, obj: type) -> Any:
        reduced = super().reducer_override(obj)
        if reduced is NotImplemented or len(reduced) < 3:
            return reduced
        build, arguments, (attributes, slots), *rest = reduced
        attributes = {name: it for name, it in attributes.items() if name != "__msgspec_cache__"}
        if own := get_annotations(obj, format=Format.FORWARDREF):
            attributes["__annotations__"] = _resolved(obj, own)
        if issubclass(obj, msgspec.Struct):
            build, arguments = _build_struct, _describe_struct(obj)
            attributes = {
                name: it
                for name, it in attributes.items()
                if name not in (*obj.__struct_fields__, "__slots__")
                and not name.startswith("__struct_")
                and not isinstance(it, types.WrapperDescriptorType)
            }
        return build, arguments, (attributes, slots), *rest


def _build_alias(name: str, value: object, parameters: tuple[Any, ...]) -> object:
    build: Any = typing.TypeAliasType
    return build(name, value, type_params=parameters)


def _blank_alias(name: str) -> object:
    """Its value may contain it, and only the statement makes an alias that waits for its value."""
    names: dict[str, object] = {}
    exec(f"type {name} = __value__[0]", names)
    return names[name]


def _fill_alias(alias: Any, value: list[object]) -> None:
    alias.evaluate_value.__globals__["__value__"] = value


def _load_lazy_imports(function: types.FunctionType) -> None:
    """As running it would. cloudpickle sends only the modules and submodules that are loaded."""
    used, names = set(_names_in(function.__code__)), function.__globals__
    for name in used:
        if isinstance(lazy := names.get(name), types.LazyImportType):
            names[name] = lazy.resolve()
    for module in tuple(sys.lazy_modules):
        package, *below = module.split(".")
        if package in names and used >= {package, *below}:
            reduce(lambda it, name: getattr(it, name, None), below, names[package])


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _names_in(inner)


def _annotated_with_text(function: types.FunctionType) -> types.FunctionType:
    copy = types.FunctionType(
        function.__code__,
        function.__globals__,
        argdefs=function.__defaults__,
        closure=function.__closure__,
        kwdefaults=function.__kwdefaults__,
    )
    for name in ("__module__", "__name__", "__qualname__", "__doc__", "__dict__"):
        setattr(copy, name, getattr(function, name))
    copy.__annotations__ = get_annotations(function, format=Format.STRING)
    return copy


def _resolved(kind: type, annotations: dict[str, Any]) -> dict[str, Any]:
    """Names in annotations would be looked up in a script that the worker does not have."""
    try:
        hints = typing.get_type_hints(kind, include_extras=True)
    except NameError, TypeError:
        return annotations
    return {name: hints[name] for name in annotations}


def _describe_struct(kind: type[msgspec.Struct]) -> tuple[Any, ...]:
    """A struct's fields are fixed when its class is made, but cloudpickle adds them afterwards."""
    annotated = get_annotations(kind, format=Format.FORWARDREF)
    own = [field for field in msgspec.structs.fields(kind) if field.name in annotated]
    fields = [(each.name, each.encode_name, each.default, each.default_factory) for each in own]
    options = {name: getattr(kind.__struct_config__, name) for name in _STRUCT_OPTIONS}
    options["kw_only"] = any(field.name not in kind.__match_args__ for field in own)
    return kind.__name__, kind.__bases__, fields, options, "__post_init__" in vars(kind)


def _build_struct(
    name: str, bases: Any, fields: list[Any], options: dict[str, Any], has_post_init: bool
) -> type:
    describe: Any = msgspec.field
    declared = [
        (field, Any, describe(name=encoded, default=default, default_factory=factory))
        for field, encoded, default, factory in fields
    ]
    # msgspec takes hold of this hook now, and the real one is set on the class later.
    hooks = {"__post_init__": lambda self: self.__post_init__()} if has_post_init else {}
    return msgspec.defstruct(name, declared, bases=bases, namespace=hooks, **options)
