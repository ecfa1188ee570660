"""What is measured, against whom, and with which floor and goal. The probes hold the methods."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from benchmarks import peers
from benchmarks.actors import has_erlang
from benchmarks.measures import Comparison, Figures, Series
from benchmarks.sampling import probe
from benchmarks.shapes import INTERFACES, KINDS, Shape

_LESS = {"less_is_better": True}


class Section(NamedTuple):
    title: str
    measures: Callable[[], Iterable]
    on_postgres: bool = False


def tasks():
    def row(title, durable, at_once, floor=None, goal=None, effect="read"):
        heeler = probe("tasks", "heeler", durable, at_once, effect)
        names = peers.DURABLE if durable else peers.IN_MEMORY
        others = {name: probe("tasks", "peer", name, durable, at_once) for name in names}
        headline = f"Tasks a second: {title.lower()}" if goal else None
        return Comparison(title, "tasks/s", heeler, others, floor, goal, headline=headline)

    yield row("In memory, 100 at once", False, 100, floor=10, goal=20)
    yield row("Durable, 100 at once", True, 100, floor=30, goal=50)
    yield row("Durable, three `keyed` calls, 100 at once", True, 100, floor=20, effect="keyed")
    yield row("In memory, one at a time", False, 1)
    yield row("Durable, one at a time", True, 1, floor=6, goal=12)


def memory():
    """DBOS has to store. The other peers store nothing, which takes the least memory, and of them
    none can run a task without a caller. Two that take far more, and are slow, get fewer tasks."""

    def waiting(side, durable, manner):
        count = 1_000 if side in ("Pydantic AI", "OpenAI Agents") else 10_000
        return probe("waiting", "memory", side, durable, manner, count, once=True)

    storeless = "Pydantic AI", "OpenAI Agents", "LangGraph"
    for case, durable, manner, names in (
        ("in memory", False, "awaited", storeless),
        ("durable", True, "awaited", ("DBOS", *storeless)),
        ("durable, with no caller", True, "submitted", ("DBOS",)),
    ):
        heeler = waiting("Heeler", durable, manner)
        others = {it: waiting(it, it == "DBOS", manner) for it in names}
        title = f"Memory of each of 10,000 waiting tasks, {case}"
        options = {"headline": f"Memory of a waiting task: {case}", "side_by_side": True}
        yield Comparison(title, "KiB", heeler, others, floor=2, goal=4, **options, **_LESS)


def lateness():
    """LangGraph needs long deadlines to get all tasks into the tool. Its lateness does not depend
    on them, while Heeler's reserve does, so Heeler is also measured with short ones."""
    langgraph = probe("waiting", "lateness", "LangGraph", False, 30)
    late = {"only": ("tasks that ended late",)}
    cases = ("memory store", False, 20), ("durable", True, 20), ("durable", True, 5)
    counts = [Figures("LangGraph, 5,000 deadlines of 30 s", langgraph, **late)]
    for store, durable, seconds in cases:
        heeler = probe("waiting", "lateness", "Heeler", durable, seconds)
        case = f"5,000 deadlines of {seconds} s, {store}"
        headline = f"Lateness at p99: {store}, deadlines of {seconds} s"
        options = {"floor": 2, "figure": "p99", "headline": headline, **_LESS}
        yield Comparison(
            f"Lateness at p99, {case}", "ms", heeler, {"LangGraph": langgraph}, **options
        )
        goals = dict.fromkeys(late["only"], "none")
        counts.append(Figures(f"Heeler, {case}", heeler, goals=goals, **late))
    yield from counts


