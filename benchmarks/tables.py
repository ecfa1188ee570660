"""Markdown tables, drawn from the results alone."""

from itertools import groupby


def document(sections):
    used = {f"{name} {it}" for each in sections.values() for name, it in each["packages"].items()}
    head = f"# Benchmarks\n\nMeasured with {', '.join(sorted(used))}.\n"
    return "\n".join([head, *map(section_text, sections.values())])


def section_text(section):
    parts = [f"## {section['title']}"]
    if "table" in section:
        parts.append(section["table"].strip())
    for kind, rows in groupby(section["rows"], key=lambda row: row["kind"]):
        parts.append(_table([_CELLS[kind](row) for row in rows]))
    if "error" in section:
        parts.append(f"**FAILED:** {section['error']}")
    about = f"{section['setting']}. Rounds: {section['rounds']}. Took {section['seconds']:.0f} s."
    return "\n\n".join([*parts, about]) + "\n"


def number(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def advantage(row):
    if row["advantage"] is not None:
        return f"{row['advantage']:.1f}x"
    return "not late" if row["heeler"] <= 0 else "the peer is not late"


def _table(rows):
    """Leaves out a column that is empty in every row."""
    columns = [name for name in rows[0] if any(row[name] for row in rows)]
    lines = [columns, ["---"] * len(columns), *([row[name] for name in columns] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _comparison(row):
    others = sorted(row["others"].items(), key=lambda it: it[1], reverse=not row["less_is_better"])
    return {
        "Measure": f"{row['title']}, {row['unit']}",
        "Heeler": number(row["heeler"]),
        "Against": "; ".join(f"{name}: {number(figure)}" for name, figure in others),
        "Advantage": advantage(row),
        "Floor": _marked(row, _times(row["floor"])),
        "Goal": _times(row["goal"]),
    }


def _figure(row):
    bounds = [f"at {end} {row[end]:g}" for end in ("least", "most") if row[end] is not None]
    return {
        "Measure": row["title"],
        "Figure": number(row["value"]),
        "Floor": _marked(row, ", ".join(bounds)),
        "Goal": row["goal"] or "",
    }


def _series(row):
    def listed(values):
        return " / ".join(map(number, values))

    return {
        "Measure": f"{row['title']}: {' / '.join(row['points'])}",
        "Through": row["line"] or "",
        "Figures": f"{listed(row['values'])} {row['unit']}",
        "For each": f"{row['per']}: {listed(row['per_unit'])}" if row["per"] else "",
        "Growth": f"{row['growth']:.2f}x" if row["most"] else "",
        "At most": _marked(row, _times(row["most"])),
    }


def _times(factor):
    return f"{factor:g}x" if factor else ""


def _marked(row, bound):
    return f"{bound} MISSED" if row["missed"] else bound


_CELLS = {"comparison": _comparison, "figure": _figure, "series": _series}
