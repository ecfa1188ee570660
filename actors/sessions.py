"""A task that is a turn of a session waits for the earlier turns, and carries on from them."""

from heeler.actors import wording
from heeler.actors.errors import UnknownTask
from heeler.actors.events import TurnBegan
from heeler.actors.job import Job
from heeler.actors.model import Message
from heeler.actors.store import read_log
from heeler.actors.task_state import TaskState


async def take_turn(job: Job) -> None:
    """A turn stores only its own messages, so that a session's logs grow linearly."""
    turns: list[TaskState] = []
    for task_id in await _wait_for_earlier_turns(job):
        try:
            turn = TaskState.of(await read_log(job.facilities.store, task_id))
        except UnknownTask:
            continue  # it has just been pruned
        if turn.began:  # or it was cancelled while it waited
            turns.append(turn)
            if turn.conversation.compacted:  # its summary stands for all before it
                break
    job.earlier = tuple(it for turn in reversed(turns) for it in turn.conversation.transcript())
    if not job.state.began:
        # The note goes in this log. What becomes of that turn later must not change a sent prefix.
        job.record(TurnBegan(_note_on(turns[0]) if turns else None))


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