def wide():
    """A unit of work may cost twice as much at ten times the size. Square growth gives ten."""

    def row(title, interface, field, points, **options):
        probes = {
            label: probe("wide", "milliseconds", interface, *Shape(**{field: it}), once=True)
            for label, it in points.items()
        }
        return Series(title, "ms a task", probes, line=interface, **options)

    steps, tools = ({str(n): n for n in (least, 20, 200)} for least in (3, 2))
    sizes = {"100 B": 100, "500 KB": 500_000, "5 MB": 5_000_000}
    for it in INTERFACES:
        yield row("Steps", it, "steps", steps, work=(3, 20, 200), per="step", most=2)
    for it in INTERFACES:
        # Only a command declares its tools for each task. Elsewhere, more are no more work.
        work = {"work": (2, 20, 200), "per": "tool"} if it == "command line" else {}
        yield row("Tools", it, "tools", tools, most=2, **work)
    for it in INTERFACES:
        megabytes = tuple(Shape().steps * size / 1e6 for size in sizes.values())
        yield row("Size of each result", it, "size", sizes, work=megabytes, per="MB", most=2)
    for it in INTERFACES:
        calls = (Shape().steps,) * len(KINDS)
        yield row("Kind of tool", it, "kind", {k: k for k in KINDS}, work=calls, per="call")
    for it in INTERFACES:
        yield row("Journal", it, "full", {"empty": False, "a million events": True}, most=2)
    yield row("The daemon's metrics and log", "async", "observed", {"off": False, "on": True})


def journal():
    steps = 50, 100, 200
    probes = {f"{n} steps": probe("journal", "long_task", n) for n in steps}
    for what, unit, most in ("Size", "KB", 1.1), ("Time", "ms", None):
        title = f"{what} of one task with 50 KB results"
        yield Series(title, unit, probes, work=steps, per="step", most=most, figure=unit)


def recovery():
    """The peer is Heeler itself, on a file with fewer finished tasks."""
    for unfinished in 100, 1_000, 10_000:
        title = f"Recovering {unfinished:,} tasks beside 100,000 finished ones"
        large, small = (
            probe("recovery", "milliseconds", unfinished, finished, once=unfinished == 10_000)
            for finished in (100_000, 1_000)
        )
        yield Comparison(title, "ms", large, {"beside 1,000": small}, floor=0.67, **_LESS)


def listing():
    """The peer is Heeler itself, on a file with fewer tasks."""
    requests = "", "?before=ID", "?status=failed", "?unsettled=true", "/ID"
    figures = {"requests": [f"GET /v1/tasks{it}" for it in requests]}
    for function, names in (figures | {"commands": ["heeler tasks", "heeler show ID"]}).items():
        large, small = (probe("listing", function, stored) for stored in (100_000, 1_000))
        for name in names:
            title = f"`{name}`, with 100,000 tasks"
            yield Comparison(title, "ms", large, {"with 1,000": small}, 0.5, figure=name, **_LESS)


def imports():
    others = {"LangGraph": probe("imports", "milliseconds", "import langgraph.graph")}
    for statement in "import heeler", "from heeler import *":
        heeler = probe("imports", "milliseconds", statement)
        yield Comparison(f"`{statement}`", "ms", heeler, others, floor=5, **_LESS)


def providers():
    sides = "Heeler", "LangGraph", "Pydantic AI", "OpenAI Agents"
    others = {side: probe("providers", "milliseconds", side) for side in sides}
    title, heeler = "Client's CPU time for a task over HTTP, 100 at once", others.pop("Heeler")
    yield Comparison(title, "ms", heeler, others, floor=5, **_LESS)


def mcp():
    heeler, sdk = (probe("mcp_calls", side) for side in ("heeler", "sdk"))
    title = "One call of a stdio MCP server"
    yield Comparison(title, "µs", heeler, {"bare SDK": sdk}, floor=0.77, **_LESS)


def http():
    def row(title, at_once, floor=None, manner="wait"):
        heeler = probe("over_http", "heeler", at_once, manner, loop="uvloop")
        others = {"LangGraph": probe("over_http", "langgraph", at_once, loop="uvloop")}
        return Comparison(title, "tasks/s", heeler, others, floor)

    yield row("Durable over HTTP, 100 at once", 100, floor=10)
    yield row("Durable over HTTP, one at a time", 1)
    yield row("Submitted and then streamed, 100 at once", 100, manner="stream")


def overload():
    least = {"offered, times capacity": 4.9, "shed with 429 and Retry-After": 1}
    most = {"any other reply": 0, "lost": 0, "RSS, last third over second": 1.1}
    for title, app in ("Slow tool", "slow"), ("No-op tool", "usual"):
        yield Figures(title, _once("overload", "figures", app), least=least, most=most)


