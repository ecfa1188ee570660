"""Sees one task through in a terminal: its progress, and Ctrl-C."""

import asyncio
import signal
from collections.abc import Collection
from contextlib import AsyncExitStack
from typing import Any

from heeler.cli import output, places
from heeler.cli.apps import load_app
from heeler.cli.render import Timeline, residue_lines
from heeler.desk import forms
from heeler.desk.desk import Desk
from heeler.runtime import Runtime
from heeler.views import TaskView

_DRAIN_ON_A_DAEMON = 10.0


def place_for(target: str, agent: str | None, env: str | None, store: str | None) -> str | Runtime:
    """A daemon's URL, or a runtime with only that agent, so that it resumes no other's tasks."""
    if "://" not in target:
        whole = load_app(target, env, store).runtime()
        return whole.replace([whole.agents[_choose_agent(whole.agents, agent)]])
    if store or env:
        output.fail("A daemon has its own --store and --env.")
    return target


async def run_task(
    place: str | Runtime, agent: str | None, fields: dict[str, Any], key: str | None, *, quiet: bool
) -> TaskView:
    console = output.console(stderr=True, quiet=quiet)
    async with AsyncExitStack() as stack:
        if isinstance(place, Runtime):
            form = forms.Submission(_choose_agent(place.agents, agent), **fields)
            form.changed_limits()  # a mistake there should not even make a journal
            desk, drain = Desk(await stack.enter_async_context(place)), place.drain
        else:
            desk = await stack.enter_async_context(places.daemon_at(place))
            drain = _DRAIN_ON_A_DAEMON
            offered = [it.name for it in (await desk.tools()).agents if it.takes_tasks]
            form = forms.Submission(_choose_agent(offered, agent), **fields)
        task_id = (await desk.submit(form, key)).id
        cancels: list[asyncio.Task[TaskView]] = []

        def on_signal() -> None:
            seconds = 0 if cancels else drain
            if seconds:
                console.print(f"Stopping: running calls get {seconds:g} s. Ctrl-C again to force.")
            cancels.append(asyncio.Task(desk.cancel(task_id, forms.Cancelling(drain=seconds))))

        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
                asyncio.get_running_loop().add_signal_handler(number, on_signal)
        console.print(f"Task {task_id}")
        timeline = Timeline(console)
        async for events in desk.events(task_id, forms.Following()):
            for event in events:
                timeline.show(event)
        await asyncio.gather(*cancels, return_exceptions=True)
        task = await desk.task(task_id)
    for line in residue_lines(task.residue):
        console.print(line)
    return task


def _choose_agent(names: Collection[str], name: str | None) -> str:
    matching = [each for each in names if name in (None, each)]
    if len(matching) != 1:
        output.fail(f"Choose one of the app's agents with --agent: {', '.join(names)}.")
    return matching[0]
