"""The metrics that are drawn from events, and how one task adds to them."""

from collections.abc import Sequence

from heeler.actors import events
from heeler.actors.records import Residue
from heeler.telemetry.following import MODEL_TIMEOUTS, FailedTry, TryFollower, status_of, tool_of
from heeler.telemetry.series import Counter, Gauge, Histogram

SINGLE_CALL = "(call)"


class Counts:
    def __init__(self) -> None:
        self.submitted = Counter("tasks_submitted", "agent", "Tasks that were stored.")
        self.tasks = Counter("tasks", "agent status", "Tasks that ended.")
        self.task_seconds = Histogram("task_seconds", "agent", "From submission to the end.")
        self.late_seconds = Histogram(
            "task_late_seconds", "agent", "By how much tasks overran their deadlines."
        )
        self.running = Gauge("tasks_running", "agent", "Tasks here that have not ended.")
        self.awaiting = Gauge("tasks_awaiting_approval", "agent", "Those that wait for a person.")
        self.suspended = Counter("tasks_suspended", "agent", "Tasks put up for adoption.")
        self.resumed = Counter("tasks_resumed", "agent", "Tasks that were adopted.")
        self.approvals = Counter("approvals", "agent decision", "Approvals that were closed.")
        self.calls = Counter("tool_calls", "tool status", "Calls, each over all its tries.")
        self.tries = Counter("tool_tries", "tool status", "Single tries.")
        self.try_seconds = Histogram("tool_try_seconds", "tool", "Without any wait for a slot.")
        self.model_calls = Counter("model_calls", "model status", "Single requests.")
        self.model_seconds = Histogram("model_call_seconds", "model", "Of single requests.")
        self.tokens = Counter("model_tokens", "model type", "Input includes cached.")
        self.timeouts = Counter("timeouts", "kind name layer", "By the layer that stopped them.")
        self.retries = Counter("retries", "kind name", "For a task, its further attempts.")
        self.residue = Counter("residue", "agent kind", "What tasks left behind.")
        self.blocked = Counter("loop_blocks", "tool", "Times that a tool blocked the loop.")
        self.requests = Counter("http_requests", "status", "Answers of the HTTP API.")


class Counting(TryFollower):
    def __init__(self, counts: Counts, submitted: events.TaskSubmitted) -> None:
        super().__init__()
        self._counts, self._submitted = counts, submitted
        self._agent = (SINGLE_CALL if submitted.is_call else submitted.agent,)
        self._running = self._awaiting = self._ended = False
        self._model: str | None = None
        """The one that has a request under way."""
        self._residue: Sequence[Residue] = ()
        """What has been counted."""

    def recall(self, earlier: Sequence[events.Event]) -> None:
        awaiting = False
        for event in earlier:
            match event:
                case events.ApprovalAsked():
                    awaiting = True
                case events.ApprovalDecided() | events.CallEnded() | events.AttemptStarted():
                    awaiting = False
                case events.TaskEnded():
                    awaiting, self._ended = False, True
                    self._residue = () if event.settling else event.residue
                case events.ResidueChanged():
                    self._residue = event.residue
        self._set_awaiting(awaiting)

    def close(self) -> None:
        if self._failures:
            super().close()
        if self._running or self._awaiting:
            self._set_running(False)
            self._set_awaiting(False)

    def on_submitted(self, event: events.TaskSubmitted) -> None:
        self._counts.submitted.add(self._agent)
        self._set_running(not event.queued)

    def on_resumed(self, event: events.TaskResumed) -> None:
        if event.tools is None:
            self._counts.resumed.add(self._agent)
        self._set_running(not self._ended)

    def on_suspended(self, event: events.TaskSuspended) -> None:
        self._counts.suspended.add(self._agent)

    def on_attempt(self, event: events.AttemptStarted) -> None:
        self._counts.retries.add(("task", *self._agent))

    def on_ended(self, event: events.TaskEnded) -> None:
        self._counts.tasks.add((self._agent[0], event.status))
        self._counts.task_seconds.add(self._agent, event.at - self._submitted.at)
        self._set_running(False)
        if event.status == "deadline_exhausted":
            self._counts.timeouts.add(("task", *self._agent, "task"))
        if event.residue and not event.settling:
            self._count_residue(event.residue)

    def on_residue_changed(self, event: events.ResidueChanged) -> None:
        self._count_residue(event.residue)

    def on_late(self, event: events.TaskLate) -> None:
        self._counts.late_seconds.add(self._agent, event.late_ms / 1000)

    def on_loop_blocked(self, event: events.LoopBlocked) -> None:
        self._counts.blocked.add((event.tool,))

    def on_approval_asked(self, event: events.ApprovalAsked) -> None:
        self._set_awaiting(True)

    def on_approval_decided(self, event: events.ApprovalDecided) -> None:
        self._counts.approvals.add((*self._agent, event.decision))
        self._set_awaiting(False)

    def on_model_started(self, event: events.ModelStarted) -> None:
        self._model = event.model
        if event.attempt > 1:
            self._counts.retries.add(("model", event.model))

    def on_model_replied(self, event: events.ModelReplied) -> None:
        counts, model, usage, self._model = self._counts, self._model or "", event.usage, None
        counts.model_calls.add((model, "completed"))
        counts.model_seconds.add((model,), event.elapsed_ms / 1000)
        counts.tokens.add((model, "input"), usage.input_tokens)
        counts.tokens.add((model, "output"), usage.output_tokens)
        if usage.cached_tokens:
            counts.tokens.add((model, "cached"), usage.cached_tokens)

    def on_model_failed(self, event: events.ModelFailed) -> None:
        counts, model, self._model = self._counts, self._model, None
        if model is not None:  # or else its breaker let no request start
            counts.model_calls.add((model, status_of(event.code)))
            counts.model_seconds.add((model,), event.elapsed_ms / 1000)
            if layer := MODEL_TIMEOUTS.get(event.code):
                counts.timeouts.add(("model", model, layer))

    def on_call_retrying(self, event: events.CallRetrying) -> None:
        started = self._tries.get(event.call_id)
        self._counts.retries.add(("tool", started.tool if started else event.error.tool))
        super().on_call_retrying(event)

    def try_failed(self, this: FailedTry) -> None:
        tool = this.started.tool
        self._counts.tries.add((tool, status_of(this.failed.code)))
        self._counts.try_seconds.add((tool,), (this.failed.ran_ms or 0) / 1000)
        if this.failed.code == "timeout":
            self._counts.timeouts.add(("tool", tool, this.failed.stage))

    def call_ended(self, ended: events.CallEnded, succeeded: events.CallStarted | None) -> None:
        self._counts.calls.add((tool_of(ended, self._submitted), ended.record.status))
        if succeeded is not None:
            self._counts.tries.add((succeeded.tool, "completed"))
            self._counts.try_seconds.add((succeeded.tool,), (ended.ran_ms or 0) / 1000)
        if self._awaiting:  # nothing else runs while a person decides, so it was cancelled
            self._set_awaiting(False)

    def _set_running(self, running: bool) -> None:
        self._counts.running.add(self._agent, running - self._running)
        self._running = running

    def _set_awaiting(self, awaiting: bool) -> None:
        self._counts.awaiting.add(self._agent, awaiting - self._awaiting)
        self._awaiting = awaiting

    def _count_residue(self, residue: Sequence[Residue]) -> None:
        for left in set(residue).difference(self._residue):
            self._counts.residue.add((*self._agent, left.kind))
        self._residue = residue
