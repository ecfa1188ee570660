"""`python -m tests.simulation FIRST [COUNT]` plays seeds. A single one is shown in full."""

import sys
from collections import Counter

from heeler.actors.task_state import TaskState
from tests.simulation.promises import broken_promises
from tests.simulation.run import EPOCH, play

first, count = int(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 1
tally = Counter()
for seed in range(first, first + count):
    try:
        run = play(seed)
        broken = broken_promises(run)
    except Exception as error:
        if count == 1:
            raise
        run, broken = None, [repr(error)]
    if broken:
        tally["failed seeds"] += 1
        print(f"Seed {seed}: {broken[0]}", flush=True)
    if run is not None:
        tally.update(run.mishaps)
        tally.update(TaskState.of(log).result(it).status for it, log in run.logs.items())
        tally["effects"] += len(run.world.effects)
if count == 1:
    for task_id, log in run.logs.items():
        print("Task", task_id)
        for event in log:
            print(f"{event.at - EPOCH:10.3f} {event!r}"[:400])
    print(*run.mishaps, *run.world.effects, *broken, sep="\n")
print(f"{count} seeds: {dict(sorted(tally.items()))}")
sys.exit(bool(tally["failed seeds"]))
