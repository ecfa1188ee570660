"""The type that an agent's answer must have."""

import re
from typing import Any

import msgspec

from heeler.actors.shapes import decoder, schema_of
from heeler.actors.text import clean, clip
from heeler.actors.values import check_depth, check_finite

_FENCE = re.compile(r"\A\s*```(?:json)?\s*|```\s*\Z", re.IGNORECASE)


class Output:
    def __init__(self, kind: Any) -> None:
        try:
            self.schema = msgspec.json.encode(schema_of(kind)).decode()
            self._decode = decoder(kind, strict=False)
        except TypeError:
            raise TypeError(
                f"output must be a type with a JSON form, such as a dataclass; got {kind!r}."
            ) from None

    def json_in(self, answer: str) -> str:
        """Models like to put it in a code fence."""
        return _FENCE.sub("", answer).strip()

    def read(self, json: str) -> Any:
        """Raises ValueError, with words that a model can act on."""
        try:
            check_depth(json)
            return check_finite(self._decode(json))
        except Exception as error:  # a type's own `__post_init__` may raise anything
            raise ValueError(clip(clean(str(error) or repr(error)), 500)) from None
