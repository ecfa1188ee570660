"""Tasks that wait in the store for a runtime with a free slot."""

import asyncio
import dataclasses

import pytest

from heeler import Agent, JournalError, KeyConflict, Limits, MCPServer, Overloaded, Runtime, tool
from heeler.actors.stops import LEASE_LOST
from heeler.models import OpenAIChat
from heeler.testing import Call, ScriptedModel
from tests.support.agents import echo, events_of, kinds, scripted
from tests.support.daemon import serving_api
from tests.support.journals import findings, sql
from tests.support.proxy import proxy_to
from tests.support.shop import HANG, Acts
from tests.support.waiting import first, forever, until


def runtime_of(store, *agents, slots, **options):
    return Runtime(agents, store=store, slots=slots, drain=0, **options)


class Gate:
    """A tool whose calls wait until it is opened, and that counts them."""

    def __init__(self):
        self.opened, self.inside, self.most, self.order = asyncio.Event(), 0, 0, []

        @tool(effect="read", name="gate", timeout=100)
        async def gate(name: str = ""):
            self.order.append(name)
            self.inside += 1
            self.most = max(self.most, self.inside)
            try:
                await self.opened.wait()
            finally:
                self.inside -= 1
            return name

        self.tool = gate
        script = [lambda asked: Call("gate", {"name": asked.messages[0].content}), echo]
        self.agent = scripted(script, [gate])


async def test_a_runtime_that_only_submits_needs_no_key_and_starts_no_tool(shared, monkeypatch):
    @dataclasses.dataclass
    class Total:
        cents: int

    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    never = MCPServer(command=["no-such-program"])
    known = Agent("test", model=OpenAIChat("some-model"), tools=[never], output=Total)
    real = scripted([Call("order"), '{"cents": 5}'], [Acts().tool("keyed")]).replace(output=Total)
    async with runtime_of(shared, known, slots=0) as front:
        task = await front.submit("test", "go")
        assert (await task.summary()).needs == "adoption"
        async with runtime_of(shared, real, slots=1):
            events = await events_of(task)
            results = [await task.result(), await front.run("test", "again")]
    assert [(it.output, it.calls[0].value) for it in results] == [(Total(5), "ordered")] * 2
    assert kinds(events)[:3] == ["task_submitted", "task_resumed", "model_started"]
    assert await findings(shared) == []


async def test_slots_bound_the_work_and_the_queue_is_served_in_order(shared):
    gate = Gate()
    async with runtime_of(shared, gate.agent, slots=3) as runtime:
        tasks = [await runtime.submit("test", f"{number:02}") for number in range(20)]
        await until(lambda: gate.inside == 3)
        assert len(await runtime.tasks(needs="adoption")) == 17
        gate.opened.set()
        outputs = [(await task.result()).output for task in tasks]
    assert (gate.most, outputs) == (3, sorted(gate.order))
    assert all(abs(int(name) - place) < 3 for place, name in enumerate(gate.order))


async def test_workers_share_the_queue_and_take_only_the_agents_that_they_have(shared):
    gates = [Gate(), Gate(), Gate()]
    other = gates[2].agent.replace(name="an agent with a name that is too long for a channel é")
    async with (
        runtime_of(shared, gates[0].agent, other, slots=0) as front,
        runtime_of(shared, gates[0].agent, slots=4),
        runtime_of(shared, gates[1].agent, slots=4),
    ):
        odd = await front.submit(other, "odd")
        tasks = await asyncio.gather(*(front.submit("test", str(n)) for n in range(60)))
        await until(lambda: [gate.inside for gate in gates] == [4, 4, 0])
        for gate in gates:
            gate.opened.set()
        await asyncio.gather(*(task.result() for task in tasks))
        assert (await odd.summary()).needs == "adoption"
        async with runtime_of(shared, other, slots=1):
            assert (await odd.result()).output == "odd"
    assert sorted(map(int, gates[0].order + gates[1].order)) == list(range(60))


