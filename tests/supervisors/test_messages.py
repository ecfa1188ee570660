import asyncio
import sys

import pytest

from heeler import (
    ActorDeadError,
    DeadLetter,
    DeadlineExceeded,
    Exit,
    MailboxFull,
    Supervisor,
)
from tests.support.puppet import Boom, crash, hang, identity, leave, nap, settle
from tests.support.waiting import forever, now

pytestmark = pytest.mark.looptime


async def test_rule_16_queued_messages_wait_for_the_new_instance(stage):
    async with Supervisor(stage.children("a")) as tree:
        doomed = asyncio.create_task(tree["a"].ask(crash))
        queued = asyncio.create_task(tree["a"].ask("after"))
        assert await queued == "after"
        with pytest.raises(Boom):
            await doomed
        assert stage.log == ["start a", "fail a", "start a"]


async def test_rule_16_the_ask_in_hand_fails_at_once(stage):
    stage.on("fail a", nap(3))
    async with Supervisor(stage.children("a")) as tree:
        began = now()
        with pytest.raises(Boom):
            await tree["a"].ask(crash)
        assert now() == began


async def test_rule_17_a_final_end_fails_asks_and_reports_tells(stage):
    letters = []
    child = stage.child("a", restart="temporary")
    async with Supervisor([child], on_dead_letter=letters.append) as tree:
        address = tree["a"]
        address.tell(crash)
        address.tell("lost")
        with pytest.raises(ActorDeadError):
            await address.ask("unanswered")
        assert letters == [DeadLetter("a", "lost")]
        with pytest.raises(ActorDeadError):
            await address.send("late")


async def test_rule_18_tell_raises_on_a_full_mailbox_and_send_waits_in_order(stage):
    async with Supervisor([stage.child("a", mailbox=2)]) as tree:
        address = tree["a"]
        address.tell(nap(5))
        await settle()
        address.tell(1)
        address.tell(2)
        with pytest.raises(MailboxFull):
            address.tell(0)
        senders = [asyncio.create_task(address.send(n)) for n in (3, 4, 5, 6)]
        await asyncio.sleep(4)
        assert not any(sender.done() for sender in senders)
        senders[1].cancel()
        await asyncio.sleep(4)
        assert stage.handled == [1, 2, 3, 5, 6]


async def test_rule_18_stops_and_exit_notices_pass_a_full_queue(stage):
    children = [stage.child("a", mailbox=1), stage.child("b"), stage.child("c")]
    async with Supervisor(children) as tree:
        for other in "bc":
            await tree["a"].ask(lambda puppet, other=other: puppet.monitor(tree[other]))
        tree["a"].tell(nap(1))
        await settle()
        tree["a"].tell(nap(2))
        for other in "bc":
            tree[other].tell(leave)
            await settle()
        await asyncio.sleep(2)
        tree["a"].tell("behind the stop")
    assert stage.handled == [Exit("b"), Exit("c")]


async def test_a_waiting_sender_learns_that_the_actor_has_ended(stage):
    async with Supervisor([stage.child("a", mailbox=1)]) as tree:
        tree["a"].tell(nap(1))
        await tree["a"].send("fills it")
        sender = asyncio.create_task(tree["a"].send("waits"))
    with pytest.raises(ActorDeadError):
        await sender


async def test_rule_19_an_ask_given_up_while_queued_is_never_handled(stage):
    async with Supervisor([stage.child("a", mailbox=2)]) as tree:
        tree["a"].tell(nap(5))
        cancelled = asyncio.create_task(tree["a"].ask("cancelled"))
        await settle()
        cancelled.cancel()
        with pytest.raises(TimeoutError):
            await tree["a"].ask("timed out", timeout=1)
        assert tree.children()[0].mailbox == 0
        await tree["a"].ask("kept")
        assert stage.handled == ["kept"]


async def test_rule_20_a_message_that_overruns_is_cancelled_and_the_actor_restarts(stage):
    async with Supervisor([stage.child("a", deadline=2)]) as tree:
        for _ in range(3):
            tree["a"].tell(nap(1.5))  # each has its own deadline
        began = now()
        with pytest.raises(DeadlineExceeded, match="deadline=2"):
            await tree["a"].ask(hang)
        assert now() - began == 6.5
        await tree["a"].ask("up")
        await asyncio.sleep(100)  # an idle actor misses no deadline
        assert stage.log == ["start a", "fail a", "start a"]


async def test_rule_20_an_actor_can_have_a_deadline_for_its_life(stage):
    async with Supervisor([stage.child("a", lifetime=10)]) as tree:
        began = now()
        assert isinstance((await tree["a"].monitor()).error, DeadlineExceeded)
        assert now() - began == 10


async def test_rule_21_a_monitor_fires_once_with_the_reason(stage):
    async with Supervisor(stage.children("ab")) as tree:
        await tree["a"].ask(lambda puppet: puppet.monitor(tree["b"]))
        tree["b"].tell(crash)
        tree["b"].tell(crash)
        await asyncio.sleep(1)
        [notice] = stage.handled
        assert (notice.actor, type(notice.error)) == ("b", Boom)


async def test_rule_21_a_monitor_on_a_dead_actor_fires_at_once(stage):
    async with Supervisor([stage.child("a", restart="temporary")]) as tree:
        address = tree["a"]
        address.tell(crash)
        await settle()
        assert isinstance(address.monitor().result().error, Boom)


async def test_rule_22_tasks_and_timers_are_gone_before_the_replacement_starts(stage):
    async def linger(name):
        try:
            await forever()
        finally:
            await asyncio.sleep(0.1)
            stage.log.append(f"{name} gone")

    async def start_things(puppet):
        puppet.spawn(linger("spawned"))
        asyncio.create_task(linger("adopted"))
        puppet.tell_later(5, "tick")

    async with Supervisor(stage.children("a")) as tree:
        await tree["a"].ask(start_things)
        tree["a"].tell(crash)
        await asyncio.sleep(10)
        assert sorted(stage.log[2:4]) == ["adopted gone", "spawned gone"]
        assert stage.log[4:] == ["start a"]
        assert stage.handled == []


async def test_a_spawned_task_that_fails_takes_the_actor_down(stage):
    async with Supervisor(stage.children("a")) as tree:
        exited = tree["a"].monitor()
        tree["a"].tell(lambda puppet: puppet.spawn(crash(None)))
        assert isinstance((await exited).error, Boom)


async def test_rule_23_a_busy_actor_starves_nobody(stage):
    def spin(puppet):
        puppet.address.tell(spin)

    async with Supervisor(stage.children("ab"), on_dead_letter=lambda _: None) as tree:
        tree["a"].tell(spin)
        assert await tree["b"].ask("served") == "served"


async def test_an_answer_can_be_given_later(stage):
    replies = []
    async with Supervisor(stage.children("a")) as tree:
        asks = [
            asyncio.create_task(tree["a"].ask(lambda puppet: replies.append(puppet.reply_later())))
            for _ in range(2)
        ]
        await settle()
        replies[1].set_result("second")
        assert await asks[1] == "second"
        tree["a"].tell(crash)
        with pytest.raises(Boom):
            await asks[0]


@pytest.mark.parametrize(
    "action", [lambda _: sys.exit(), lambda _: asyncio.current_task().cancel() and forever()]
)
async def test_exit_and_stray_cancellation_are_failures_like_any_other(stage, action):
    async with Supervisor(stage.children("a")) as tree:
        original = await tree["a"].ask(identity)
        with pytest.raises(ActorDeadError):
            await tree["a"].ask(action)
        assert await tree["a"].ask(identity) is not original
