import asyncio
from functools import partial
from itertools import pairwise

import pytest

from heeler import (
    ActorDeadError,
    Child,
    DynamicSupervisor,
    GaveUp,
    Overloaded,
    StartFailed,
    Supervisor,
)
from tests.support.puppet import Boom, crash, identity, leave, settle, states
from tests.support.waiting import forever, now

pytestmark = pytest.mark.looptime


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    ("restart", "action", "comes_back"),
    [
        ("permanent", crash, True),
        ("permanent", leave, True),
        ("transient", crash, True),
        ("transient", leave, False),
        ("temporary", crash, False),
        ("temporary", leave, False),
    ],
)
async def test_rule_3_restart_types(stage, dynamic, restart, action, comes_back):
    async with DynamicSupervisor() if dynamic else Supervisor([]) as tree:
        address = await tree.add_child(stage.child("a", restart=restart))
        original = await address.ask(identity)
        address.tell(action)
        await settle()
        assert address.alive == comes_back
        if comes_back:
            assert await address.ask(identity) is not original


async def test_rule_4_an_exit_that_needs_no_restart_disturbs_nobody_and_is_free(stage):
    children = [
        stage.child("a"),
        stage.child("b", restart="transient"),
        stage.child("c", restart="temporary"),
    ]
    async with Supervisor(children, strategy="one_for_all", max_restarts=0) as tree:
        stage.take()
        tree["b"].tell(leave)
        tree["c"].tell(crash)
        await settle()
        assert sorted(stage.log) == ["fail c", "stop b"]
        assert states(tree) == {"a": "running", "b": "stopped"}


@pytest.mark.parametrize(
    ("strategy", "expected"),
    [
        ("one_for_one", "start b"),
        ("one_for_all", "stop d, stop c, stop a, start a, start b, start c, start d"),
        ("rest_for_one", "stop d, stop c, start b, start c, start d"),
    ],
)
async def test_rule_5_strategies(stage, strategy, expected):
    async with Supervisor(stage.children("abcd"), strategy=strategy) as tree:
        stage.take()
        tree["b"].tell(crash)
        await settle()
        assert stage.log == ["fail b", *expected.split(", ")]


async def test_rule_6_a_group_restart_removes_temporary_children_and_starts_all_others(stage):
    children = [
        stage.child("a"),
        stage.child("b", restart="temporary"),
        stage.child("c", restart="transient"),
    ]
    async with Supervisor(children, strategy="one_for_all") as tree:
        temporary = tree["b"]
        tree["c"].tell(leave)
        await settle()
        tree["a"].tell(crash)
        await settle()
        assert states(tree) == {"a": "running", "c": "running"}
        assert not temporary.alive
        assert await tree["c"].ask("back") == "back"


async def crash_each(tree, names, pause):
    async with tree:
        for name in names:
            tree[name].tell(crash)
            await asyncio.sleep(pause)


async def test_rule_7_the_budget_is_shared_and_failure_n_plus_1_gives_up(stage):
    await crash_each(Supervisor(stage.children("abcd"), max_restarts=3, within=5), "abc", 1)
    with pytest.raises(GaveUp, match="'d' after 4 exits within 5 s"):
        await crash_each(Supervisor(stage.children("abcd"), max_restarts=3, within=5), "abcd", 1)


async def test_rule_7_the_window_slides(stage):
    await crash_each(Supervisor(stage.children("abc"), max_restarts=2, within=5), "abc" * 9, 2.6)
    assert stage.log.count("start a") == 10


async def test_rule_7_a_group_restart_costs_one(stage):
    tree = Supervisor(stage.children("abc"), strategy="one_for_all", max_restarts=1)
    await crash_each(tree, "a", 1)
    assert stage.log.count("start c") == 2


async def test_rule_7_each_failed_start_costs_one(stage):
    stage.on("start a", None, crash, crash, crash)
    with pytest.raises(GaveUp):
        await crash_each(Supervisor(stage.children("a"), max_restarts=2), "a", 4)
    assert stage.log.count("start a") == 3