@pytest.mark.parametrize("worker", [False, True])
async def test_a_queued_task_can_be_cancelled_and_ends_by_its_deadline(shared, worker):
    gate = Gate()
    async with runtime_of(shared, gate.agent, slots=int(worker)) as runtime:
        await runtime.submit("test", "takes the slot")
        late = await runtime.submit("test", "late", limits=Limits(deadline=1.5))
        unwanted = await runtime.submit("test", "unwanted")
        leaving = asyncio.create_task(runtime.run("test", "left"))
        assert (await unwanted.cancel()).status == "cancelled"
        leaving.cancel()
        result = await late.result()
        await asyncio.wait([leaving])
        statuses = [task.status for task in await runtime.tasks()]
    assert statuses == ["cancelled", "cancelled", "deadline_exhausted", "running"]
    assert ("free slot" in result.stop.message, len(gate.order)) == (True, int(worker))


async def test_the_queue_has_a_limit_and_a_key_finds_its_task_in_it(shared):
    agent = scripted([echo])
    async with (
        runtime_of(shared, agent, slots=0, max_tasks=2) as front,
        runtime_of(shared, agent, slots=0) as another,
    ):
        racing = (it.submit(agent, "go", key="k") for it in (front, another) for _ in range(5))
        [keyed] = {task.id for task in await asyncio.gather(*racing)}
        # It counts the queue again only once it has added two itself, perhaps with the key.
        more = await asyncio.gather(
            *(front.submit(agent, "go") for _ in range(3)), return_exceptions=True
        )
        refusals = [str(it) for it in more if isinstance(it, Overloaded)]
        assert set(refusals) == {"The queue is at its limit of 2 tasks."}
        with pytest.raises(KeyConflict):
            await front.submit(agent, "other input", key="k")
        assert (await front.submit(agent, "go", key="k")).id == keyed
        assert len(await front.tasks()) == 4 - len(refusals)


async def test_a_task_that_waits_for_a_person_holds_no_slot(shared):
    order = Acts()
    agent = scripted([Call("order"), echo], [order.tool("write", approval=True)])
    async with runtime_of(shared, agent, slots=0) as front, runtime_of(shared, agent, slots=1):
        tasks = [await front.submit(agent, "go") for _ in range(3)]
        for task in tasks:
            await first(task, "approval_asked")
        await tasks[0].approve(), await tasks[1].deny()
        results = [await tasks[0].result(), await tasks[1].result(), await tasks[2].cancel()]
    assert [it.calls[0].status for it in results] == ["completed", "refused", "cancelled"]
    assert len(order) == 1


async def test_one_slot_is_enough_for_a_parent_and_its_child_after_a_handover(shared):
    order = Acts(HANG)
    script = ScriptedModel([Call("order"), echo])
    child = Agent("child", model=script, tools=[order.tool("read", timeout=100)])
    parent = scripted([Call("child", {"task": "go"}), echo], [child.as_tool()])
    async with runtime_of(shared, parent, slots=1) as old:
        task = await old.submit(parent, "go")
        await until(lambda: len(order))
    async with runtime_of(shared, parent, slots=1) as new:
        assert (await (await new.task(task.id)).result()).output == "ordered"


async def test_turns_keep_their_order_across_workers(shared):
    agent = scripted(
        lambda asked: " ".join(it.content for it in asked.messages if it.role == "user")
    )
    async with (
        runtime_of(shared, agent, slots=0) as front,
        runtime_of(shared, agent, slots=1),
        runtime_of(shared, agent, slots=1),
    ):
        turns = [await front.submit(agent, str(number), session="s") for number in range(8)]
        assert (await turns[-1].result()).output == "0 1 2 3 4 5 6 7"


