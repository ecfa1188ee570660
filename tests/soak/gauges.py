"""What the daemon and its keeper hold while they are at rest, and whether that grows."""

from contextlib import suppress

import psutil

SLACK = {
    "daemon MiB": 10,
    "daemon descriptors": 4,
    "daemon threads": 1,
    "keeper MiB": 1,
    "keeper descriptors": 2,
    "keeper threads": 0,
    "processes": 2,
    "zombies": 0,
}
"""For warm workers and pooled connections, which come and go. The daemon's memory rises by about
6 MiB in a run, while its objects hardly grow."""


def sample(daemon):
    """None if the keeper is being replaced, or a process ended meanwhile."""
    with suppress(psutil.NoSuchProcess, ValueError):
        [keeper] = daemon.children()
        family = daemon.children(recursive=True)
        found = {
            "processes": len(family),
            "zombies": sum(it.status() == psutil.STATUS_ZOMBIE for it in family),
        }
        for name, process in (("daemon", daemon), ("keeper", keeper)):
            found[f"{name} MiB"] = process.memory_info().rss / 2**20
            found[f"{name} descriptors"] = process.num_fds()
            found[f"{name} threads"] = process.num_threads()
        return found


def ends(samples, gauge):
    """Its readings in the first quarter of the samples, and in the last."""
    readings, quarter = [it[gauge] for it in samples], max(len(samples) // 4, 1)
    return readings[:quarter], readings[-quarter:]


def growing(samples, slack=SLACK):
    """A leak lifts even the lowest late reading above the highest early one. Noise does not."""
    compared = {gauge: ends(samples, gauge) for gauge in slack}
    return [it for it, (early, late) in compared.items() if min(late) > max(early) + slack[it]]
