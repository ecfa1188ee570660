"""A task that is a turn of a session waits for the earlier turns, and carries on from them."""

from heeler.actors import wording
from heeler.actors.errors import UnknownTask
from heeler.actors.events import TurnBegan
from heeler.actors.job import Job
from heeler.actors.model import Message
from heeler.actors.store import read_log
from heeler.actors.task_state import TaskState
from heeler.actors.turns import Turn

_LONG = 8
"""Turns. Most sessions end sooner, and theirs are not worth the memory."""


async def take_turn(job: Job) -> None:
    """A turn stores only its own messages, so that a session's logs grow linearly."""
    recent, turns, latest = job.facilities.recent_turns, [], None
    for task_id in (earlier := await _wait_for_earlier_turns(job)):
        # The latest is always read, since what has become of its effects may have changed.
        if latest is None or (turn := recent.get(task_id, renew=True)) is None:
            try:
                state = TaskState.of(await read_log(job.facilities.store, task_id))
            except UnknownTask:
                continue  # it has just been pruned
            turn = Turn.of(state)
            if len(earlier) >= _LONG:
                recent.put(task_id, turn, turn.size)
            latest = latest or (state if state.began else None)
        turns.append(turn)
        if turn.sums_up:
            break
    job.earlier = tuple(message for turn in reversed(turns) for message in turn.messages)
    if not job.state.began:
        # The note goes in this log. What becomes of that turn later must not change a sent prefix.
        job.log.record(TurnBegan(_note_on(latest) if latest else None))


async def _wait_for_earlier_turns(job: Job) -> list[str]:
    """Their ids, newest first."""
    store, jobs = job.facilities.store, job.facilities.jobs
    while True:
        turns = await store.turns_before(job.id)
        waited_for = next((task_id for task_id, ended in turns if not ended), None)
        if waited_for is None:
            return [task_id for task_id, _ in turns]
        with job.facilities.slots.given_up_by(job.id):
            if (local := jobs.get(waited_for)) and local.result is None:
                await local.wait()
            else:
                await job.facilities.wait_for_end(waited_for)


def _note_on(turn: TaskState) -> str | None:
    assert turn.ended is not None
    if turn.ended.status == "completed" and not turn.conversation.concluding:
        return None
    return wording.after_turn(
        turn.ended.status, [*turn.ledger.intents.values()] if turn.ledger else []
    )


def whole_conversation(job: Job) -> tuple[Message, ...]:
    conversation = job.state.conversation
    return (*(() if conversation.compacted else job.earlier), *conversation.messages)