async def test_a_draining_worker_hands_its_tasks_on_and_repeats_no_effect(shared):
    order, old_model = Acts(), [Call("order"), lambda _: forever()]
    tools = [order.tool("write")]
    async with runtime_of(shared, scripted([], tools), slots=0) as front:
        old = await runtime_of(shared, scripted(old_model, tools), slots=5).__aenter__()
        tasks = [await front.submit("test", "go") for _ in range(5)]
        for task in tasks:
            await first(task, "call_ended")
        async with runtime_of(shared, scripted([Call("order"), "new"], tools), slots=5):
            await old.__aexit__(None, None, None)
            outputs = {(await task.result()).output for task in tasks}
    assert (outputs, len(order)) == ({"new"}, 5)


async def test_a_cancel_from_elsewhere_lets_a_running_call_finish_if_told_to(shared):
    gate = Gate()
    async with (
        runtime_of(shared, gate.agent, slots=0) as front,
        runtime_of(shared, gate.agent, slots=1) as worker,
    ):
        task = await front.submit("test", "go")
        await until(lambda: gate.inside)
        cancelling = asyncio.create_task(task.cancel(drain=60))
        await until(lambda: worker._roster.jobs[task.id].stopping)
        gate.opened.set()
        result = await cancelling
    assert (result.status, result.calls[0].status) == ("cancelled", "completed")


def test_slots_need_a_store_that_tasks_can_wait_in():
    with pytest.raises(ValueError, match="a file or PostgreSQL"):
        Runtime(store=":memory:", slots=1)


async def test_a_task_that_cannot_be_read_does_not_block_the_queue(path):
    agent = scripted([echo])
    async with runtime_of(path, agent, slots=0) as front:
        damaged, sound = [await front.submit(agent, prompt) for prompt in ("damaged", "sound")]
        sql(path, "UPDATE events SET lines = x'00' WHERE task_id = ?", damaged.id)
        async with runtime_of(path, agent, slots=1):
            assert (await sound.result()).output == "sound"


async def test_the_caller_of_run_takes_its_task_with_it_after_that_has_moved(shared):
    gates = Gate(), Gate()
    async with runtime_of(shared, gates[0].agent, slots=1) as first_owner:
        running = asyncio.create_task(first_owner.run("test", "go"))
        await until(lambda: gates[0].inside)
        first_owner._roster.slots.count = 0  # so that it does not take the task back
        async with runtime_of(shared, gates[1].agent, slots=1):
            [job] = first_owner._roster.jobs.values()
            job.interrupt(LEASE_LOST)
            await until(lambda: gates[1].inside)
            running.cancel()
            await asyncio.wait([running])
            assert (gates[1].inside, (await first_owner.tasks())[0].status) == (0, "cancelled")


async def test_an_outage_neither_hides_an_accepted_task_nor_loses_a_hang_up(database):
    agent = scripted([echo])
    async with (
        proxy_to(database) as proxy,
        runtime_of(proxy.url, agent, slots=0, lease=600) as front,
        serving_api(front) as api,
    ):
        staying = asyncio.create_task(api.submit("stays", wait=True))
        leaving = asyncio.create_task(front.run(agent, "leaves"))
        await until(lambda: len(front._roster._lookout._waiters) == 2)
        front._roster.journal.store._server.patience = 0  # as after 30 s
        proxy.cut()
        leaving.cancel()
        reply, _ = await staying, await asyncio.wait([leaving])
        proxy.mend()
        await api.ready()
        stays, leaves = sorted(await front.tasks(), key=lambda it: it.prompt, reverse=True)
        assert (await (await front.task(leaves.id)).result()).status == "cancelled"
    assert (reply.status_code, reply.json()["id"], stays.status) == (202, stays.id, "running")


async def test_the_password_of_the_store_is_a_secret_and_names_no_file(database, tmp_path):
    url = database.replace("test@", "test:short@")
    async with runtime_of(url, scripted([echo]), slots=1) as runtime:
        assert "short" not in (await runtime.run("test", f"see {url}")).output
    with pytest.raises(JournalError, match=r"^store must be"):
        await Runtime(store=f"{tmp_path}/ host=127.0.0.1 password=short").__aenter__()
