"""The eight faults, and the forms in which each is run. Times are in seconds."""

from collections.abc import Callable
from dataclasses import dataclass

from benchmarks.faults import rules, tools
from benchmarks.faults.job import Job


@dataclass(frozen=True)
class Form:
    body: Callable
    effect: str = "read"
    escapes_the_loop: bool = False
    """Heeler's docs ask for `isolation="process"` here, so it is run both without and with it."""


@dataclass(frozen=True)
class Fault:
    title: str
    rule: Callable
    forms: dict[str, Form]
    limit: float = 1
    tries: int = 1
    seconds: float = 3
    deadline: float | None = None
    items: tuple[str, ...] = ("book",)
    insists: int = 2
    lingers: bool = True
    """The host lives on, as a service does, until whatever was not stopped has had its effect."""
    kills_host: bool = False

    def job(self, form, world, isolation=None, resuming=False):
        return Job(
            world=world,
            body=self.forms[form].body,
            effect=self.forms[form].effect,
            limit=self.limit * world.pace,
            tries=self.tries,
            seconds=self.seconds * world.pace,
            deadline=self.deadline and self.deadline * world.pace,
            items=self.items,
            insists=self.insists,
            durable=self.kills_host,
            resuming=resuming,
            isolation=isolation,
        )


_ORDERS = {
    "shop takes keys": Form(tools.order, "keyed"),
    "shop takes no keys": Form(tools.order, "write"),
}

FAULTS = {
    "late-write": Fault(
        "A late write",
        rules.no_late_write,
        {
            "`async def`": Form(tools.write_late_async),
            "`def`": Form(tools.write_late),
            "`async def`, `to_thread`": Form(tools.write_late_in_thread, escapes_the_loop=True),
        },
        tries=2,
    ),
    "held-gil": Fault(
        "A held GIL",
        rules.host_goes_on,
        {
            "`async def`": Form(tools.hold_gil_async, escapes_the_loop=True),
            "`def`": Form(tools.hold_gil),
        },
        insists=1,
    ),
    "children": Fault(
        "Surviving children",
        rules.no_survivor,
        {
            "`async def`": Form(tools.start_children_async, escapes_the_loop=True),
            "`def`": Form(tools.start_children),
            "own command runner": Form(tools.start_children_by_runner),
        },
        insists=1,
    ),
    "stray-task": Fault(
        "A stray task",
        rules.no_stray_write,
        {"`async def`": Form(tools.leave_task), "`def`, a thread": Form(tools.leave_thread)},
        insists=1,
    ),
    "stubborn-model": Fault(
        "A stubborn model",
        rules.few_executions,
        {"`async def`": Form(tools.hang)},
        limit=0.3,
        tries=3,
        insists=8,
        lingers=False,
    ),
    "lost-reply": Fault("A lost reply", rules.one_order, _ORDERS, tries=2, lingers=False),
    "killed-host": Fault(
        "A killed host",
        rules.resumed_without_repeats,
        _ORDERS,
        limit=30,
        tries=2,
        seconds=5,
        items=("pen", "book"),
        lingers=False,
        kills_host=True,
    ),
    "deadline": Fault(
        "A task's deadline",
        rules.ends_on_time,
        {"`async def`": Form(tools.keep_working_async), "`def`": Form(tools.keep_working)},
        limit=30,
        seconds=6,
        deadline=2,
        insists=1,
    ),
}
