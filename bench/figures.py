"""What a row of the benchmark is, what one run of it gives, and the file that keeps the runs."""

import dataclasses
import json
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from support import Machine

BEST_PEER = "the best peer"


class NoRecovery(Exception):
    """A launcher has not brought the job back. For a peer that is a result. An argument is the sample all the same."""


@dataclass
class Contender:
    name: str
    argv: Sequence[object]
    place: str = "one node"  # Or "here"; or "ssh", "slurm" or "many hosts", which need the test cluster.
    within: Sequence[str] = ()  # Gets the allocation; not measured.
    env: dict[str, str] = field(default_factory=dict)
    most_runs: int | None = None  # For one that is slow or steady.
    is_peer: bool = False  # A tool that a user could run instead, as opposed to a lower bound or a variant of dlrun.


@dataclass
class Target:
    limit: float
    times: str | None = (
        None  # The contender, or BEST_PEER, that `limit` is a multiple of; else it is in the row's unit.
    )
    of: str = "dlrun"  # In a row without this contender, the target is for the worst of them all.


@dataclass
class Row:
    name: str
    title: str
    measure: Callable[[Machine, Contender], float]
    contenders: list[Contender]
    unit: str = "ms"
    repetitions: int = 3
    target: Target | None = None
    warms_up: bool = True  # Pointless where no start is timed.
    is_share_kept: bool = False  # A percentage of which more is better. Ratios are then of what is lost.

    def cost(self, figure: float) -> float:
        return 100 - figure if self.is_share_kept else figure


@dataclass
class Figure:
    median: float
    least: float
    most: float
    runs: int
    unrecovered: int = 0  # Runs in which the job did not come back.

    @staticmethod
    def of(samples: Sequence[float], unrecovered: int = 0) -> "Figure":
        median, least, most = (float(f"{it:.5g}") for it in (statistics.median(samples), min(samples), max(samples)))
        return Figure(median, least, most, len(samples), unrecovered)


@dataclass
class Run:
    """It is saved and replaced whole, so a ratio never mixes two runs."""

    setting: str  # The hardware and the versions.
    figures: dict[str, Figure | str]  # For each contender, a Figure or the reason why it has none.

    @property
    def medians(self) -> dict[str, float]:
        return {name: figure.median for name, figure in self.figures.items() if isinstance(figure, Figure)}


def best_peer(row: Row, run: Run) -> str | None:
    peers = [it.name for it in row.contenders if it.is_peer and it.name in run.medians]
    return min(peers, key=lambda name: row.cost(run.medians[name]), default=None)


def ratio_to_best_peer(row: Row, run: Run) -> float | None:
    peer = best_peer(row, run)
    return row.cost(run.medians["dlrun"]) / row.cost(run.medians[peer]) if peer and "dlrun" in run.medians else None


def meets(row: Row, run: Run) -> bool | None:
    """None if the row has no target, or if a figure that it depends on was not measured."""
    if not (target := row.target):
        return None
    judged = [target.of] if target.of in run.figures else list(run.figures)
    basis = (best_peer(row, run) or BEST_PEER) if target.times == BEST_PEER else target.times
    scale = run.medians.get(basis) if basis else 1
    if not scale or not run.medians.keys() >= set(judged):
        return None
    return max(row.cost(run.medians[name]) for name in judged) <= row.cost(target.limit * scale)


def load(path: Path) -> dict[str, Run]:
    saved = json.loads(path.read_text()) if path.exists() else {}
    return {
        row: Run(
            run["setting"], {key: it if isinstance(it, str) else Figure(**it) for key, it in run["figures"].items()}
        )
        for row, run in saved.items()
    }


def save(path: Path, runs: dict[str, Run]) -> None:
    """A line for each row, so that git can merge rows that were measured apart."""
    lines = [f"{json.dumps(row)}: {json.dumps(dataclasses.asdict(run))}" for row, run in runs.items()]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")
