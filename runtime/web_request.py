"""Puts a model's arguments into the URL of an HTTP tool, where they have to stay values."""

import re
from collections.abc import Mapping
from typing import Any, Literal
from urllib.parse import quote, urlsplit

import msgspec

Method = Literal["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"]
Place = Literal["query", "body"]

SLOT = re.compile(r"\{([^{}]*)\}")
_AS_WRITTEN = "%/?:@!$&'()*+,;=[]{}"


class UrlTemplate:
    """A URL with slots. No error quotes it, since it may hold a secret."""

    def __init__(self, url: str) -> None:
        parts = urlsplit(url) if isinstance(url, str) else None
        if parts is not None and "{" in parts.netloc:
            raise ValueError("The model's text can go in a URL's path or query, not in its host.")
        if parts is None or parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError("url must be a string such as 'https://host/orders/{id}'.")
        if parts.port == 0 or parts.fragment:  # reading the port checks it
            raise ValueError("url cannot have port 0, or a '#'. For that character, write %23.")
        self.origin = f"{parts.scheme}://{parts.netloc}"
        self._segments = quote(parts.path, _AS_WRITTEN).split("/")
        self._query = quote(parts.query, _AS_WRITTEN)
        self.slots: list[str] = SLOT.findall(url)
        if not all(slot.isidentifier() and slot.isascii() for slot in self.slots):
            raise ValueError("A URL's slot is a name, as in {id}. For a brace, write %7B or %7D.")

    def fill(self, arguments: Mapping[str, Any], query: Mapping[str, Any]) -> str:
        """The path and query. Raises ValueError for a value that would not stay a value."""

        def filled(part: str) -> str:
            return SLOT.sub(lambda slot: _escaped(arguments[slot[1]]), part)

        path = [filled(segment) for segment in self._segments]
        for segment, text in zip(self._segments, path, strict=True):
            # Some proxies decode a slash, and only then resolve the dots.
            leaves = not text or {".", ".."} & set(re.split("%2F|%5C", text))
            if leaves and (slot := SLOT.search(segment)):
                raise ValueError(f"`{slot[1]}` is part of a path: it cannot be empty, '.' or '..'")
        pairs = [filled(self._query)] if self._query else []
        for name, value in query.items():
            values = value if isinstance(value, list | tuple) else [value]
            pairs += [f"{_escaped(name)}={_escaped(each)}" for each in values]
        return "/".join(path) + ("?" + "&".join(pairs) if pairs else "")


def _escaped(value: object) -> str:
    return quote(value if isinstance(value, str) else msgspec.json.encode(value).decode(), safe="")
