import asyncio
import itertools
import os
import sys

import pytest
from aiohttp import web
from opentelemetry import trace
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes

from heeler import Agent
from heeler.telemetry import Tracing, tracing_from_environment
from heeler.testing import Call, ScriptedModel
from tests.support.agents import in_turn, scripted
from tests.support.waiting import first, forever, until
from tests.support.web import serving
from tests.telemetry.cast import PRIVATE, SECRET, hang, look, observed, pay, run_observed, talkative

virtual = pytest.mark.looptime


class Collected(SpanProcessor):
    def __init__(self):
        self.started, self.ended = 0, []
        self.provider = TracerProvider(shutdown_on_exit=False)
        self.provider.add_span_processor(self)
        self.tracing = Tracing(self.provider)

    def on_start(self, span, parent_context=None):
        self.started += 1

    def on_end(self, span):
        self.ended.append(span)

    def named(self, name):
        return [span for span in self.ended if span.name == name]

    def edges(self):
        names = {span.context.span_id: span.name for span in self.ended}
        return {(names.get(it.parent.span_id), it.name) for it in self.ended if it.parent}

    def text(self):
        return "".join(span.to_json() for span in self.ended)


@pytest.fixture
def spans():
    collected = Collected()
    yield collected
    assert collected.started == len(collected.ended)
    assert not collected.tracing._tasks


@pytest.fixture(autouse=True)
def _no_complaints(caplog, monkeypatch):
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)
    yield
    for record in caplog.get_records("call"):
        assert "observer" not in record.message
        assert not record.name.startswith("opentelemetry")


async def test_spans_join_the_callers_trace_and_hold_no_content(spans):
    with spans.provider.get_tracer("app").start_as_current_span("request"):
        await run_observed(spans.tracing, talkative())
    below = ["chat scripted", *(f"execute_tool {it}" for it in ("look", "refuse", "(unknown)"))]
    task = "invoke_agent test"
    assert spans.edges() == {("request", task), *((task, name) for name in below)}
    assert PRIVATE not in spans.text()


async def test_content_comes_on_request_without_secrets_and_under_the_conventions_names(spans):
    await run_observed(Tracing(spans.provider, content=True), talkative())
    for part in ("prompt", "user", "[secret]", "result", "error", "answer"):
        assert f"{PRIVATE} {part}" in spans.text()
    assert SECRET not in spans.text()
    used = {name for span in spans.ended for name in span.attributes if name.startswith("gen_ai")}
    assert len(used) > 10
    assert used <= {it for it in vars(gen_ai_attributes).values() if isinstance(it, str)}


@virtual
async def test_each_try_has_its_events_times_and_the_layer_that_stopped_it(spans):
    await run_observed(spans.tracing, scripted([Call("hang"), "done"], [hang], step=4.5))
    one, two = spans.named("execute_tool hang")
    assert (one.end_time - one.start_time) / 1e9 == pytest.approx(2, abs=0.01)
    assert [it.attributes["heeler.stop.layer"] for it in (one, two)] == ["tool", "step"]
    assert (one.status.is_ok, one.attributes["error.type"]) == (False, "timeout")


async def test_child_agents_go_under_the_calls_that_started_them(spans, where):
    agent = Agent("c", model=ScriptedModel([Call("look"), "done"]), tools=[look])
    for name, child in ("bc", "ab"):
        script = [Call(child, {"task": "go"}), "done"]
        agent = Agent(name, model=ScriptedModel(script), tools=[agent.as_tool()])
    async with observed(spans.tracing, agent, store=where) as runtime:
        await runtime.run(agent, "go")
    line = ["invoke_agent a", "execute_tool b", "invoke_agent b", "execute_tool c"]
    line += ["invoke_agent c", "execute_tool look"]
    assert spans.edges() >= set(itertools.pairwise(line))
    assert len({span.context.trace_id for span in spans.ended}) == 1


async def test_a_suspension_closes_spans_and_a_restart_goes_on_in_the_same_trace(spans, shared):
    child = Agent("child", model=ScriptedModel(in_turn(lambda _: forever(), "done")))
    agent = scripted([Call("child", {"task": "go"}), "done"], [child.as_tool()])
    async with observed(spans.tracing, agent, store=shared) as runtime:
        task = await runtime.submit(agent, "go", trace=f"00-{'a' * 32}-{'b' * 16}-01")
        await until(lambda: spans.started == 5)  # the last is the child's chat
    assert len(spans.ended) == 5
    async with observed(spans.tracing, agent, store=shared) as runtime:
        assert (await (await runtime.task(task.id)).result()).status == "completed"
    before, after = spans.named("invoke_agent test")
    assert (before.attributes["heeler.interrupted"], after.attributes["heeler.resumed"]) == (1, 1)
    assert after.parent.span_id == int("b" * 16, 16)
    assert {span.context.trace_id for span in spans.ended} == {int("a" * 32, 16)}


@virtual
async def test_a_crash_of_the_planner_leaves_no_span_open(spans):
    agent = scripted(in_turn(Call("hang"), Call("pay"), "done"), [hang, pay])
    async with observed(spans.tracing, agent) as runtime:
        task = await runtime.submit(agent, "go")
        await first(task, "call_started")
        runtime.tree.subtree("planners").kill_child(task.id)
        await first(task, "approval_asked")
        await task.approve(by=PRIVATE)
        await task.result()
    [whole] = spans.named("invoke_agent test")
    noted = ["attempt_started", "approval_asked", "approval_decided"]
    assert [event.name for event in whole.events] == noted
    assert PRIVATE not in spans.text()


async def test_a_single_call_is_one_span_under_its_caller(spans):
    async with observed(spans.tracing) as runtime:
        with spans.provider.get_tracer("app").start_as_current_span("request"):
            await runtime.call(look)
    assert spans.edges() == {("request", "execute_tool look")}


async def test_the_environment_sends_spans_to_a_collector_by_the_end(monkeypatch):
    received = []

    async def collect(request):
        received.extend(ExportTraceServiceRequest.FromString(await request.read()).resource_spans)
        return web.Response()

    def work():
        with tracing_from_environment() as tracing:
            asyncio.run(run_observed(tracing, scripted(["done"])))

    async with serving(collect) as url:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", url)
        monkeypatch.setenv("OTEL_SERVICE_NAME", "desk")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        await asyncio.to_thread(work)
    names = {span.name for it in received for scope in it.scope_spans for span in scope.spans}
    assert names == {"invoke_agent test", "chat scripted"}
    resource = {it.key: it.value.string_value for it in received[0].resource.attributes}
    assert resource["service.name"] == "desk"


async def test_the_apps_own_provider_comes_before_the_environment(spans, monkeypatch):
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", spans.provider)  # it can be set only once
    with tracing_from_environment() as tracing:
        await run_observed(tracing, scripted(["done"]))
    assert spans.named("invoke_agent test")


def test_another_protocol_and_a_missing_exporter_are_explained(monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
    with pytest.raises(ValueError, match="http/protobuf"), tracing_from_environment():
        pass
    monkeypatch.setitem(sys.modules, "opentelemetry.exporter.otlp.proto.http.trace_exporter", None)
    with pytest.raises(ImportError, match="`otel` extra"), tracing_from_environment():
        pass


async def test_spans_name_the_provider(spans):
    agent = talkative()
    agent.model.provider = "a-provider"
    await run_observed(spans.tracing, agent)
    named = spans.named("chat scripted") + spans.named("invoke_agent test")
    assert {span.attributes["gen_ai.provider.name"] for span in named} == {"a-provider"}
