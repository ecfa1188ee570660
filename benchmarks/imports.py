"""The time that an import takes in an interpreter that has loaded nothing else."""

import subprocess
import sys


def milliseconds(statement):
    code = f"import time; t = time.perf_counter(); {statement}; print(time.perf_counter() - t)"
    return 1000 * float(subprocess.check_output([sys.executable, "-c", code]))
