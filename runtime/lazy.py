"""Lets a package offer names whose modules are imported only on first use."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any


def offer(package: dict[str, Any], names_by_module: Mapping[str, str]) -> None:
    """`package` is its `globals()`. Modules are given without "heeler.", and names with spaces."""
    homes = {name: home for home, names in names_by_module.items() for name in names.split()}

    def load(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package['__name__']!r} has no attribute {name!r}")
        found = package[name] = getattr(import_module(f"heeler.{homes[name]}"), name)
        return found

    package.update(__all__=sorted(homes), __getattr__=load, __dir__=lambda: sorted(homes))
