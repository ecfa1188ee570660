"""`python -m tests.cluster.trial [TASKS]` runs the trial at length, and prints what it counted."""

import asyncio
import sys
import tempfile
from pathlib import Path

from tests.cluster.trial.trial import MUST_BE_ZERO, trial
from tests.support.postgres import restartable_postgres

with tempfile.TemporaryDirectory() as folder, restartable_postgres() as server:
    tasks = int(sys.argv[1]) if sys.argv[1:] else 2_000
    counts, seconds = asyncio.run(trial(Path(folder), server, tasks))
for name in sorted({*counts, *MUST_BE_ZERO}, key=lambda name: (name in MUST_BE_ZERO, name)):
    print(f"{counts[name]:8,} {name}")
for fault, each in seconds.items():
    first, last = min(each, default=0), max(each, default=0)
    outcome = "the database was back" if fault == "restart" else "they were taken over"
    print(f"{fault}: {len(each)} tasks followed; {outcome} after {first:.1f} to {last:.1f} s")
sys.exit(any(counts[name] for name in MUST_BE_ZERO))
