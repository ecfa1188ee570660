"""OpenTelemetry spans, by the conventions for generative AI."""

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from heeler.actors import events
from heeler.actors.agent_tool import AgentTool
from heeler.actors.observers import Follower, Observer
from heeler.telemetry.spans import Spans
from heeler.telemetry.whereabouts import current_try

_W3C = TraceContextTextMapPropagator()


class Tracing(Observer):
    """Goes in `Runtime(observers=)`.

    Args:
        tracer_provider: The global one by default.
        content: Also record prompts, arguments, results, answers, error messages and users.
    """

    def __init__(
        self, tracer_provider: trace.TracerProvider | None = None, content: bool = False
    ) -> None:
        self._tracer = trace.get_tracer("heeler", tracer_provider=tracer_provider)
        self._content = content
        self._tasks: dict[str, _Traced] = {}

    def follow(self, task_id: str, submitted: events.TaskSubmitted) -> Follower:
        caller = _W3C.extract({"traceparent": submitted.trace or ""}, Context())
        spans = Spans(self._tracer, task_id, submitted, caller, self._content)
        return _Traced(self._tasks, task_id, spans, self._tasks.get(submitted.parent or ""))

    def trace_of_caller(self) -> str | None:
        context, this = None, current_try()
        # What is stored for a child agent keeps it in its parent's trace after a restart.
        if this is not None and isinstance(this.tool, AgentTool):
            parent = self._tasks.get(this.invoke.task_id)
            context = parent.spans.context if parent else None
        carrier: dict[str, str] = {}
        _W3C.inject(carrier, context)
        return carrier.get("traceparent")


class _Traced(Follower):
    """Holds a child's events back until the span of its parent's call exists. The two logs are
    stored separately, so the child's may be seen first."""

    def __init__(
        self, tasks: dict[str, _Traced], task_id: str, spans: Spans, parent: _Traced | None
    ) -> None:
        self.spans, self._tasks, self._id = spans, tasks, task_id
        self._children: dict[str, list[_Traced]] = {}
        self._held: list[events.Event] | None = None
        self._closed = False
        tasks[task_id] = self
        if parent is not None:
            self._held = []
            parent._children.setdefault(task_id, []).append(self)

    def see(self, event: events.Event) -> None:
        if self._held is not None:
            return self._held.append(event)
        self.spans.see(event)
        if isinstance(event, events.ChildStarted):
            for child in self._children.pop(event.task_id, ()):
                child._release(self.spans.context_of(event.call_id))

    def close(self) -> None:
        self._closed = True
        if self._tasks.get(self._id) is self:
            del self._tasks[self._id]
        if self._held is None:
            self.spans.close()
            for children in self._children.values():
                for child in children:
                    child._release(self.spans.context)

    def _release(self, above: Context) -> None:
        held, self._held, self.spans.context = self._held, None, above
        for event in held or ():
            self.see(event)
        if self._closed:
            self.close()
