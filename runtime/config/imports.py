"""Finds what an import path names, looking first in the file's folder."""

import importlib
import sys
import traceback
from importlib.machinery import PathFinder
from pathlib import Path
from pkgutil import iter_modules
from typing import Any

from heeler.config.errors import Key, Mistake
from heeler.supervisors.options import nearest


def find(path: str, folder: Path, key: Key) -> Any:
    module, _, attributes = path.partition(":")
    found = _import(module, str(folder), key)
    for name in attributes.split("."):
        if not hasattr(found, name):
            public = [it for it in dir(found) if not it.startswith("_")]
            raise Mistake(key, f"{path!r}: there is no attribute {name!r}.{nearest(name, public)}")
        found = getattr(found, name)
    return found


def _import(name: str, folder: str, key: Key) -> Any:
    if folder not in sys.path:
        sys.path.insert(0, folder)  # it stays, since workers start with this path
    importlib.invalidate_caches()
    try:
        module = importlib.import_module(name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            hint = nearest(name, [it.name for it in iter_modules([folder])])
            message = f"There is no module {name!r} in {folder} or installed.{hint}"
            raise Mistake(key, message) from None
        # As text and not as the cause, so that secrets can be hidden in it.
        trace = "".join(traceback.format_exception(error)).rstrip()
        raise Mistake(key, f"Importing {name!r} failed.\n{trace}") from None
    package = name.partition(".")[0]
    ours, loaded = PathFinder.find_spec(package, [folder]), sys.modules[package]
    other = getattr(loaded, "__file__", None)
    if ours and ours.origin and not (other and Path(other).samefile(ours.origin)):
        raise Mistake(key, f"{ours.origin} is hidden by another module, {loaded!r}. Rename it.")
    return module
