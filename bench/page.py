"""Writes the tables of docs/benchmarks.md and the README, and the chart, from the saved figures."""

from html import escape
from pathlib import Path

from bench import figures
from bench.figures import Figure, Row, Run, best_peer, meets, ratio_to_best_peer

Measured = list[tuple[Row, Run]]


class Page:
    """`headline` names the rows that the page and the README lead with."""

    def __init__(self, root: Path, rows: list[Row], headline: list[str]) -> None:
        self.rows = rows
        self.headline = headline
        self.readme = root / "README.md"
        self.text, self.chart, self.figures = (root / f"docs/benchmarks.{kind}" for kind in ["md", "svg", "json"])

    def update(self, new_runs: dict[str, Run]) -> None:
        """Replaces the saved runs of these rows, and keeps the others."""
        measured = self._measured(new_runs)
        figures.save(self.figures, {row.name: run for row, run in measured})
        leading = [(row, run) for name in self.headline for row, run in measured if row.name == name]
        _replace_block(self.text, "headline", headline_table(leading))
        _replace_block(self.text, "all rows", full_table(measured))
        _replace_block(self.readme, "headline", headline_table(leading))
        self.chart.write_text(chart(leading))

    def unexplained_misses(self) -> list[str]:
        """The rows that miss their target and that no item of a list begins with."""
        items = "".join(line.partition(":")[0] for line in self.text.read_text().splitlines() if line.startswith("- "))
        missed = [row.name for row, run in self._measured({}) if meets(row, run) is False]
        return [name for name in missed if f"`{name}`" not in items]

    def _measured(self, new_runs: dict[str, Run]) -> Measured:
        runs = figures.load(self.figures) | new_runs
        return [(row, runs[row.name]) for row in self.rows if row.name in runs]


def markers(block: str) -> tuple[str, str]:
    return f"<!-- ./dev bench --save writes this: {block} -->", f"<!-- end of {block} -->"


def _replace_block(path: Path, block: str, content: str) -> None:
    start, end = markers(block)
    before, started, rest = path.read_text().partition(start)
    _, ended, after = rest.partition(end)
    if not (started and ended):
        raise SystemExit(f"bench: {path} has no place for the table; add the lines {start} and {end}")
    path.write_text(f"{before}{start}\n\n{content}\n\n{end}{after}")


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _ratio(row: Row, run: Run) -> str:
    ratio = ratio_to_best_peer(row, run)
    return "" if ratio is None else f"{ratio:.2f}" + (" of the loss" if row.is_share_kept else "")


def _line(*cells: str) -> str:
    return "| " + " | ".join(cells) + " |"


def headline_table(measured: Measured) -> str:
    lines = [_line("Work", "dlrun", "Best peer", "dlrun / peer"), "|---|--:|--:|--:|"]
    for row, run in measured:
        amounts = {name: f"{_number(median)} {row.unit}" for name, median in run.medians.items()}
        peer = best_peer(row, run)
        theirs = f"{peer}, {amounts[peer]}" if peer else "not measured"
        lines.append(_line(row.title, amounts.get("dlrun", "not measured"), theirs, _ratio(row, run)))
    return "\n".join(lines)


def full_table(measured: Measured, with_ranges: bool = False) -> str:
    def show(figure: Figure | str) -> str:
        if isinstance(figure, str):
            return figure
        spread = f" ({_number(figure.least)} to {_number(figure.most)} in {figure.runs} runs)"
        lost = f" ({figure.unrecovered} of its runs did not recover)" if figure.unrecovered else ""
        return _number(figure.median) + (spread if with_ranges and figure.runs > 1 else "") + lost

    lines = [_line("Row", "Work", "Medians", "dlrun / best peer", "Target"), "|---|---|---|--:|---|"]
    rows_of_setting: dict[str, list[str]] = {}
    for row, run in measured:
        medians = "; ".join(f"{name}: {show(figure)}" for name, figure in run.figures.items())
        lines.append(_line(f"`{row.name}`", f"{row.title} ({row.unit})", medians, _ratio(row, run), _verdict(row, run)))
        rows_of_setting.setdefault(run.setting, []).append(f"`{row.name}`")
    for setting, names in rows_of_setting.items():
        lines += ["", f"Measured on {setting}" + (f": {', '.join(names)}." if len(rows_of_setting) > 1 else ".")]
    return "\n".join(lines)


def _verdict(row: Row, run: Run) -> str:
    if not (target := row.target):
        return ""
    verdict = {None: "not measured", True: "met", False: "**missed**"}[meets(row, run)]
    subject = "" if target.of == "dlrun" else f" for {target.of}"
    bound = "at least " if row.is_share_kept else ""
    return f"{bound}{target.limit:g} {f'x {target.times}' if target.times else row.unit}{subject}: {verdict}"


def chart(measured: Measured) -> str:
    """An SVG with a bar for each row, whose length is dlrun's figure as a share of the best peer's."""
    width, header, pitch = 900, 50, 22
    zero, equal, longest = 470, 630, 750  # Where a bar starts, where it equals the peer, and where it is cut off.
    better, worse, ink = "#2a6fb0", "#c8480f", "#1f2328"

    def text(x: int, y: int, content: str, anchor: str = "start") -> str:
        return f'<text x="{x}" y="{y}" fill="{ink}" text-anchor="{anchor}">{escape(content)}</text>'

    parts = [text(14, 22, "dlrun beside the best peer: shorter is better"), text(equal, header - 8, "peer", "middle")]
    top = header
    for row, run in measured:
        if (ratio := ratio_to_best_peer(row, run)) is None:
            continue
        length = min(max((equal - zero) * ratio, 1), longest - zero)
        parts += [
            text(zero - 8, top + 12, row.title.replace("`", "") + (": the loss" if row.is_share_kept else ""), "end"),
            f'<rect x="{zero}" y="{top}" width="{length:.0f}" height="14" fill="{worse if ratio > 1 else better}"/>',
            text(longest + 8, top + 12, f"{ratio:.2f} x {best_peer(row, run)}"),
        ]
        top += pitch
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{top + 14}"'
            f' viewBox="0 0 {width} {top + 14}" font-family="sans-serif" font-size="12">',
            f'<rect width="{width}" height="{top + 14}" rx="6" fill="#ffffff"/>',
            *parts,
            f'<path d="M{equal} {header - 4}V{top}" stroke="{ink}" stroke-dasharray="4 3"/>',
            "</svg>\n",
        ]
    )
