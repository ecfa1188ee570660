"""Lets Pydantic models stand wherever msgspec takes a type, without importing Pydantic."""

from collections.abc import Callable
from decimal import Decimal
from typing import Any

import msgspec


def is_model(kind: object) -> bool:
    return isinstance(kind, type) and hasattr(kind, "model_validate_json")


def decoder(kind: Any, *, strict: bool) -> Callable[[str], Any]:
    if "CustomType" not in repr(msgspec.inspect.type_info(kind)):
        return msgspec.json.Decoder(kind, strict=strict).decode
    return msgspec.json.Decoder(kind, strict=strict, dec_hook=_validate, float_hook=exact).decode


def schema_of(kind: Any) -> dict[str, Any]:
    """JSON Schema, with references written out, since some providers refuse them."""
    known: dict[str, Any] = {}

    def of_model(model: Any) -> dict[str, Any]:
        if not is_model(model):
            raise NotImplementedError
        schema: dict[str, Any] = model.model_json_schema()
        known.update(schema.pop("$defs", {}))
        return schema

    whole = msgspec.json.schema(kind, schema_hook=of_model)
    known.update(whole.pop("$defs", {}))
    recursive: set[str] = set()
    schema: dict[str, Any] = _inline(whole, known, (), recursive)
    return {**schema, "$defs": known} if recursive else schema


def exact(number: str) -> float | Decimal:
    """An amount that a float would round is kept as it was written."""
    rounded = float(number)
    return rounded if Decimal(repr(rounded)) == Decimal(number) else Decimal(number)


def _validate(model: Any, data: object) -> object:
    try:
        return model.model_validate_json(msgspec.json.encode(data))
    except ValueError as error:
        # Pydantic's own text has links and echoes the input.
        found: Any = getattr(error, "errors", list)()
        problems = (f"{'.'.join(map(str, it['loc']))}: {it['msg']}".lstrip(": ") for it in found)
        raise ValueError("; ".join(problems) or str(error)) from None


def _inline(node: Any, known: dict[str, Any], path: tuple[str, ...], recursive: set[str]) -> Any:
    if isinstance(node, list):
        return [_inline(item, known, path, recursive) for item in node]
    if not isinstance(node, dict):
        return node
    if isinstance(reference := node.get("$ref"), str):
        name = reference.rpartition("/")[2]
        if name in path:
            recursive.add(name)
            return node
        node = {**known[name], **node}
        del node["$ref"]
        path = (*path, name)
    if "anyOf" in node:
        node = {key: item for key, item in node.items() if key != "discriminator"}
    return {key: _inline(item, known, path, recursive) for key, item in node.items()}
