"""Keeps docs/benchmarks.md and its chart in step with the saved figures."""

from bench import chart, figures, table

START, END = "<!-- ./dev bench --save writes from here -->", "<!-- to here -->"


class Page:
    def __init__(self, folder, rows):
        self.rows = rows
        self.text, self.chart, self.figures = (folder / f"benchmarks.{kind}" for kind in ["md", "svg", "json"])

    def update(self, new_runs):
        """Replaces the saved runs of these rows, and keeps the others."""
        measured = self._measured(new_runs)
        figures.save(self.figures, {row.name: run for row, run in measured})
        before, started, rest = self.text.read_text().partition(START)
        _, ended, after = rest.partition(END)
        if not (started and ended):
            raise SystemExit(f"bench: {self.text} has no place for the table; add the lines {START} and {END}")
        self.text.write_text(f"{before}{START}\n\n{table.render(measured)}\n\n{END}{after}")
        self.chart.write_text(chart.render(measured))

    def unexplained_misses(self):
        """The rows that miss their target and that no heading names."""
        headings = "".join(line for line in self.text.read_text().splitlines() if line.startswith("#"))
        missed = [row.name for row, run in self._measured({}) if figures.is_missed(row, run)]
        return [name for name in missed if f"`{name}`" not in headings]

    def _measured(self, new_runs):
        runs = figures.load(self.figures) | new_runs
        return [(row, runs[row.name]) for row in self.rows if row.name in runs]