def actors():
    def row(title, measure, floor, loop="asyncio", unit="per s"):
        heeler, pykka, erlang = (
            probe("actors", side, measure, loop=loop if side == "heeler" else "asyncio")
            for side in ("heeler", "pykka", "erlang")
        )
        limits = {"gen_server": erlang} if has_erlang() else {}
        options = {"limits": limits, "less_is_better": measure == "memory"}
        return Comparison(title, unit, heeler, {"pykka": pykka}, floor, **options)

    yield row("Ask", "ask", floor=3)
    yield row("Ask, on uvloop", "ask", floor=3, loop="uvloop")
    yield row("Tell", "tell", floor=10)
    yield row("Start and stop, one at a time", "start", floor=10)
    yield row("Start and stop, one at a time, on uvloop", "start", floor=10, loop="uvloop")
    yield row("Start and stop, 1,000 together", "start together", floor=10)
    yield row("Memory of an idle actor", "memory", floor=5, unit="KiB")


def calls():
    sides = "Heeler", "Pebble", "ProcessPoolExecutor"
    for manner, at_once in ("100 at once", 100), ("one at a time", 1):
        others = {side: probe("processes", "calls", side, at_once) for side in sides}
        title, heeler = f"No-op call in a worker, {manner}", others.pop("Heeler")
        yield Comparison(title, "calls/s", heeler, others, floor=2)


def kills():
    heeler, pebble = (probe("processes", "kill", side) for side in ("Heeler", "Pebble"))
    for until in "confirmed death", "the next good call":
        title = f"Deadline to {until}"
        yield Comparison(title, "ms", heeler, {"Pebble": pebble}, floor=5, figure=until, **_LESS)
    none = dict.fromkeys(("survivors", "zombies", "growth in descriptors"), 0)
    yield Figures("After 2,000 mixed hangs", probe("processes", "hangs", once=True), most=none)


def cluster():
    for title, function, app in (
        ("On PostgreSQL, in one process", "in_one_process", "usual"),
        ("Through the queue", "queued", "usual"),
        ("Through the queue, three `keyed` calls", "queued", "keyed"),
    ):
        heeler, dbos = probe("cluster", function, app, 100), probe("dbos_tasks", function, 100)
        yield Comparison(f"{title}, 100 at once", "tasks/s", heeler, {"DBOS": dbos}, floor=3)


def scaling(slots=20):
    """So few slots that they, and not two cores, are the limit. As many tasks again are queued."""
    three, one = (probe("cluster", "queued", "thinking", 2 * n * slots, n, slots) for n in (3, 1))
    title = f"Three workers of {slots} slots, with a model that takes 200 ms"
    yield Comparison(title, "tasks/s", three, {"one worker": one}, floor=2.5)


def takeover():
    most = {"seconds until all are resumed": 15}
    for signal in "SIGKILL", "SIGTERM":
        yield Figures(f"After {signal}", _once("cluster", "takeover", signal), most=most)


def cost():
    yield Figures("A task, one at a time", _once("cluster_cost", "per_task", 1, 200))
    yield Figures("A task, 100 at once", _once("cluster_cost", "per_task", 100, 2_000))
    yield Figures("A second of an idle worker", _once("cluster_cost", "idle_worker"))


def _once(*call):
    return probe(*call, loop="uvloop", once=True)


SECTIONS = {
    "tasks": Section("Tasks a second", tasks),
    "memory": Section("Memory of waiting tasks", memory),
    "lateness": Section("Many deadlines at once", lateness),
    "wide": Section("One thing varied, through each interface", wide),
    "journal": Section("Journal growth", journal),
    "recovery": Section("Recovery", recovery),
    "listing": Section("Listing stored tasks", listing),
    "imports": Section("Imports", imports),
    "providers": Section("Through a provider's API", providers),
    "mcp": Section("MCP", mcp),
    "http": Section("The daemon", http),
    "overload": Section("The daemon at five times its capacity", overload),
    "actors": Section("Actors", actors),
    "calls": Section("Calls in worker processes", calls),
    "kills": Section("Killing worker processes", kills),
    "cluster": Section("On PostgreSQL", cluster, on_postgres=True),
    "scaling": Section("More workers", scaling, on_postgres=True),
    "takeover": Section("Taking over a worker's tasks", takeover, on_postgres=True),
    "cost": Section("What the database does", cost, on_postgres=True),
}
