"""Finds the single tries of tools and models in tasks' logs."""

import asyncio
from collections import defaultdict
from typing import Literal

import msgspec

from heeler.actors import events
from heeler.actors.store import Store, read_events

End = Literal["answered", "timed_out", "cut_short"]
"""A try is timed out by its own limit, and cut short by that of its step or task."""

_MODEL_ENDS: dict[str, End] = {
    "timeout": "timed_out",
    "step_timeout": "cut_short",
    "task_timeout": "cut_short",
}


class Sample(msgspec.Struct, frozen=True, gc=False):
    seconds: float
    end: End
    at: float
    allowed: float


class Samples:
    """Cancelled tries and quick faults are left out: they do not show how long an answer takes."""

    def __init__(self) -> None:
        self.tools: defaultdict[str, list[Sample]] = defaultdict(list)
        self.models: defaultdict[tuple[str, str], list[Sample]] = defaultdict(list)
        """By agent and model."""

    async def read(self, store: Store, task_id: str) -> None:
        task, seq = _Task(self), 0
        while more := await read_events(store, task_id, seq):
            for event in more:
                task.see(event)
            seq = more[-1].seq
            await asyncio.sleep(0)  # a store in memory never waits


class _Task:
    def __init__(self, samples: Samples) -> None:
        self._samples = samples
        self._submitted: events.TaskSubmitted | None = None
        self._asked: events.ModelStarted | None = None
        self._tries: dict[str, events.CallStarted] = {}

    def see(self, event: events.Event) -> None:
        match event:
            case events.CallStarted():
                self._tries[event.call_id] = event
            case events.CallEnded():  # a try that has not failed by now has succeeded
                self._end_try(event.record.call_id, event, "answered")
            case events.TryFailed():
                self._end_try(event.call_id, event, _end_of(event))
            case events.ModelStarted():
                self._asked = event
            case events.ModelReplied():
                self._end_request(event.elapsed_ms, "answered")
            case events.ModelFailed():
                self._end_request(event.elapsed_ms, _MODEL_ENDS.get(event.code))
            case events.TaskSubmitted():
                self._submitted = event
            case events.TaskResumed():  # nobody saw how the open tries ended
                self._tries.clear()
                self._asked = None

    def _end_try(
        self, call_id: str, ended: events.CallEnded | events.TryFailed, end: End | None
    ) -> None:
        if (started := self._tries.pop(call_id, None)) and end:
            allowed = started.window_ms / 1000
            ran = ended.at - started.at if ended.ran_ms is None else ended.ran_ms / 1000  # format 1
            seconds = min(max(ran, 0), allowed)  # the rest was spent on being stopped
            self._samples.tools[started.tool].append(Sample(seconds, end, started.at, allowed))

    def _end_request(self, elapsed_ms: float, end: End | None) -> None:
        asked, self._asked = self._asked, None
        if asked and end and self._submitted:
            allowed = self._submitted.limits.get("model", asked.window_ms / 1000)
            sample = Sample(min(elapsed_ms, asked.window_ms) / 1000, end, asked.at, allowed)
            self._samples.models[self._submitted.agent, asked.model].append(sample)


def _end_of(failed: events.TryFailed) -> End | None:
    if failed.code == "timeout":
        return "timed_out" if failed.counts_as else "cut_short"
    return "answered" if failed.counts_as == "answer" else None
