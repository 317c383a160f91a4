"""The figures as a Markdown table."""

from bench.figures import judged, number, standing, unit_of_target

HEADING = ["| Row | Launcher | Median | Range (runs) | dlrun / this | Target |", "|---|---|--:|--:|--:|---|"]


def render(measured):
    """Takes pairs of a Row and its Run."""
    lines = [line for row, run in measured for line in _lines(row, run)]
    return "\n".join([*HEADING, *lines, "", *_settings(measured)])


def _lines(row, run):
    title = f"`{row.name}`: {row.title}"
    for name, figure in run.figures.items():
        cells = [figure, "", ""]
        if not isinstance(figure, str):
            own = run.median("dlrun")
            ratio = number(own / figure.median) if name != "dlrun" and own is not None and figure.median else ""
            spread = f"{number(figure.least)} to {number(figure.most)} ({figure.runs})"
            cells = [f"{number(figure.median)} {row.unit}", spread if figure.runs > 1 else "(1)", ratio]
        yield "| " + " | ".join([title, name, *cells, _verdict(row, run, name)]) + " |"
        title = ""


def _verdict(row, run, name):
    if not row.target or name not in judged(run):
        return ""
    value = standing(row.target, run, name)
    verdict = "not measured" if value is None else "met" if value <= row.target.limit else "**missed**"
    return f"at most {row.target.limit:g} {unit_of_target(row)}: {verdict}"


def _settings(measured):
    rows_in = {}
    for row, run in measured:
        rows_in.setdefault(run.setting, []).append(f"`{row.name}`")
    if len(rows_in) == 1:
        return [f"Measured on {setting}." for setting in rows_in]
    return [f"- {', '.join(rows)}: measured on {setting}." for setting, rows in rows_in.items()]
