"""The witness: a folder outside the journal, with a file for each key and a line for each effect.

A line is written whole or not at all, and never late, so a starved machine cannot blur the count.
"""

from collections import Counter
from pathlib import Path

from heeler import CallRecord, Context, Retry

FOLDER = Path("book")
KEYED = "order"
"""The one effect whose repeats with the same key count once."""
_UNDONE = "undone"
_EFFECTS = ("order", "pay", "ship", "refund")
"""How the names of the tools that make entries begin."""


def enter(key, what):
    with (FOLDER / key).open("a") as page:
        page.write(f"{what}\n")


def has(key):
    return (FOLDER / key).exists() and (FOLDER / key).stat().st_size > 0


def find(ctx: Context, call: CallRecord) -> str:
    if not has(call.key):
        raise Retry
    return "found"


def take_back(ctx: Context, call: CallRecord) -> None:
    enter(call.key, _UNDONE)


def audit(folder, results):
    """Each task means to have each effect at most once."""
    pages = {page.name: page.read_text().split() for page in (folder / FOLDER).iterdir()}
    pages = {key: lines for key, lines in pages.items() if lines}
    times = Counter()
    for key, lines in pages.items():
        for what in set(lines) if KEYED in lines else lines:
            times[key if what == _UNDONE else key.partition("-")[0], what] += 1
    truth = {key: "undone" if _UNDONE in lines else "done" for key, lines in pages.items()}
    calls = [call for it in results for call in it.calls if call.tool.startswith(_EFFECTS)]
    record = {call.key: call.outcome for call in calls if call.outcome != "none"}
    unknown = {it.key for result in results for it in result.residue if it.kind == "unknown_effect"}
    keys = (truth.keys() | record.keys()) - unknown
    return {
        "effects": len(truth),
        "effects undone": sum(it == "undone" for it in truth.values()),
        "effects twice": sum(count > 1 for count in times.values()),
        "effects unaccounted for": sum(truth.get(key) != record.get(key) for key in keys),
    }
