"""Turns observations into a Markdown table and a verdict."""

from benchmarks.faults.cases import FAULTS
from benchmarks.faults.sides import SIDES

_VERDICTS = {True: "**Held**", False: "No", None: "ERROR"}


def table(observations):
    rows = {}
    for cell in observations["cells"]:
        row = rows.setdefault((cell["fault"], cell["form"]), {})
        row.setdefault(cell["side"], []).append(_words(cell))
    sides = list(next(iter(rows.values())))
    lines = [["Fault", "Tool", *(SIDES[side].title for side in sides)], ["---"] * (2 + len(sides))]
    lines += [
        [FAULTS[fault].title, form, *(". ".join(row[side]) for side in sides)]
        for (fault, form), row in rows.items()
    ]
    versions = ", ".join(map(" ".join, observations["versions"].items()))
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) + f"\nVersions: {versions}."


def missed(observations):
    """Whether Heeler failed to hold a row, with the isolation that its docs ask for there."""
    return any(
        not cell["held"]
        for cell in observations["cells"]
        if cell["side"] == "heeler"
        and (cell["isolation"] or not FAULTS[cell["fault"]].forms[cell["form"]].escapes_the_loop)
    )


def errors(observations):
    """For each cell that shows nothing: why, and the end of its host's output."""
    return [
        f"{cell['side']}, {cell['fault']}, {cell['form']}: {cell['seen']}\n{cell['error']}"
        for cell in observations["cells"]
        if cell["held"] is None
    ]


def _words(cell):
    option = f'With `isolation="{cell["isolation"]}"`, ' if cell["isolation"] else ""
    return f"{option}{_VERDICTS[cell['held']]}: {cell['seen']}"
