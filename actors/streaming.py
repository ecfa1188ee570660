"""Logs a reply's text as it arrives, for listeners in any process."""

from heeler.actors.events import ModelText, TextDiscarded
from heeler.actors.job import Job
from heeler.actors.text import clean
from heeler.supervisors.timing import Alarm

_GATHER = 0.05
"""Seconds for which pieces gather into one event. A token an event would swell the journal."""


class TextStream:
    __slots__ = ("_alarm", "_job", "_pieces")

    def __init__(self, job: Job) -> None:
        self._job = job
        self._pieces: list[str] = []
        self._alarm = Alarm(job.facilities.timers, self._flush)

    def add(self, piece: str) -> None:
        if not self._pieces:
            self._alarm.set(self._job.clock() + _GATHER)
        self._pieces.append(piece)

    def close(self, *, whole: bool) -> None:
        self._alarm.close()
        if whole:
            self._flush()

    def _flush(self) -> None:
        if text := "".join(self._pieces):
            self._job.log.record(ModelText(self._job.state.conversation.step + 1, clean(text)))
        self._pieces.clear()


def discard_text(job: Job) -> None:
    """Tell listeners if the log holds text of a reply that was never finished."""
    if job.state.streaming:
        job.log.record(TextDiscarded(job.state.conversation.step + 1))
