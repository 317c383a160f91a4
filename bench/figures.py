"""One run of a row, how it stands against the row's target, and the file that keeps the runs."""

import dataclasses
import json
import statistics
from dataclasses import dataclass


@dataclass
class Figure:
    median: float
    least: float
    most: float
    runs: int

    @staticmethod
    def of(samples):
        values = (statistics.median(samples), min(samples), max(samples))
        return Figure(*(float(f"{value:.5g}") for value in values), len(samples))


@dataclass
class Run:
    """It is saved and replaced whole, so a ratio never mixes two runs."""

    setting: str  # The hardware and the versions.
    figures: dict  # For each contender, a Figure or the reason why it has none.

    def median(self, name):
        figure = self.figures.get(name)
        return figure.median if isinstance(figure, Figure) else None


def judged(run):
    """The contenders that a target is for."""
    return ["dlrun"] if "dlrun" in run.figures else list(run.figures)


def standing(target, run, name):
    """The contender's figure in the terms of target.limit; None if it or the peer was not measured."""
    median, scale = run.median(name), run.median(target.times) if target.times else 1
    return None if median is None or not scale else median / scale


def worst_standing(target, run):
    standings = [standing(target, run, name) for name in judged(run)]
    return None if None in standings else max(standings)


def is_missed(row, run):
    worst = worst_standing(row.target, run) if row.target else None
    return worst is not None and worst > row.target.limit


def unit_of_target(row):
    return f"x {row.target.times}" if row.target.times else row.unit


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")


def load(path):
    def figure(saved):
        return saved if isinstance(saved, str) else Figure(**saved)

    saved_runs = json.loads(path.read_text()) if path.exists() else {}
    return {
        row: Run(run["setting"], {name: figure(saved) for name, saved in run["figures"].items()})
        for row, run in saved_runs.items()
    }


def save(path, runs):
    """A line for each row, so that git can merge rows that were measured apart."""
    lines = [f"{json.dumps(row)}: {json.dumps(dataclasses.asdict(run))}" for row, run in runs.items()]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")
