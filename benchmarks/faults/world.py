"""The world outside a runtime: a log file that tools write to, and that the observer reads."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple


class Note(NamedTuple):
    at: float
    kind: str
    detail: str


@dataclass(frozen=True)
class World:
    folder: Path
    pace: float
    """Every time in a case is multiplied by this."""

    def note(self, kind, detail=""):
        # One short append is atomic, and the monotonic clock is the same in every process.
        with open(self.folder / "log", "a") as log:
            log.write(f"{time.monotonic()}\t{kind}\t{detail}\n")

    def notes(self, kind):
        *lines, _unfinished = (self.folder / "log").read_text().split("\n")
        fields = (line.split("\t") for line in lines)
        return [Note(float(at), its, detail) for at, its, detail in fields if its == kind]

    def details(self, kind):
        return [note.detail for note in self.notes(kind)]
