"""The spans of one task, for as long as one runtime has it. They carry the events' own times."""

from typing import Any

from opentelemetry.context import Context
from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer, set_span_in_context

from heeler.actors import events
from heeler.actors.model import Usage
from heeler.actors.values import to_json
from heeler.telemetry.facts import facts_of
from heeler.telemetry.following import MODEL_TIMEOUTS, FailedTry, TryFollower, as_text, tool_of

_NOTED = (
    events.ApprovalAsked,
    events.ApprovalDecided,
    events.AttemptStarted,
    events.Compacted,
    events.EffectSettled,
    events.LoopBlocked,
    events.TaskSuspended,
)


class Spans(TryFollower):
    def __init__(
        self,
        tracer: Tracer,
        task_id: str,
        submitted: events.TaskSubmitted,
        caller: Context,
        content: bool,
    ) -> None:
        super().__init__()
        self._tracer, self._id, self._submitted, self._content = tracer, task_id, submitted, content
        self.context = caller
        """What a new span goes under: the task's own span, once there is one."""
        self._task: Span | None = None
        self._chat: Span | None = None
        self._tools: dict[str, Span] = {}
        self._at, self._version = 0.0, 0

    def context_of(self, call_id: str) -> Context:
        span = self._tools.get(call_id)
        return self.context if span is None else set_span_in_context(span, self.context)

    def see(self, event: events.Event) -> None:
        self._at, self._version = event.at, event.version
        if self._task is not None and isinstance(event, _NOTED):
            facts = {f"heeler.{name}": fact for name, fact in facts_of(event).items()}
            self._task.add_event(event.kind, facts, _nanoseconds(event.at))
        super().see(event)

    def close(self) -> None:
        super().close()
        for span in filter(None, (*self._tools.values(), self._chat, self._task)):
            self._end(span, self._at, {"heeler.interrupted": True})
        self._tools, self._chat, self._task = {}, None, None

    def on_submitted(self, event: events.TaskSubmitted) -> None:
        if not event.queued:
            self._start_task(resumed=False)

    def on_resumed(self, event: events.TaskResumed) -> None:
        self._start_task(resumed=event.tools is None)

    def on_ended(self, event: events.TaskEnded) -> None:
        span, self._task, stop = self._task, None, event.stop
        if span is None:
            return
        if event.status != "completed":
            self._mark(span, stop.reason, stop.layer, stop.message, event.status != "cancelled")
        found = _tokens(event.usage)
        found |= {"heeler.status": event.status, "heeler.residue": len(event.residue)}
        if self._content and event.output is not None:
            found["gen_ai.output.messages"] = _message("assistant", event.output, stop.reason)
        self._end(span, event.at, found)

    def on_model_started(self, event: events.ModelStarted) -> None:
        found = {"gen_ai.request.model": event.model, "heeler.step": event.step}
        if event.provider and self._task is not None:
            found["gen_ai.provider.name"] = event.provider
            self._task.set_attribute("gen_ai.provider.name", event.provider)
        self._chat = self._start("chat", event.model, event.at, found | _window(event))

    def on_model_replied(self, event: events.ModelReplied) -> None:
        span, self._chat, reply = self._chat, None, event.message
        if span is not None:
            reason = event.cut_short or ("tool_call" if reply.tool_calls else "stop")
            found = {"gen_ai.response.finish_reasons": [reason], **_tokens(event.usage)}
            if self._content:
                found["gen_ai.output.messages"] = _message("assistant", reply.content, reason)
            self._end(span, event.at, found)

    def on_model_failed(self, event: events.ModelFailed) -> None:
        span, self._chat, code = self._chat, None, event.code
        if span is not None:
            layer = MODEL_TIMEOUTS.get(code, "model")
            self._mark(span, code, layer, event.message, code != "cancelled")
            self._end(span, event.at, {})

    def on_call_started(self, event: events.CallStarted) -> None:
        super().on_call_started(event)
        span = self._start_tool(event.tool, event.call_id, event.args, event.at)
        span.set_attributes({"heeler.effect": event.effect, **_window(event)})
        self._tools[event.call_id] = span

    def try_failed(self, this: FailedTry) -> None:
        span, failed = self._tools.pop(this.failed.call_id), this.failed
        self._mark(span, failed.code, failed.stage, this.message, failed.code != "cancelled")
        self._end(span, failed.at, {"heeler.outcome": failed.outcome})

    def call_ended(self, ended: events.CallEnded, succeeded: events.CallStarted | None) -> None:
        record, error = ended.record, ended.record.error
        if succeeded is not None:
            span = self._tools.pop(record.call_id)
        elif record.attempts and record.source is None:
            return  # the span of its last try tells how it ended
        else:  # refused, or answered without a try
            tool = tool_of(ended, self._submitted)
            span = self._start_tool(tool, record.call_id, record.args, ended.at)
            if error is not None and record.source is None:
                self._mark(span, error.code, error.stage, error.message, error.code != "cancelled")
        found: dict[str, Any] = {"heeler.status": record.status, "heeler.outcome": record.outcome}
        if record.source is not None:
            found["heeler.source"] = record.source
        if self._content and record.value is not None:
            found["gen_ai.tool.call.result"] = as_text(record.value)
        self._end(span, ended.at, found)

    def _start_task(self, *, resumed: bool) -> None:
        submitted = self._submitted
        if submitted.is_call:  # no agent is invoked, so its tries go straight under the caller
            return
        found = {"gen_ai.agent.name": submitted.agent, "heeler.resumed": resumed}
        if self._content:
            whose = {"user.id": submitted.user, "gen_ai.conversation.id": submitted.session}
            found |= {name: as_text(text) for name, text in whose.items() if text}
            found["gen_ai.input.messages"] = _message("user", submitted.prompt)
        self._task = self._start("invoke_agent", submitted.agent, self._at, found)
        self.context = set_span_in_context(self._task, self.context)

    def _start_tool(self, tool: str, call_id: str, args: object, at: float) -> Span:
        found = {"gen_ai.tool.name": tool, "gen_ai.tool.call.id": call_id}
        if self._content:
            found["gen_ai.tool.call.arguments"] = as_text(args)
        return self._start("execute_tool", tool, at, found)

    def _start(self, operation: str, name: str, at: float, found: dict[str, Any]) -> Span:
        found |= {"gen_ai.operation.name": operation}
        found |= {"heeler.task.id": self._id, "heeler.task.version": self._version}
        kind = SpanKind.CLIENT if operation == "chat" else SpanKind.INTERNAL
        return self._tracer.start_span(
            f"{operation} {name}", self.context, kind, found, start_time=_nanoseconds(at)
        )

    def _mark(self, span: Span, code: str, layer: str, message: str, is_error: bool) -> None:
        span.set_attributes({"heeler.stop.reason": code, "heeler.stop.layer": layer})
        if is_error:
            span.set_attribute("error.type", code)
            span.set_status(StatusCode.ERROR, as_text(message) if self._content else code)

    def _end(self, span: Span, at: float, found: dict[str, Any]) -> None:
        span.set_attributes(found)
        span.end(_nanoseconds(at))


def _nanoseconds(at: float) -> int:
    return int(at * 1e9)


def _window(event: events.CallStarted | events.ModelStarted) -> dict[str, Any]:
    return {"heeler.attempt": event.attempt, "heeler.window_ms": event.window_ms}


def _tokens(usage: Usage) -> dict[str, Any]:
    return {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens,
    }


def _message(role: str, text: str, finish_reason: str | None = None) -> str:
    message = {"role": role, "parts": [{"type": "text", "content": as_text(text)}]}
    ending = {"finish_reason": finish_reason} if finish_reason else {}
    return to_json([message | ending]).decode()
