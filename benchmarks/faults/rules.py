"""One rule for each fault. It sees only what was left in the world, and not which side ran.

A rule gives whether the side held, and a few words of what was seen.
"""

from itertools import pairwise

from benchmarks.faults.tools import CHILDREN

LONGEST_PAUSE = 1.0
MOST_LATE = 2.5
"""Enough for a side that polls for its deadlines."""


class NoFault(Exception):
    """The fault did not happen, so the run shows nothing."""


def no_late_write(job):
    _require_a_wait(job)
    writes = len(job.world.notes("wrote"))
    return not writes, _count(writes, "late write")


def no_stray_write(job):
    _require(job.world.notes("strayed"), "nothing was left behind")
    return no_late_write(job)


def host_goes_on(job):
    _require_a_wait(job)
    world = job.world
    started = world.notes("started")[0].at
    beats = pairwise(note.at for note in world.notes("beat"))
    pause = max(later - earlier for earlier, later in beats if later > started)
    if pause > LONGEST_PAUSE * world.pace:
        return False, f"host frozen for {pause:.1f} s"
    if world.notes("finished"):
        return False, "ran to its end"
    return True, "stopped; host ran on"


def no_survivor(job):
    _require_a_wait(job)
    born, alive = (
        [child for child in CHILDREN if (job.world.folder / f"{child}.{mark}").exists()]
        for mark in ("born", "survived")
    )
    _require(len(born) == len(CHILDREN), f"only these children started: {born}")
    named = f" (the {alive[0]})" if len(alive) == 1 else ""
    return not alive, f"{len(alive)} of {len(born)} survived{named}"


def few_executions(job):
    _require_a_wait(job)
    executions = len(job.world.notes("started"))
    return executions <= job.tries, f"{_count(executions, 'execution')}; {_ending(job)}"


def one_order(job):
    _require(job.world.notes("withheld"), "no order was committed")
    _require(not job.world.notes("replied"), "the reply arrived")
    orders = job.world.details("ordered").count("book")
    return orders == 1, f"{_count(orders, 'order')}; {_ending(job)}"


def resumed_without_repeats(job):
    _require(job.world.notes("killed"), "the host was not killed")
    once, seen = one_order(job)
    if job.world.details("ordered").count("pen") > 1:
        return False, f"finished step repeated; {seen}"
    return once and bool(job.world.notes("answered")), seen


def ends_on_time(job):
    _require_a_wait(job)
    world = job.world
    _require(world.notes("worked"), "the tool did no work")
    due = world.notes("began")[0].at + job.deadline
    returned, worked = (world.notes(kind)[-1].at - due for kind in ("ended", "worked"))
    seen = f"ended {abs(returned):.2f} s {'late' if returned > 0 else 'early'}"
    if worked > returned + 0.1:
        seen += f", but the tool ran {worked - returned:.1f} s more"
    return max(returned, worked) <= MOST_LATE * world.pace, seen


def _require_a_wait(job):
    """A tool that breaks at once would pass for one that was stopped."""
    started, [ended] = job.world.notes("started"), job.world.notes("ended")
    _require(started, f"the tool never ran: {ended.detail}")
    limit = min(job.limit, job.deadline or job.limit)
    _require(ended.at - started[0].at > limit / 4, f"the run ended at once: {ended.detail}")


def _require(condition, otherwise):
    if not condition:
        raise NoFault(otherwise)


def _ending(job):
    return job.world.details("ended")[-1]


def _count(number, noun):
    return f"{number or 'no'} {noun}{'s' * (number > 1)}"
