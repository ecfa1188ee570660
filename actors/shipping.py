"""Gets tools' code into worker processes.

Code in an importable module is imported there. Code from a script or notebook travels by value,
so the script never runs twice and needs no `__main__` guard.
"""

import importlib
import sys
from collections.abc import Iterable
from typing import Any, TypeVar

import cloudpickle

T = TypeVar("T")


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
        return bytes(cloudpickle.dumps(contents))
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


def find_function(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name).function


def unchanged(value: T) -> T:
    return value
