import asyncio
from functools import partial

import pytest

from heeler import (
    ActorDeadError,
    ActorKilled,
    Child,
    DeadlineExceeded,
    DynamicSupervisor,
    ScopeClosed,
    StartFailed,
    Supervisor,
)
from tests.support.puppet import Boom, crash, defy, hang, identity, nap, settle, states
from tests.support.waiting import forever, now

pytestmark = pytest.mark.looptime


async def test_rule_12_static_children_stop_one_at_a_time_in_reverse(stage):
    stage.on("stop c", nap(1))
    stage.on("stop b", nap(2))
    async with Supervisor(stage.children("abc")):
        stage.take()
        began = now()
    assert stage.log == ["stop c", "stop b", "stop a"]
    assert [at - began for at in stage.times] == [0, 1, 3]


async def test_rule_12_dynamic_children_stop_together(stage):
    async with DynamicSupervisor() as tree:
        for name in "abcdef":
            stage.on(f"stop {name}", hang)
            await tree.add_child(stage.child(name, shutdown=2))
        began = now()
    assert now() - began == pytest.approx(2)


async def test_rule_12_the_message_in_hand_gets_the_shutdown_time_and_no_more(stage):
    async with Supervisor([stage.child("a", shutdown=2), stage.child("b", shutdown=2)]) as tree:
        stuck = asyncio.create_task(tree["a"].ask(hang))
        quick = asyncio.create_task(tree["b"].ask(nap(1)))
        await settle()
    assert await quick is None
    with pytest.raises(DeadlineExceeded, match="shutdown=2"):
        await stuck
    assert stage.log[2:] == ["stop b", "fail a"]


async def test_rule_13_a_stop_by_the_supervisor_is_no_failure(stage):
    async with Supervisor(stage.children("a"), max_restarts=0) as tree:
        await tree.restart_child("a")
        await tree.stop_child("a")
        await settle()
        assert stage.log == ["start a", "stop a", "start a", "stop a"]
        assert tree.children()[0].last_error is None


async def test_rule_13_a_child_that_dies_during_shutdown_is_not_restarted(stage):
    async def crash_a(_):
        tree["a"].tell(crash)
        await settle()
        raise Boom

    stage.on("stop b", crash_a)
    async with Supervisor(stage.children("ab")) as tree:
        stage.take()
    assert stage.log == ["stop b", "fail a", "fail b"]


async def test_rule_13_a_notice_from_an_earlier_instance_is_ignored(stage):
    async with Supervisor(stage.children("ab"), strategy="one_for_all", max_restarts=1) as tree:
        tree["a"].tell(crash)
        tree["b"].tell(crash)
        await asyncio.sleep(1)
        assert [child.restarts for child in tree.children()] == [1, 1]


async def test_rule_14_children_can_be_added_stopped_restarted_and_removed(stage):
    async with Supervisor([]) as tree:
        address = await tree.add_child(stage.child("a"))
        await tree.stop_child("a")
        assert states(tree) == {"a": "stopped"}
        with pytest.raises(ActorDeadError):
            address.tell("anyone there?")
        await tree.restart_child("a")
        assert await address.ask("again") == "again"
        await tree.remove_child("a")
        assert states(tree) == {}


async def test_rule_14_a_mistaken_change_fails_the_caller_and_not_the_tree(stage):
    stage.on("start bad", crash)
    async with Supervisor(stage.children(["good"])) as tree:
        with pytest.raises(ValueError, match="already a child 'good'"):
            await tree.add_child(stage.child("good"))
        with pytest.raises(KeyError, match="Did you mean 'good'"):
            await tree.stop_child("god")
        with pytest.raises(StartFailed):
            await tree.add_child(stage.child("bad"))
        assert states(tree) == {"good": "running"}


async def test_rule_14_the_tree_is_listed(stage):
    async with Supervisor([Child("inner", partial(Supervisor, stage.children("a")))]) as tree:
        for message in (crash, nap(9), "one", "two"):
            tree["inner"]["a"].tell(message)
        await asyncio.sleep(3)
        [a] = tree.children()[0].children
        assert (a.id, a.state, a.restarts, a.mailbox, a.busy_for) == ("a", "running", 1, 2, 3)
        assert isinstance(a.last_error, Boom)


async def test_rule_15_an_actor_that_will_not_stop_is_abandoned_fenced_and_reported(stage):
    refusals = []

    async def haunt(puppet):
        await defy(30)()
        try:
            puppet.spawn(forever())
        except ScopeClosed as refusal:
            refusals.append(refusal)
        refusals.append(asyncio.create_task(forever()))
        return "late"

    async with Supervisor([stage.child("a", deadline=1)]) as tree:
        zombie, exited = await tree["a"].ask(identity), tree["a"].monitor()
        with pytest.raises(DeadlineExceeded):
            await tree["a"].ask(haunt)
        assert await tree["a"].ask(identity) is not zombie
        assert "ignored its cancellation" in (await exited).abandoned[0]
        assert tree.children()[0].abandoned

        await asyncio.sleep(60)
        assert isinstance(refusals[0], ScopeClosed)
        assert refusals[1].cancelled()
        assert not tree.children()[0].abandoned
        assert await tree["a"].ask(identity) is not zombie


@pytest.mark.parametrize("hook", ["stop", "fail"])
async def test_rule_15_shutdown_ends_in_bounded_time(stage, hook):
    stage.on(f"{hook} a", defy(100))
    async with Supervisor([stage.child("a", shutdown=2)]) as tree:
        tree["a"].tell(crash if hook == "fail" else "hello")
        await settle()
        began = now()
    assert now() - began < 3
    await asyncio.sleep(100)


async def test_cancelling_a_shutdown_forces_it(stage):
    stage.on("stop b", hang)
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(1), Supervisor(stage.children("ab")):
            began = now()
    assert now() - began == 1
    assert sorted(stage.log[2:]) == ["fail a", "fail b", "stop b"]


async def test_killing_a_supervisor_takes_its_children_along(stage):
    async with Supervisor([Child("inner", partial(Supervisor, stage.children("ab")))]) as tree:
        stage.take()
        tree.kill_child("inner")
        await settle()
        assert stage.log == ["fail b", "fail a", "start a", "start b"]
        assert isinstance(tree.children()[0].last_error, ActorKilled)


async def test_a_stop_during_a_restart_takes_the_shutdown_time_and_not_the_startup_time(stage):
    stage.on("start a", None, hang)
    async with Supervisor([stage.child("a", shutdown=2)], max_restarts=1) as tree:
        tree["a"].tell(crash)
        await settle()
        began = now()
    assert now() - began == pytest.approx(2)


async def test_a_replaced_supervisor_takes_no_more_children(stage):
    async with Supervisor([Child("inner", partial(Supervisor, []))]) as tree:
        replaced = tree.subtree("inner")
        await tree.restart_child("inner")
        with pytest.raises(ActorDeadError):
            await replaced.add_child(stage.child("orphan"))
    assert stage.log == []


async def test_rule_22_a_timer_that_has_fired_does_not_reach_the_replacement(stage):
    async def set_timer_and_crash(puppet):
        puppet.tell_later(1, "tick")
        await asyncio.sleep(2)
        raise Boom

    async with Supervisor(stage.children("a")) as tree:
        tree["a"].tell(set_timer_and_crash)
        await tree["a"].ask("next")
    assert stage.handled == ["next"]
