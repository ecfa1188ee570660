"""The first part of `heeler demo`: a real hang, a real kill, and a check that nothing survived."""

import tempfile
import time
from pathlib import Path

import psutil
from rich.console import Console
from rich.text import Text

from heeler.actors.agent import Agent
from heeler.actors.events import CallRetrying, CallStarted
from heeler.cli.demo_tools import convert
from heeler.cli.render import Timeline, duration
from heeler.runtime import Runtime
from heeler.testing import Call, ScriptedModel, Turn

_INTRODUCTION = """\
The model here is scripted. The tool, its processes, the kill and the journal are real.

On its first try, the tool starts a daemon that leaves the session and ignores SIGTERM,
and then hangs. Its limit is {limit:g} s.
"""


async def show_kill(console: Console) -> bool:
    """Returns whether all went as it should."""
    console.print(_INTRODUCTION.format(limit=convert.timeout))
    with tempfile.TemporaryDirectory(prefix="heeler-") as folder:
        document = _write_report(folder)
        script: list[Turn] = [
            Call("convert", {"path": str(document)}),
            lambda request: f"The report says: {request.messages[-1].content}",
        ]
        agent = Agent("reader", model=ScriptedModel(script), tools=[convert])
        async with Runtime([agent], store=Path(folder, "journal.db")) as runtime:
            task = await runtime.submit(agent, "What does the report say?")
            timeline, survivors, started = Timeline(console), None, time.time()
            async for event in task.events():
                timeline.show(event)
                if isinstance(event, CallStarted):
                    started = event.at
                elif isinstance(event, CallRetrying):
                    overrun = (event.at - started - convert.timeout) * 1000
                    survivors = _look_for_survivors(console, document, overrun)
            result = await task.result()
        tries = document.with_suffix(".workers").read_text().split()

    console.print(f"\nTry 1 ran in process {tries[0]}, and try 2 in its replacement, {tries[-1]}.")
    console.print(f"The task ended as {result.status} after {duration(result.stop.elapsed_ms)}.")
    return result.status == "completed" and survivors == 0 and tries[0] != tries[-1]


def _write_report(folder: str) -> Path:
    document = Path(folder, "report.txt")
    document.write_text("Sales rose in every region this quarter.")
    return document


def _look_for_survivors(console: Console, document: Path, overrun_ms: float) -> int:
    """Ask the operating system, and not Heeler."""
    worker = int(document.with_suffix(".workers").read_text().split()[0])
    daemon = int(document.with_suffix(".daemon").read_text())
    alive = {pid: psutil.pid_exists(pid) for pid in (worker, daemon)}
    states = {pid: ("ALIVE", "red") if alive[pid] else ("gone", "green") for pid in alive}
    console.print(
        Text.assemble(
            (f"{'check':>16} ", "bold"),
            *(f"worker {worker} is ", states[worker], f", daemon {daemon} is ", states[daemon]),
            f"; reported {duration(overrun_ms)} after the limit, grace for SIGTERM included",
        )
    )
    return sum(alive.values())
