"""SVG charts, drawn from the results alone.

They have no background, and only middle tones, so that they read on light and dark pages.
"""

import math
from itertools import groupby

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullLocator

from benchmarks.tables import advantage, number

_INK, _OURS, _THEIRS, _MISSED = "#737d88", "#2f81f7", "#8b949e99", "#e5534b"
_LINES = _OURS, "#2da44e", "#c98a12", "#a371f7"
_WIDTH = 8.5
_INKED = "text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"
_STYLE = dict.fromkeys(_INKED, _INK) | {
    "svg.fonttype": "none",
    "svg.hashsalt": "heeler",  # the same results give the same file
    "font.sans-serif": ["Helvetica", "Arial", "DejaVu Sans"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "ytick.major.size": 0,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
}


def draw(sections, folder):
    """Writes headline.svg, and a chart for each section that has more than single figures."""
    groups = {name: section["rows"] for name, section in sections.items()}
    with matplotlib.rc_context(_STYLE):
        figures = {name: _comparisons(rows) or _series(rows) for name, rows in groups.items()}
        rows = [row for rows in groups.values() for row in rows if row.get("headline")]
        for name, figure in {"headline": rows and _headline(rows), **figures}.items():
            (path := folder / f"{name}.svg").unlink(missing_ok=True)
            if figure:
                figure.savefig(path, transparent=True, metadata={"Date": None, "Creator": None})


def _headline(rows):
    """A row with no ratio has its figures in words, and no bar."""
    figure = Figure((_WIDTH, 1.1 + 0.45 * len(rows)))
    axes = figure.subplots()
    for place, row in enumerate(rows):
        ratio = row["advantage"] or 1
        axes.barh(place, ratio - 1, 0.5, left=1, color=_MISSED if row["missed"] else _OURS)
        words = advantage(row) + (", floor missed" if row["missed"] else "")
        if row["advantage"] is None:
            figures = (number(it) for it in (row["heeler"], min(row["others"].values())))
            words += ":\n{} against {} {}".format(*figures, row["unit"])
        axes.annotate(
            words,
            (1, place),  # in a column of its own, so that it is not read as the goal's
            (10, 0),
            xycoords=("axes fraction", "data"),
            textcoords="offset points",
            va="center",
            weight=700,
        )
    marks = {"floor": {"marker": "|", "ms": 22}, "goal": {"marker": "D", "ms": 7, "mfc": "none"}}
    for name, mark in marks.items():
        places = [(row[name], place) for place, row in enumerate(rows) if row[name]]
        if places:
            axes.plot(*zip(*places, strict=True), ls="", mew=2, color=_LINES[2], label=name, **mark)
    axes.set_xscale("log")
    ratios = [row[it] for row in rows for it in ("advantage", "floor", "goal") if row[it]]
    axes.set_xticks(ticks := [0.5, 1, 2, 5, 10, 20, 50, 100, 200], [f"{it}x" for it in ticks])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set(xlim=(min(1, *ratios), max(20, *ratios) * 1.3), ylim=(len(rows) - 0.5, -0.5))
    axes.set_yticks(range(len(rows)), [row["headline"] for row in rows])
    axes.set_title("Times better than the best peer")
    figure.legend(loc="outside upper right", ncols=2, markerscale=0.7)
    return figure


def _comparisons(rows):
    if not (rows := [row for row in rows if row["kind"] == "comparison"]):
        return None
    heights = [1 + len(row["others"]) for row in rows]
    figure = Figure((_WIDTH, 0.25 * sum(heights) + 0.45 * len(rows)))
    panels = figure.subplots(len(rows), squeeze=False, height_ratios=heights).flat
    for axes, row in zip(panels, rows, strict=True):
        less = row["less_is_better"]
        others = sorted(row["others"].items(), key=lambda it: it[1], reverse=not less)
        names, values = zip(("Heeler", row["heeler"]), *others, strict=True)
        colors = [_MISSED if row["missed"] else _OURS, *[_THEIRS] * len(others)]
        axes.bar_label(axes.barh(names, values, color=colors), map(number, values), padding=4)
        notes = ", less is better" * less + ", floor missed" * row["missed"]
        axes.set_title(f"{row['title'].replace('`', '')} ({row['unit']}{notes})")
        axes.invert_yaxis()
        axes.margins(x=0.12)
        axes.xaxis.set_visible(False)
        axes.spines[:].set_visible(False)
    return figure


def _series(rows):
    rows = [row for row in rows if row["kind"] == "series"]
    if not (charts := [list(it) for _, it in groupby(rows, key=lambda row: row["title"])]):
        return None
    down = math.ceil(len(charts) / 2)
    figure = Figure((_WIDTH, 0.3 + 2.4 * down))
    for place, lines in enumerate(charts, 1):
        axes = figure.add_subplot(down, 2, place, yscale="log", ylabel=lines[0]["unit"])
        for row, color, marker in zip(lines, _LINES, "os^D", strict=False):
            axes.plot(row["points"], row["values"], marker=marker, color=color, label=row["line"])
        values = [value for row in lines for value in row["values"]]
        decades = math.floor(math.log10(min(values))), math.ceil(math.log10(max(values) * 1.2))
        axes.set(title=lines[0]["title"], ylim=[10**it for it in decades], xmargin=0.15)
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: number(value)))
        axes.yaxis.set_minor_locator(NullLocator())
    if rows[0]["line"]:
        legend = figure.axes[0].get_legend_handles_labels()
        figure.legend(*legend, loc="outside upper center", ncols=len(_LINES))
    return figure
