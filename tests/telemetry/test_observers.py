import asyncio
import subprocess
import sys

import pytest

from heeler import Runtime
from heeler.actors.values import to_json
from heeler.telemetry import Follower, Observer
from heeler.testing import Call
from tests.support.agents import events_of, kinds, scripted
from tests.support.waiting import first
from tests.telemetry.cast import SECRET, look, lose, observed, pay, run_observed, talkative

TRACE = f"00-{'a' * 32}-{'b' * 16}-01"


class Notes(Follower):
    def __init__(self, task_id, submitted):
        self.task_id, self.submitted = task_id, submitted
        self.earlier, self.seen, self.closed = [], [], 0

    def recall(self, earlier):
        self.earlier = list(earlier)

    def see(self, event):
        self.seen.append(event)

    def close(self):
        self.closed += 1


class Recorder(Observer):
    def __init__(self):
        self.notes = []

    def follow(self, task_id, submitted):
        self.notes.append(Notes(task_id, submitted))
        return self.notes[-1]


def fail(*_):
    raise RuntimeError("broken")


async def test_an_observer_sees_exactly_what_is_stored(where):
    recorder, agent = Recorder(), talkative()
    async with observed(recorder, agent, store=where, secrets=[SECRET]) as runtime:
        stored = await events_of(await runtime.submit(agent, "go"))
    [notes] = recorder.notes
    assert (to_json(notes.seen), notes.closed) == (to_json(stored), 1)
    assert SECRET not in repr(notes.seen)


@pytest.mark.parametrize("method", ["follow", "see", "close", "trace_of_caller"])
async def test_a_failing_observer_fails_no_task_and_no_other_observer(method, caplog):
    follower = type("Broken", (Notes,), {method: fail})
    broken = type("Broken", (Observer,), {"follow": lambda _, *it: follower(*it), method: fail})
    recorder, agent = Recorder(), talkative()
    async with Runtime([agent], store=":memory:", observers=[broken(), recorder]) as runtime:
        assert (await runtime.run(agent, "go")).status == "completed"
    assert recorder.notes[0].seen[-1].kind == "task_ended"
    assert caplog.text.count("An observer failed") == 1


async def test_a_submission_that_loses_the_race_for_its_key_is_never_seen(shared):
    recorder, agent = Recorder(), scripted(["done"])
    async with observed(recorder, agent, store=shared) as runtime:
        results = await asyncio.gather(*(runtime.run(agent, "go", key="k") for _ in range(5)))
    assert len(recorder.notes) > 1
    assert [notes.task_id for notes in recorder.notes if notes.seen] == [results[0].task_id]
    assert {notes.closed for notes in recorder.notes} == {1}


async def test_a_resumed_task_keeps_its_trace_and_repeats_no_event(shared):
    recorder, agent = Recorder(), scripted([Call("pay"), "done"], [pay])
    async with observed(recorder, agent, store=shared) as runtime:
        task = await runtime.submit(agent, "go", trace=TRACE)
        await first(task, "approval_asked")
    async with observed(recorder, agent, store=shared) as runtime:
        task = await runtime.task(task.id)
        await task.approve()
        stored = await events_of(task)
    before, after = recorder.notes
    assert kinds(before.seen + after.seen) == kinds(stored)
    assert kinds(after.earlier) == kinds(before.seen)
    assert (after.seen[0].kind, after.submitted.trace) == ("task_resumed", TRACE)


async def test_single_calls_and_resolutions_are_seen():
    recorder = Recorder()
    async with observed(recorder) as runtime:
        await runtime.call(lose, trace=TRACE)
        await (await runtime.task(recorder.notes[0].task_id)).resolve(outcome="none")
    call, resolution = recorder.notes
    assert (call.submitted.is_call, call.submitted.trace) == (True, TRACE)
    assert call.seen[-1].kind == "task_ended"
    assert (kinds(resolution.seen), resolution.closed) == (["effect_settled", "residue_changed"], 1)


async def test_bad_observers_and_traces_are_refused():
    with pytest.raises(TypeError, match="Observer"):
        Runtime(observers=[print])
    with pytest.raises(ValueError, match="traceparent"):
        await run_observed(Recorder(), scripted(["done"], [look]), trace=f"{TRACE}\n")


def test_logging_alone_loads_neither_prometheus_nor_opentelemetry():
    code = "import sys; from heeler.telemetry import EventLog, log_to_stderr; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "heeler.telemetry.event_log" in loaded
    assert not {"prometheus_client", "opentelemetry"} & set(loaded)
