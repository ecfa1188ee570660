"""`ctx.state`: what a task's calls remember together."""

from collections.abc import Callable, Iterator, MutableMapping
from typing import Any

import msgspec

from heeler.actors.requests import ListState, ReadState, StateRequest, StateText, WriteState
from heeler.actors.text import clean
from heeler.actors.values import storable_json

MAX_STATE = 2**20
"""Characters in all names and values together."""


class State(MutableMapping[str, Any]):
    """A dict of JSON values. An assignment counts at once, and a list or dict that was changed in
    place is written when the tool leaves a lock, or returns or raises in time."""

    def __init__(self, ask: Callable[[StateRequest], StateText]) -> None:
        self._ask = ask
        self._lent: dict[str, tuple[str, Any]] = {}
        """The lists and dicts that the tool holds, each with the text that it came from."""

    def __getitem__(self, name: str) -> Any:
        text = self._ask(ReadState(name)).text if isinstance(name, str) else None
        if text is None:
            raise KeyError(name)
        if name in self._lent and self._lent[name][0] == text:
            return self._lent[name][1]
        return self._lend(name, text, msgspec.json.decode(text))

    def __setitem__(self, name: str, value: Any) -> None:
        if not isinstance(name, str) or clean(name) != name:
            raise TypeError(f"A name in ctx.state must be a string; got {name!r}.")
        text = _encode(name, value)
        self._ask(WriteState(name, text))
        self._lend(name, text, value)

    def __delitem__(self, name: str) -> None:
        self[name]  # raises KeyError
        self._ask(WriteState(name, None))
        self._lent.pop(name, None)

    def __iter__(self) -> Iterator[str]:
        return iter(msgspec.json.decode(self._ask(ListState()).text or "[]", type=list[str]))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return f"State({dict(self)!r})"

    def _lend(self, name: str, text: str, value: Any) -> Any:
        if type(value) in (list, dict):
            self._lent[name] = text, value
        else:
            self._lent.pop(name, None)
        return value

    def _write_back(self) -> None:
        for name, (text, value) in self._lent.items():
            if (now := _encode(name, value)) != text:
                self._ask(WriteState(name, now))
                self._lent[name] = now, value


def _encode(name: str, value: object) -> str:
    return storable_json(value, f"ctx.state[{name!r}] cannot be stored")
