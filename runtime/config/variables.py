"""Looks up environment variables, and notes which of them are secrets."""

import os
import re
from typing import Any
from urllib.parse import urlsplit

from heeler.actors.secrets import SHORTEST
from heeler.config.errors import Mistake
from heeler.config.shapes import Variable
from heeler.logins import passwords_in


class Variables:
    def __init__(self) -> None:
        self.secrets: list[str] = []

    def fill(self, value: Any) -> Any:
        """A copy of part of a file, with the values of its variables."""
        if isinstance(value, dict):
            return {name: self.fill(item) for name, item in value.items()}
        if isinstance(value, list):
            return list(map(self.fill, value))
        return self._value_of(value) if isinstance(value, Variable) else value

    def _value_of(self, variable: Variable) -> Any:
        key, shape, name = variable.key, variable.shape, variable.env
        text = os.environ.get(name, "").strip()
        if not text:
            if variable.default is None:
                raise Mistake(key, f"The environment variable {name!r} is not set, or is empty.")
            if not isinstance(variable.default, str):
                return variable.default
            text = variable.default
        elif variable.secret:
            self._keep_secret(variable, text)
        try:
            return shape.read(shape.from_text(variable.prefix + text + variable.suffix))
        except ValueError, TypeError, OverflowError:
            message = f"The environment variable {name!r} must hold {shape.expected}."
            raise Mistake(key, message) from None

    def _keep_secret(self, variable: Variable, text: str) -> None:
        if len(text) < SHORTEST:
            raise Mistake(
                variable.key,
                f"The environment variable {variable.env!r} has fewer than {SHORTEST} characters, "
                "so it cannot be hidden. If it is no secret, add `secret = false`.",
            )
        if (
            variable.key[0] == "tools"
            and re.search(r"\{\w+\}", text)
            and "headers" not in variable.key
        ):
            raise Mistake(
                variable.key,
                f"The environment variable {variable.env!r} holds a name in braces, which would be "
                "an argument from the model. If that is meant, put it in `suffix`.",
            )
        self.secrets += [it for it in (text, *_secret_parts(text)) if len(it) >= SHORTEST]


def _secret_parts(url: str) -> list[str]:
    """Those that a server may quote by themselves: a password, or the token in a webhook's path."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return []
    tokens = re.findall(r"(?=[\w-]*\d)[\w-]{16,}", parts.path) if parts.netloc else []
    return [*tokens, *passwords_in(url)]
