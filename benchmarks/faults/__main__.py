"""Prints the fault table. Exits with 1 if Heeler missed a cell, or any cell could not be run."""

import argparse
import sys

from benchmarks.faults import measure, missed, table
from benchmarks.faults.cases import FAULTS
from benchmarks.faults.report import errors
from benchmarks.faults.sides import SIDES

parser = argparse.ArgumentParser(prog="python -m benchmarks.faults", description=__doc__)
parser.add_argument("--only", action="append", choices=FAULTS, help="a fault; may be repeated")
parser.add_argument("--side", action="append", choices=SIDES, help="a column; may be repeated")
parser.add_argument("--pace", type=float, default=1, help="multiplies all times, on a busy machine")
options = parser.parse_args()
if not 0 < options.pace <= 10:
    parser.error(f"--pace must be above 0 and at most 10; got {options.pace}")

observations = measure(options.only or FAULTS, options.side or SIDES, options.pace)
print(table(observations))
for error in errors(observations):
    print(f"\n{error}", file=sys.stderr)
sys.exit(missed(observations) or bool(errors(observations)))
