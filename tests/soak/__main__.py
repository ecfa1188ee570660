"""`python -m tests.soak [MINUTES [SEED]]` runs the soak at length, and prints what it measured."""

import asyncio
import shutil
import sys
import tempfile
import time
from pathlib import Path

from tests.soak import gauges
from tests.soak.soak import MUST_BE_ZERO, Soak
from tests.soak.visits import KILLS_THE_KEEPER, MIX

WARM_UP = 0.15
MORE_OBJECTS = 6_000
"""Fewer than half as many as a full run has tasks, so one object kept for each is noticed."""


async def main(folder, minutes=20.0, seed=0):
    """Returns what is wrong."""
    began = time.monotonic()

    async def play_until(share, mix):
        while True:
            await soak.play(mix)
            print(*(f"{it} {soak.samples[-1][it]:.4g}" for it in gauges.SLACK), sep=", ", file=log)
            if time.monotonic() - began > share * minutes * 60:
                return

    with (folder / "rounds.log").open("w", buffering=1) as log:
        async with Soak(folder, int(seed)).under_way() as soak:
            await play_until(WARM_UP, MIX)
            warm, objects = len(soak.samples), await soak.census()
            await play_until(0.5, MIX)
            # The last keeper has to live long enough to show a leak of its own.
            await play_until(1, MIX | {KILLS_THE_KEEPER: 0})
            objects_later, cpu = await soak.census(), sum(soak.daemon.cpu_times()[:2])
            load = cpu / (time.monotonic() - began)

    samples = soak.samples[warm:]
    print(f"{len(soak.samples)} rounds, {warm} of them to warm up. The daemon took {load:.0%} CPU.")
    print(f"\n{'At rest':20}{'first quarter':>18}{'last quarter':>18}")
    for gauge in gauges.SLACK:
        spans = (f"{min(it):.4g} to {max(it):.4g}" for it in gauges.ends(samples, gauge))
        print(f"{gauge:20}", *(f"{span:>18}" for span in spans), sep="")
    print(f"{'daemon objects':20}{objects.total():18,}{objects_later.total():18,}\n")
    print(*(f"{count:8,} {name}" for name, count in sorted(soak.counts.items())), sep="\n")
    print("\nFaults:", ", ".join(f"{count:,} {code}" for code, count in soak.codes.most_common()))

    wrong = [f"{gauge} grew" for gauge in gauges.growing(samples)]
    if objects_later.total() > objects.total() + MORE_OBJECTS:
        wrong.append(f"daemon objects grew, most of all {(objects_later - objects).most_common(8)}")
    return wrong + [name for name in MUST_BE_ZERO if soak.counts[name]]


folder = Path(tempfile.mkdtemp(prefix="heeler-soak-"))
print(f"The journal and the logs are in {folder}, and stay there if this fails.", flush=True)
if wrong := asyncio.run(main(folder, *map(float, sys.argv[1:]))):
    sys.exit(f"\nFAILED: {'; '.join(wrong)}")
shutil.rmtree(folder)
print("\nPassed.")
