"""A tool's parameters: the schema that the model sees, and the check on what it sends."""

import inspect
import sys
import typing
from annotationlib import Format
from collections.abc import Callable, Sequence
from hashlib import blake2b
from typing import Any, NamedTuple, Self

import msgspec
lazy import docstring_parser

from heeler.actors.arguments import canonical, invents
from heeler.actors.context import Context
from heeler.actors.shapes import decoder, schema_of
from heeler.actors.values import check_depth, check_finite

_REQUIRED = inspect.Parameter.empty
_BY_NAME = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
_encode_sorted = msgspec.json.Encoder(order="deterministic", enc_hook=repr).encode


class Parameter(NamedTuple):
    name: str
    type: Any
    default: Any = _REQUIRED


class Signature:
    def __init__(self, parameters: Sequence[Parameter], context: str | None = None) -> None:
        self.parameters = parameters
        self.context = context
        """The name of the parameter that takes the `Context`."""
        self._arguments = msgspec.defstruct(
            "Arguments", map(_field, parameters), kw_only=True, forbid_unknown_fields=True
        )
        self._strict = decoder(self._arguments, strict=True)
        self._lax = decoder(self._arguments, strict=False)
        described = repr(msgspec.inspect.type_info(self._arguments))
        self._has_decimals = "DecimalType" in described or "CustomType" in described
        self._is_plain = all(it.type in (str, int, float, bool) for it in parameters)
        self.invents = any(invents(it.type) for it in parameters)
        """Whether a default within a parameter's type may differ each time, like a new uuid."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Signature, (self.parameters, self.context)

    @classmethod
    def of(cls, function: Callable[..., Any]) -> Self:
        """Raises TypeError for a parameter that a model could not supply."""
        parameters, context = [], None
        for place, found in enumerate(signature_of(function).parameters.values()):
            kind = _resolve(found, function)
            if found.kind not in _BY_NAME:
                raise TypeError(f"parameter {found} cannot be passed by name, as a model would")
            if kind is Context and place:
                raise TypeError(f"the Context parameter {found.name!r} must come first")
            if kind is Context:
                context = found.name
                continue
            if kind is Any and found.name in ("self", "cls", "ctx"):
                raise TypeError(
                    f"the model would be asked for {found.name!r}. Annotate a context as "
                    "`ctx: Context`, and declare a method once it is bound: tool(...)(obj.method)"
                )
            _check_supported(found.name, kind)
            parameters.append(Parameter(found.name, kind, found.default))
        return cls(parameters, context)

    def bind(self, json: str) -> dict[str, Any]:
        """Fresh, typed keyword arguments. Raises ValueError with words that a model can act on."""
        try:
            check_depth(json)
            arguments, suspect = self._strict(json), self._has_decimals
        except msgspec.ValidationError:
            arguments, suspect = self._lax(json), True  # models often quote numbers
        except RecursionError:
            raise ValueError("it is nested too deeply") from None
        if suspect:
            check_finite(arguments)
        return msgspec.structs.asdict(arguments)

    def digest(self, json: str, arguments: dict[str, Any]) -> str:
        """Equal for equal arguments, however they were spelled. `arguments` is `bind(json)`."""
        if self._is_plain:
            text = _encode_sorted(arguments)
        else:
            text = _encode_sorted(canonical(arguments, msgspec.json.decode(json)))
        return blake2b(text, digest_size=12).hexdigest()

    def schema(self, descriptions: dict[str, str]) -> dict[str, Any]:
        schema = schema_of(self._arguments)
        del schema["title"]
        for name, described in schema["properties"].items():
            if name in descriptions:
                described["description"] = descriptions[name]
        return schema


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """An annotation may name what is imported only for type checkers, or defined further down."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF)


def read_docstring(docstring: str) -> tuple[str, dict[str, str]]:
    """The description and that of each parameter, in Google, NumPy or Sphinx style."""
    parsed = docstring_parser.parse(docstring)
    described = {found.arg_name: found.description for found in parsed.params if found.description}
    return (parsed.description or "").strip(), described


def _resolve(parameter: inspect.Parameter, function: Callable[..., Any]) -> Any:
    """One annotation at a time, so that a return type that cannot be resolved does no harm."""
    if parameter.annotation is _REQUIRED:
        return Any
    inner = inspect.unwrap(getattr(function, "func", function))
    names = getattr(inner, "__globals__", None) or vars(sys.modules[inner.__module__])
    holder = type("Holder", (), {"__annotations__": {"it": parameter.annotation}})
    try:
        kind = typing.get_type_hints(holder, names, {"Context": Context}, include_extras=True)["it"]
        return kind.__value__ if isinstance(kind, typing.TypeAliasType) else kind
    except NameError as error:
        raise TypeError(
            f"the type of {parameter.name!r} must be defined at module level: {error}"
        ) from None


def _check_supported(name: str, kind: Any) -> None:
    try:
        schema_of(kind)
    except NameError as error:
        raise TypeError(f"the type of {name!r} uses one that is not defined: {error}") from None
    except RecursionError:
        raise TypeError(
            f"the type of {name!r} has an alias that contains itself. Use a dataclass or a struct"
        ) from None
    except TypeError:
        raise TypeError(
            f"parameter {name!r} has type {kind!r}, which has no JSON form. Use str, numbers, "
            "lists, dicts, Literal, enums, dates, dataclasses, "
            "TypedDicts, structs or Pydantic models"
        ) from None


def _field(parameter: Parameter) -> Any:
    name, kind, default = parameter
    if default is _REQUIRED:
        return name, kind
    if default is None or type(default) in (str, int, float, bool):
        return name, kind, default
    return name, kind, msgspec.field(default_factory=lambda: default)
