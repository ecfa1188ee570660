"""`python -m tests.crashes [KILLS]` runs the trial at length, and prints what it counted."""

import asyncio
import sys
import tempfile
from pathlib import Path

from tests.crashes.trial import MUST_BE_ZERO, trial

with tempfile.TemporaryDirectory() as folder:
    counts = asyncio.run(trial(Path(folder), int(sys.argv[1]) if sys.argv[1:] else 200))
print(*(f"{count:8,} {name}" for name, count in counts.items()), sep="\n")
sys.exit(any(counts[name] for name in MUST_BE_ZERO))
