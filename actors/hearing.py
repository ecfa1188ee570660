"""Passes a word from outside to the part of a task that it concerns."""

import msgspec

from heeler.actors.call import CALL_CANCELLED
from heeler.actors.job import Job
from heeler.actors.permissions import decide
from heeler.actors.stops import CANCELLED
from heeler.actors.words import Cancel, Decision, Word


def hear(job: Job, word: Word) -> None:
    if isinstance(word, Cancel):
        job.interrupt(msgspec.structs.replace(CANCELLED, undo=word.undo, after_calls=word.gently))
    elif isinstance(word, Decision):
        decide(job, word)
    elif word.call_id not in job.cancelled_calls:
        job.cancelled_calls += (word.call_id,)
        if job.tries is not None:
            job.tries.withdraw(CALL_CANCELLED, only=word.call_id)
            job.stir()
