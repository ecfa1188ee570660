import asyncio

import pytest

from heeler import Actor, Child, DeadlineExceeded, StartFailed, Supervisor
from tests.support.puppet import Boom, crash, hang, nap

pytestmark = pytest.mark.looptime


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Child("", Actor), "non-empty string"),
        (lambda: Child("a", Actor()), "needs a factory"),
        (lambda: Child("a", Actor, restart="permament"), "Did you mean 'permanent'"),
        (lambda: Child("a", Actor, deadline=0), "deadline must be a finite number"),
        (lambda: Child("a", Actor, deadline="1s"), "deadline must be a number"),
        (lambda: Child("a", Actor, mailbox=0), "mailbox must be at least 1"),
        (lambda: Supervisor([Actor]), "Expected Child"),
        (lambda: Supervisor([Child("a", Actor)] * 2), "Two children have the id 'a'"),
        (lambda: Supervisor([], strategy="one_for_al"), "Did you mean 'one_for_all'"),
        (lambda: Supervisor([], max_restart=1), "max_restart"),
    ],
)
def test_rule_1_specs_are_checked_before_anything_starts(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build()


async def test_rule_1_each_child_starts_once_the_one_before_is_ready(stage):
    stage.on("start a", nap(3))
    stage.on("start b", nap(4))
    async with Supervisor(stage.children("abc")):
        assert stage.log == ["start a", "start b", "start c"]
        assert [at - stage.times[0] for at in stage.times] == [0, 3, 7]


async def test_rule_2_a_failed_first_start_stops_the_others_and_names_the_child(stage):
    stage.on("start c", crash)
    with pytest.raises(StartFailed, match="'c'") as caught:
        await Supervisor(stage.children("abcd")).__aenter__()
    assert isinstance(caught.value.__cause__, Boom)
    assert stage.log == ["start a", "start b", "start c", "fail c", "stop b", "stop a"]


async def test_a_start_that_hangs_fails_at_its_limit(stage):
    stage.on("start a", hang)
    with pytest.raises(StartFailed) as caught:
        await Supervisor([stage.child("a", startup=2)]).__aenter__()
    assert isinstance(caught.value.__cause__, DeadlineExceeded)


async def test_a_factory_must_build_a_new_actor():
    with pytest.raises(StartFailed, match=r"must return a new heeler\.Actor"):
        await Supervisor([Child("a", object)]).__aenter__()


async def test_cancelling_a_start_leaves_nothing_running(stage):
    stage.on("start b", hang)
    before = asyncio.all_tasks()
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(1), Supervisor(stage.children("ab")):
            pass
    assert asyncio.all_tasks() == before
    assert asyncio.get_running_loop().get_task_factory() is None