@pytest.mark.parametrize(
    ("strategy", "expected"),
    [
        ("one_for_all", "start a, start b, fail b, stop a, start a, start b, start c"),
        ("rest_for_one", "start a, start b, fail b, start b, start c"),
    ],
)
async def test_rule_8_a_start_that_fails_midway(stage, strategy, expected):
    stage.on("start b", None, crash)
    async with Supervisor(stage.children("abc"), strategy=strategy) as tree:
        stage.take()
        tree["a"].tell(crash)
        await asyncio.sleep(1)
        assert stage.log == ["fail a", "stop c", "stop b", *expected.split(", ")]


async def test_rule_9_the_first_restart_is_immediate_and_later_ones_back_off(stage):
    options = {"max_restarts": 9, "within": 100, "backoff": 1, "max_backoff": 4}
    async with Supervisor(stage.children("a"), **options) as tree:
        for _ in range(5):
            tree["a"].tell(crash)
        await tree["a"].ask("up")
    first, *later = [after - before for before, after in pairwise(stage.when("start a"))]
    assert first == 0
    assert all(base < gap <= base * 1.3 for gap, base in zip(later, [1, 2, 4, 4], strict=True))


async def test_rule_9_failures_in_a_row_are_capped_when_back_off_keeps_the_window_empty(stage):
    stage.on("start a", None, *[crash] * 99)
    options = {"max_restarts": 3, "within": 1, "backoff": 2, "max_in_a_row": 6}
    with pytest.raises(GaveUp, match="7 exits in a row"):
        await crash_each(Supervisor(stage.children("a"), **options), "a", 1000)


async def test_rule_9_a_stop_interrupts_the_back_off(stage):
    async with Supervisor(stage.children("a"), backoff=50, max_backoff=50) as tree:
        tree["a"].tell(crash)
        tree["a"].tell(crash)
        await settle()
        assert states(tree) == {"a": "restarting"}
        began = now()
    assert now() == began


async def test_one_child_backing_off_does_not_delay_the_restart_of_another(stage):
    async with Supervisor(stage.children("ab"), backoff=50, max_backoff=50) as tree:
        for name in "aab":
            tree[name].tell(crash)
            await settle()
        assert states(tree) == {"a": "restarting", "b": "running"}


async def test_rule_10_giving_up_is_a_failure_that_the_parent_handles(stage):
    inner = Child("inner", partial(Supervisor, stage.children("ab"), max_restarts=0))
    async with Supervisor([inner]) as tree:
        address = tree["inner"]["b"]
        tree["inner"]["a"].tell(crash)
        await settle()
        [listed] = tree.children()
        assert isinstance(listed.last_error, GaveUp)
        assert isinstance(listed.last_error.__cause__, Boom)
        assert listed.restarts == 1
        assert await address.ask("the address survives") == "the address survives"


async def test_rule_10_at_the_root_it_interrupts_the_owner(stage):
    async def own():
        async with Supervisor(stage.children("ab"), max_restarts=0) as tree:
            tree["b"].tell(crash)
            await forever()

    with pytest.raises(GaveUp) as caught:
        await own()
    assert isinstance(caught.value.__cause__, Boom)
    assert stage.log[-1] == "stop a"
    assert asyncio.current_task().cancelling() == 0


async def test_rule_11_a_dynamic_supervisor_starts_empty_and_has_a_limit(stage):
    async with DynamicSupervisor(max_children=2) as tree:
        assert len(tree) == 0
        first = await tree.add_child(stage.child("a"))
        await tree.add_child(stage.child("b"))
        with pytest.raises(Overloaded, match="limit of 2"):
            await tree.add_child(stage.child("c"))
        await tree.remove_child("a")
        await tree.add_child(stage.child("c"))
        assert states(tree) == {"b": "running", "c": "running"}
        assert not first.alive
    with pytest.raises(ActorDeadError):
        tree.start_child(stage.child("d"))


async def test_a_dynamic_child_whose_first_start_fails_is_dropped(stage):
    stage.on("start a", crash)
    async with DynamicSupervisor() as tree:
        with pytest.raises(StartFailed):
            await tree.add_child(stage.child("a"))
        assert len(tree) == 0


async def test_a_dynamic_supervisor_gives_up_too(stage):
    async def own():
        async with DynamicSupervisor(max_restarts=1) as tree:
            for name in "abc":
                await tree.add_child(stage.child(name))
            tree["a"].tell(crash)
            tree["b"].tell(crash)
            await forever()

    with pytest.raises(GaveUp):
        await own()
    assert "stop c" in stage.log
