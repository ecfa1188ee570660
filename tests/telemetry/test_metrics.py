import asyncio

import pytest
from prometheus_client import CollectorRegistry
from prometheus_client.parser import text_string_to_metric_families

from heeler import Breaker, tool
from heeler.actors.errors import ModelError
from heeler.actors.events import LoopBlocked, TaskLate, TaskSubmitted
from heeler.actors.model import Message, Reply, Usage
from heeler.telemetry import Metrics
from heeler.telemetry.series import MAX_SERIES
from heeler.testing import Call
from tests.support.agents import in_turn, scripted
from tests.support.waiting import first, forever, until
from tests.telemetry.cast import PRIVATE, hang, look, lose, observed, pay, run_observed, talkative

virtual = pytest.mark.looptime


def scrape(metrics, name):
    """By label values, in the order of the labels' names."""
    families = text_string_to_metric_families(metrics.exposition()[0].decode())
    samples = [it for family in families for it in family.samples if it.name == f"heeler_{name}"]
    return {" ".join(it.labels[key] for key in sorted(it.labels)): it.value for it in samples}


async def test_a_task_and_its_calls_are_counted_with_no_content_in_any_label():
    await run_observed(metrics := Metrics(), talkative())
    assert scrape(metrics, "tasks_total") == {"test completed": 1}
    assert scrape(metrics, "tasks_running") == {"test": 0}
    assert scrape(metrics, "tool_tries_total") == {"completed look": 1, "failed refuse": 1}
    assert scrape(metrics, "tool_calls_total")["refused (unknown)"] == 1
    body, content_type = metrics.exposition()
    assert PRIVATE.encode() not in body
    assert b"python_info" in body
    assert content_type.startswith("text/plain")


@virtual
async def test_timeouts_are_counted_by_the_layer_that_stopped_them():
    metrics = Metrics()
    await run_observed(metrics, scripted([Call("hang"), "done"], [hang]))
    await run_observed(metrics, scripted([Call("hang"), "done"], [hang], step=1))
    await run_observed(metrics, scripted([lambda _: forever()], deadline=1))
    assert scrape(metrics, "timeouts_total") == {
        "tool tool hang": 2,
        "tool step hang": 1,
        "model task scripted": 1,
        "task task test": 1,
    }
    assert scrape(metrics, "retries_total") == {"tool hang": 1}
    assert scrape(metrics, "tool_try_seconds_sum")["hang"] == pytest.approx(5, abs=0.01)
    buckets = scrape(metrics, "tool_try_seconds_bucket")
    assert (buckets["0.5 hang"], buckets["2.5 hang"], buckets["+Inf hang"]) == (0, 3, 3)


@virtual
async def test_model_calls_their_retries_and_tokens_are_counted():
    def busy(_):
        raise ModelError(PRIVATE, "Busy.", retryable=True)

    reply = Reply(Message("assistant", "done"), usage=Usage(30, 4, 20))
    await run_observed(metrics := Metrics(), scripted(in_turn(busy, reply)))
    assert scrape(metrics, "model_calls_total") == {"scripted failed": 1, "scripted completed": 1}
    assert scrape(metrics, "retries_total") == {"model scripted": 1}
    tokens = {"scripted input": 30, "scripted output": 4, "scripted cached": 20}
    assert scrape(metrics, "model_tokens_total") == tokens


async def test_a_task_that_awaits_approval_is_counted_by_whichever_runtime_has_it(shared):
    agent, before, after = scripted([Call("pay"), "done"], [pay]), Metrics(), Metrics()

    def gauges(metrics):
        return [
            scrape(metrics, f"tasks_{it}").get("test") for it in ("running", "awaiting_approval")
        ]

    async with observed(before, agent, store=shared) as runtime:
        task = await runtime.submit(agent, "go")
        await first(task, "approval_asked")
        await until(lambda: gauges(before) == [1, 1])
    assert gauges(before) == [0, 0]
    async with observed(after, agent, store=shared) as runtime:
        await until(lambda: gauges(after) == [1, 1])
        await (task := await runtime.task(task.id)).approve()
        await task.result()
    assert gauges(after) == [0, 0]
    assert scrape(after, "approvals_total") == {"test approved": 1}


async def test_residue_is_counted_once_though_a_person_resolves_part_of_it():
    other = tool(name="other", effect="write")(lose.function)
    agent = scripted([Call("lose"), Call("other"), "done"], [lose, other])
    async with observed(metrics := Metrics(), agent) as runtime:
        result = await runtime.run(agent, "go")
        await (await runtime.task(result.task_id)).resolve(result.calls[0].call_id, outcome="none")
    assert scrape(metrics, "residue_total") == {"test unknown_effect": 2}


def test_lateness_and_a_blocked_loop_are_counted():
    follower = (metrics := Metrics()).follow("id", TaskSubmitted("test", "", (), None, {}))
    follower.see(LoopBlocked("look", "tools.py:3", 1500))
    follower.see(TaskLate(500, "the event loop was busy"))
    assert scrape(metrics, "loop_blocks_total") == {"look": 1}
    assert scrape(metrics, "task_late_seconds_sum") == {"test": 0.5}


async def test_a_watched_runtime_shows_its_tools_breakers_and_restarts():
    narrow = tool(effect="read", concurrency=1, breaker=Breaker())(hang.function)
    agent, metrics = scripted([Call("hang")], [narrow, look]), Metrics()
    async with observed(metrics, agent) as runtime:
        metrics.watch(runtime)
        runtime.tree.subtree("executors").kill_child("look")
        runtime.tree.kill_child("journal")
        await until(lambda: sum(scrape(metrics, "actor_restarts_total").values()) == 2)
        assert scrape(metrics, "actor_restarts_total")["executors/look"] == 1
        await asyncio.gather(*(runtime.submit(agent, "go") for _ in range(3)))
        await until(lambda: scrape(metrics, "tool_waiting")["hang"] == 2)
        assert scrape(metrics, "tool_running")["hang"] == 1
        assert scrape(metrics, "breaker")["tool hang closed"] == 1
    assert scrape(metrics, "tool_running") == {}


def test_a_metric_stops_growing_at_its_limit_of_series():
    metrics = Metrics()
    for status in range(MAX_SERIES + 50):
        metrics.count_request(status)
    found = scrape(metrics, "http_requests_total")
    assert (len(found), found["200"], found["(other)"]) == (MAX_SERIES + 1, 1, 50)


def test_an_apps_registry_gets_only_heelers_metrics_and_only_once():
    registry = CollectorRegistry()
    assert b"python_info" not in Metrics(registry).exposition()[0]
    with pytest.raises(ValueError, match="Duplicated"):
        Metrics(registry)
