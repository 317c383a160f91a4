"""How nodes that share no disk describe checkpoints to one another. A name is relative to the copy, if it is in it.

An owner is the id of the store on the node that has written a file, or that has taken it over from a lost one.
"""

from __future__ import annotations

import collections
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

NUMBER = "[0-9a-f]{6,}|[0-9]+"  # Or a hash.

_RANDOM_STATE = re.compile(r"/(rng_state|random_states)[^/]*$")  # Transformers and Accelerate resume without it.
_SHARD = re.compile(r"\.distcp$|zero_pp_rank_|_rank[0-9]+\.")  # PyTorch's, DeepSpeed's and Accelerate's.


class Save(NamedTuple):
    name: str
    time: int = 0
    job: str = ""  # Empty if no hook has taken note of it.
    attempt: str = ""
    rank: str = ""  # Of a single file. Ranks share a folder.
    number: int = 0  # How often that rank had saved under this name in that attempt.
    series: str = ""  # A regular expression for the names of the saves that this one follows, if there are any.

    def follows(self, other: Save) -> bool:
        """A node that returns may have an earlier save with a higher step, which its script would take."""
        is_next = re.fullmatch(self.series, other.name) and numbers_of(self.name) > numbers_of(other.name)
        return self.time > other.time and (self.name == other.name or bool(is_next))


class File(NamedTuple):
    name: str
    stamp: tuple[int, ...]
    owner: str


class Link(NamedTuple):
    """Such as latest.pt, which leads to a save."""

    time: int
    name: str
    target: str


class Manifest(NamedTuple):
    """The files that make one save whole. A name is there twice if two nodes have each written a file under it."""

    save: Save
    files: tuple[File, ...]
    links: tuple[Link, ...] = ()

    @staticmethod
    def from_fields(fields: Sequence[Any]) -> Manifest:
        files = tuple(File(name, tuple(stamp), owner) for name, stamp, owner in fields[1])
        return Manifest(Save(*fields[0]), files, tuple(Link(*it) for it in fields[2]))

    @property
    def is_folder(self) -> bool:
        return any(file.name != self.save.name for file in self.files)

    @property
    def has_shards(self) -> bool:
        return any(map(_SHARD.search, self.needed_parts()))

    def one_of_each_name(self) -> list[File]:
        return list({file.name: file for file in reversed(self.files)}.values())

    def needed_files(self) -> list[File]:
        return [file for file in self.files if not _RANDOM_STATE.search(file.name)]

    def needed_parts(self) -> set[str]:
        return {file.name[len(self.save.name) :] for file in self.needed_files()}


def shape_of(name: str) -> str:
    return re.sub(NUMBER, "0", name)


def numbers_of(name: str) -> list[int]:
    return [int(digits) for digits in re.findall("[0-9]+", name)]


def newest_of(saves: Iterable[Save]) -> list[Save]:
    by_age = sorted(saves, key=lambda it: it.time)
    last_of_each = {(save.job, save.attempt, save.series or save.name): save for save in by_age}.values()
    return [save for save in last_of_each if not any(other.follows(save) for other in last_of_each)]


def with_series(notes: list[Save]) -> dict[str, Save]:
    """The last note of each name. Only a number that changes within a job is a step: another may name a run."""
    groups = collections.defaultdict(list)
    for save in notes:
        groups[save.job, save.rank, shape_of(save.name)].append(save)
    series = {}
    for stage in (stage for group in groups.values() for stage in _split_into_stages(group)):
        series.update(dict.fromkeys(stage, _series_of(stage)))
    counts = collections.Counter(save._replace(time=0) for save in notes)
    last = {save.name: save for save in notes}
    return {name: it._replace(number=counts[it._replace(time=0)], series=series[it]) for name, it in last.items()}


def _split_into_stages(saves: list[Save]) -> Iterable[list[Save]]:
    """As with fold0/step-1, fold0/step-2 and fold1/step-1. The notes are in their order."""
    for depth in range(saves[0].name.count("/"), 0, -1):
        stages = collections.defaultdict(list)
        for save in saves:
            stages[tuple(save.name.split("/")[:depth])].append(save)
        if any(len({save.name for save in stage}) > 1 for stage in stages.values()):
            return stages.values()
    return [saves]


def _series_of(saves: list[Save]) -> str:
    steps = [(save.attempt, save.name) for save in saves]
    takes_turns = sum(before != after for before, after in zip(steps, steps[1:])) >= len(set(steps))
    names = {save.name for save in saves}
    if takes_turns or len(names) == 1:  # As expert0.pt and expert1.pt do.
        return ""
    columns = zip(*(re.split(f"({NUMBER})", name) for name in names))
    return "".join(re.escape(texts[0]) if len(set(texts)) == 1 else f"(?:{NUMBER})" for texts in columns)
