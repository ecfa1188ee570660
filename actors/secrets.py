"""Keeps the secrets that a runtime knows out of programs, the journal, logs and the model."""

import logging
import re
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import parse_qsl, quote, urlsplit

import msgspec

from heeler.actors.text import clean
from heeler.actors.values import to_json

SHORTEST = 8
"""Hiding less would garble ordinary text."""
_HIDDEN = "[secret]"
_SECRET_NAME = re.compile(
    "auth|key|token|secret|passw|cookie|credential|signature|(?<![a-z])sig(?!nal)", re.IGNORECASE
)
_encode = msgspec.json.Encoder().encode


def names_a_secret(name: str) -> bool:
    """Whether a header, query parameter or variable of this name is likely to hold one."""
    return _SECRET_NAME.search(name) is not None


def sent_with(url: str, headers: Mapping[str, str]) -> list[tuple[str, str]]:
    """The names and values in which a request can carry one, apart from the password."""
    return [*headers.items(), *parse_qsl(urlsplit(url).query)]


class Secrets(logging.Filter):
    """As a filter, it hides them in log records."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        super().__init__()
        forms = {form for secret in secrets for form in _forms(clean(secret))}
        self._forms = sorted(forms, key=len, reverse=True)  # one may hold another
        self._pattern = re.compile("|".join(map(re.escape, self._forms)))
        self._encoded = [form.encode() for form in self._forms]

    def found_in(self, text: str) -> bool:
        for form in self._forms:  # noqa: SIM110 (a generator would take longer than the search)
            if form in text:
                return True
        return False

    def hide(self, text: str) -> str:
        return self._pattern.sub(_HIDDEN, text) if self.found_in(text) else text

    def hide_within[T](self, data: T) -> T:
        """In every string of a struct or of JSON data. Nothing else is changed."""
        try:
            if not self.found_in_line(_encode(data)):  # far quicker than the walk
                return data
        except TypeError, ValueError, RecursionError:
            pass
        return self._walk(data)

    def _walk[T](self, data: T) -> T:
        found: Any = data
        if isinstance(data, str):
            found = self.hide(data)
        elif isinstance(data, msgspec.Struct):
            found = msgspec.structs.replace(data, **self._walk(msgspec.structs.asdict(data)))
        elif isinstance(data, dict):
            found = {self._walk(key): self._walk(item) for key, item in data.items()}
        elif type(data) in (list, tuple):
            found = type(data)(map(self._walk, found))  # type: ignore[call-arg]
        result: T = found
        return result

    def found_in_line(self, line: bytes) -> bool:
        for form in self._encoded:  # noqa: SIM110
            if line.find(form) >= 0:
                return True
        return False

    def to_json_without(self, value: object) -> bytes:
        line = to_json(value)
        return to_json(self._walk(value)) if self.found_in_line(line) else line

    def filter(self, record: logging.LogRecord) -> bool:
        if self.found_in(text := logging.Formatter().format(record)):
            record.msg, record.args = self.hide(text), ()
            record.exc_info = record.exc_text = None
        return True


def _forms(secret: str) -> set[str]:
    """As it is, in a URL, as Python prints it and in JSON; and each of those within JSON."""
    forms = {secret, quote(secret, safe=""), repr(secret)[1:-1], _in_json(secret)}
    forms.add(_in_json(secret).replace("/", "\\/"))  # as PHP writes JSON
    return forms | set(map(_in_json, forms))


def _in_json(text: str) -> str:
    return msgspec.json.encode(text).decode()[1:-1]
