"""Tells the user's code from that of libraries."""

import os
from functools import lru_cache
from types import FrameType

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep


@lru_cache(maxsize=4096)
def package_of(module: str | None) -> str:
    return (module or "").partition(".")[0]


def is_user_code(frame: FrameType | None, own_package: str = "") -> bool:
    """Whether a frame is in `own_package`, or outside the standard and installed libraries."""
    if frame is None:
        return False
    package = package_of(frame.f_globals.get("__name__"))
    if package in ("heeler", ""):
        return False
    return package == own_package or not _is_library(frame.f_code.co_filename)


@lru_cache(maxsize=4096)
def _is_library(path: str) -> bool:
    return path.startswith((_STANDARD_LIBRARY, "<frozen")) or not {
        "site-packages",
        "dist-packages",
    }.isdisjoint(path.split(os.sep))
