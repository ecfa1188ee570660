import logging
import threading

from heeler import Context, tool
from heeler.testing import Call
from tests.support.agents import echo, events_of, started
from tests.support.waiting import PATIENCE


class Named(logging.Handler):
    """Lets a test block the loop for exactly as long as it takes the watchdog to notice."""

    def __init__(self):
        super().__init__()
        self.event = threading.Event()

    def emit(self, record):
        if "blocked the event loop" in record.getMessage():
            self.event.set()

    def __enter__(self):
        logging.getLogger("heeler").addHandler(self)
        return self.event

    def __exit__(self, *_):
        logging.getLogger("heeler").removeHandler(self)


async def test_a_tool_that_blocks_the_loop_is_named_with_its_line_and_blamed_for_lateness():
    @tool(effect="read")
    async def blocker(ctx: Context):
        named.wait(PATIENCE)
        threading.Event().wait(ctx.remaining + 0.2)

    with Named() as named:
        async with started([Call("blocker"), echo], [blocker], deadline=1) as (_, task):
            result, events = await task.result(), await events_of(task)
    [blocked] = [event for event in events if event.kind == "loop_blocked"]
    line = blocker.function.__code__.co_firstlineno + 2
    assert (blocked.tool, blocked.where) == ("blocker", f"{__file__}:{line}")
    assert (result.status, result.calls[0].status) == ("deadline_exhausted", "timed_out")
    assert result.stop.late_ms > 0
    assert "tool blocker blocked the event loop" in result.stop.late_cause
