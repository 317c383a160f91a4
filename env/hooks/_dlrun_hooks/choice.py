"""Decides from the nodes' reports which checkpoints every node is to have. It does no I/O.

A save is never put together from the files of two runs: with other ranks on a node, a shard's name may be another's.
"""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import Any, NamedTuple

from .manifests import File, Manifest, Save, newest_of, numbers_of, shape_of


class Run(NamedTuple):
    """One program on one set of nodes, from its exchange of checkpoints on."""

    id: str
    job: str
    owners: tuple[str, ...]

    @staticmethod
    def from_fields(fields: Sequence[Any]) -> Run:
        return Run(fields[0], fields[1], tuple(fields[2]))


class Part(NamedTuple):
    """What one run has written of a save on one node."""

    manifest: Manifest
    run: Run


class Report(NamedTuple):
    owner: str
    open_runs: list[str]  # No exchange has changed what these have written here.
    other_jobs: list[str]  # That are running here.
    parts: list[Part]
    in_copy: dict[str, tuple[int, ...]]  # The stamps of the saves' files, wherever they have come from.
    in_mirrors: dict[str, tuple[int, ...]]

    @staticmethod
    def from_fields(fields: Sequence[Any]) -> Report:
        parts = [Part(Manifest.from_fields(manifest), Run.from_fields(run)) for manifest, run in fields[3]]
        in_copy, in_mirrors = ({name: tuple(stamp) for name, stamp in it.items()} for it in fields[4:])
        return Report(fields[0], fields[1], fields[2], parts, in_copy, in_mirrors)

    def has(self, file: File) -> bool:
        return file.stamp in (self.in_copy.get(file.name), self.in_mirrors.get(file.name))


class Choice(NamedTuple):
    chosen: list[Manifest]
    torn: list[str]  # Saves that lack a lost node's part, and would be found before a chosen one.
    incomplete: list[Manifest]  # The same, but with nothing to fall back to. The rest of their folders is older.


def choose(known: list[Manifest], reports: list[Report]) -> Choice:
    """`known` are those of earlier choices and of the mirrors. The first report is that of rank 0's node."""
    whole, broken, in_use = [], [], set()
    for manifest, run in _join_parts(reports):
        if any(_is_within(manifest, it) and not _is_removed(it, reports) for it in known):
            continue
        if _is_whole(manifest, run, reports):
            whole.append(manifest)
        elif any(run.job in report.other_jobs for report in reports):
            in_use.add(manifest.save.name)
        elif any(run.id in report.open_runs for report in reports):
            broken.append(manifest)
    for manifest in known:
        is_fallback = any(_comes_before(manifest.save, it.save) for it in broken)  # It was pruned for that one.
        if (is_fallback or not _is_removed(manifest, reports)) and (found := as_available(manifest, reports)):
            whole.append(found)

    best: dict[str, Manifest] = {}
    for manifest in (it for it in whole if it.save.name not in in_use):
        if (rival := best.get(manifest.save.name)) is None or _is_later(manifest, rival):
            best[manifest.save.name] = manifest
    newest = newest_of(manifest.save for manifest in best.values())
    choice = Choice([_with_owners(best[save.name], reports) for save in newest], [], [])
    for manifest in broken:
        save = manifest.save
        if save.name in in_use or any(it.name == save.name or it.follows(save) for it in newest):
            continue
        if any(_comes_before(it, save) for it in newest):
            choice.torn.append(save.name)
        elif manifest.needed_files():
            choice.incomplete.append(manifest)
    return choice


def _is_within(part: Manifest, manifest: Manifest) -> bool:
    return {file[:2] for file in part.files} <= {file[:2] for file in manifest.files}


def _comes_before(save: Save, other: Save) -> bool:
    """By time or by number, as a script may search by either."""
    is_lower = numbers_of(save.name) < numbers_of(other.name)
    return shape_of(save.name) == shape_of(other.name) and (save.time < other.time or is_lower)


def _is_removed(manifest: Manifest, reports: list[Report]) -> bool:
    """By the script or the user. While an owner is away, it may have been pruned for a save that is now torn."""
    copies, files = {report.owner: report.in_copy for report in reports}, manifest.needed_files()
    return all(file.owner in copies for file in files) and any(file.name not in copies[file.owner] for file in files)


def as_available(manifest: Manifest, reports: list[Report]) -> Manifest | None:
    found = manifest._replace(files=tuple(it for it in manifest.files if any(report.has(it) for report in reports)))
    return found if found.needed_parts() == manifest.needed_parts() else None


def _join_parts(reports: list[Report]) -> list[Part]:
    groups = collections.defaultdict(list)
    for manifest, run in (part for report in reports for part in report.parts):
        save = manifest.save
        groups[save.name, run, 0 if manifest.is_folder else save.number].append(manifest)
    joined = []
    for (_, run, _), parts in groups.items():
        files, links = sum((it.files for it in parts), ()), sum((it.links for it in parts), ())
        note = max((it.save for it in parts), key=lambda it: it.time)
        joined.append(Part(Manifest(note._replace(time=max(file.stamp[0] for file in files)), files, links), run))
    return joined


def _is_whole(manifest: Manifest, run: Run, reports: list[Report]) -> bool:
    """A node of its run may be away, or have lost its part to a later exchange."""
    if not manifest.is_folder:
        return True
    files = manifest.needed_files()
    first = {file.name for file in files if file.owner == run.owners[0]}
    if not first or set(run.owners) <= {report.owner for report in reports if run.id in report.open_runs}:
        return bool(first)
    is_sharded = manifest.has_shards or any(file.name not in first for file in files)
    return not is_sharded or set(run.owners) <= {file.owner for file in files}


def _is_later(manifest: Manifest, rival: Manifest) -> bool:
    """Within one attempt, the count of a file's saves tells it without the nodes' clocks."""
    own, other = manifest.save, rival.save
    if own.rank and (own.job, own.attempt) == (other.job, other.attempt) and own.number != other.number:
        return own.number > other.number
    return (own.time, len(manifest.files)) > (other.time, len(rival.files))


def _with_owners(manifest: Manifest, reports: list[Report]) -> Manifest:
    """Rank 0's node takes over a save that has lost an owner."""
    if {file.owner for file in manifest.needed_files()} <= {report.owner for report in reports}:
        return manifest
    return manifest._replace(files=tuple(file._replace(owner=reports[0].owner) for file in manifest.files))


def is_followed(name: str, time: int, chosen: list[Manifest]) -> bool:
    return any(it.save.name != name and it.save.follows(Save(name, time)) for it in chosen)
