"""What a person can tell a running task, from its own process or through the store."""

import msgspec


class _Word(msgspec.Struct, frozen=True, tag=True):
    """Of the words on one subject, the first stands. Hearing one again changes nothing."""

    @property
    def subject(self) -> str:
        return f"{type(self).__name__} {getattr(self, 'call_id', '')}"


class Cancel(_Word, frozen=True):
    undo: bool | None = None
    gently: bool = False
    """The calls that are running may finish first."""

    @property
    def subject(self) -> str:
        return f"Cancel {'gently' if self.gently else ''}"


class CancelCall(_Word, frozen=True):
    call_id: str


class Decision(_Word, frozen=True):
    call_id: str
    approved: bool
    by: str | None
    note: str
    at: float


Word = Cancel | CancelCall | Decision
decode_word = msgspec.json.Decoder(Word).decode
