"""What a node has of the checkpoints of a job under --sync.

The copy's store keeps four lists for this:

    saves       What has been saved on this node.
    runs        When each run began here, which tells which of them has written a file. Each running job
                holds a lock on one byte of runs.lock.
    chosen      The manifests that the last exchange has given to every node.
    replicas    The files that were brought here, and may be replaced or removed.
"""

from __future__ import annotations

import collections
import contextlib
import fcntl
import functools
import glob
import json
import os
import re
import shutil
import time
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from . import stage
from .choice import Part, Report, Run
from .file_server import files_of, stamp_of
from .manifests import NUMBER, File, Link, Manifest, Save, newest_of, shape_of, with_series

TOP, STORE = os.environ["DLRUN_SYNC_TOP"], os.environ["DLRUN_SYNC_STORE"]
MAIN_COPY = os.path.splitext(STORE)[0]

_RUNS_KEPT = 100


class Replica(NamedTuple):
    save: str
    stamp: tuple[int, ...]


def this_attempt() -> tuple[str, str]:
    return os.environ.get("DLRUN_JOB_ID", ""), os.environ.get("DLRUN_ATTEMPT", "")


def path_of(name: str) -> str:
    return os.path.join(TOP, name)


def _name_of(path: str) -> str:
    """Takes a real path, which a link in a side copy may have led to the main one."""
    copies = os.path.realpath(os.path.dirname(TOP)) + "/"
    return path[len(copies) :].partition("/")[2] if path.startswith(copies) else path


def stamp(name: str) -> tuple[int, ...]:
    return stamp_of(path_of(name))


def note_save(path: str) -> None:
    rank = "" if os.path.isdir(path) else os.environ.get("RANK", "0")
    if name := _name_of(path):
        with contextlib.suppress(OSError), open(f"{STORE}/saves", "a") as saves:
            saves.write("\n" + json.dumps([name, time.time_ns(), *this_attempt(), rank]))


def _read(name: str) -> str:
    with contextlib.suppress(FileNotFoundError), open(f"{STORE}/{name}") as file:
        return file.read()
    return ""


def _write(name: str, value: object) -> None:
    with open(f"{STORE}/{name}.new", "w") as file:
        json.dump(value, file)
    os.replace(file.name, f"{STORE}/{name}")


def _parse(text: str) -> Any:
    with contextlib.suppress(ValueError):  # A kill or a power cut may have left a part.
        return json.loads(text)
    return []


@contextlib.contextmanager
def locked() -> Iterator[None]:
    """Two jobs may share a copy."""
    with open(f"{STORE}/replicas.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def own_id() -> str:
    return _read("id")


def _read_saves() -> dict[str, Save]:
    return with_series([Save(*fields) for fields in map(_parse, _read("saves").splitlines()) if fields])


def list_newest() -> list[Save]:
    return newest_of(save for save in _read_saves().values() if stamp(save.name))


class _Span(NamedTuple):
    run: Run
    began: int
    closed: int = 0  # When an exchange first found its job to have ended, or was that of its job's next run.


def _read_runs() -> list[_Span]:
    runs = [_Span(Run.from_fields(run), *times) for run, *times in _parse(_read("runs"))]
    return [_Span(Run("before " + own_id(), "", (own_id(),)), 0, runs[0].began if runs else 0), *runs]


def _run_of(modified: int, job: str, runs: list[_Span]) -> Run:
    then = [it.run for it in reversed(runs) if it.began <= modified and not 0 < it.closed <= modified]
    return next((run for run in then if run.job == job), then[0] if then else runs[0].run)


def last_run() -> Run:
    return _read_runs()[-1].run


@functools.lru_cache(maxsize=None)
def _lock_of_jobs() -> int:
    """To close any descriptor of the file would release this process's lock."""
    return os.open(f"{STORE}/runs.lock", os.O_RDWR | os.O_CREAT)


def _is_another_running(job: str) -> bool:
    if job == this_attempt()[0]:
        return False
    try:
        for operation in (fcntl.LOCK_EX | fcntl.LOCK_NB, fcntl.LOCK_UN):
            fcntl.lockf(_lock_of_jobs(), operation, 1, zlib.crc32(job.encode()))
    except OSError:
        return True
    return False


def read_chosen() -> list[Manifest]:
    return [Manifest.from_fields(it) for it in _parse(_read("chosen"))]


def note_run(run: Run, chosen: list[Manifest]) -> None:
    _write("chosen", chosen)
    fcntl.lockf(_lock_of_jobs(), fcntl.LOCK_SH, 1, zlib.crc32(run.job.encode()))
    now = stamp_of(f"{STORE}/chosen")[0]  # A file's time comes from a coarser clock than time.time's.
    earlier = [it if it.closed or _is_another_running(it.run.job) else it._replace(closed=now) for it in _read_runs()]
    _write("runs", [*earlier[1:][-_RUNS_KEPT:], _Span(run, now)])


def read_replicas() -> dict[str, Replica]:
    """Those that no rank has written over since."""
    replicas = {name: Replica(save, tuple(found)) for name, save, found in _parse(_read("replicas"))}
    return {name: replica for name, replica in replicas.items() if replica.stamp == stamp(name)}


def write_replicas(replicas: dict[str, Replica]) -> None:
    _write("replicas", [[name, *replica] for name, replica in replicas.items()])


def find_alike(save: str) -> list[str]:
    """Only one of the nodes that write a folder together takes note of it."""
    top = path_of("") if not os.path.isabs(save) else ""
    paths = glob.glob(glob.escape(top) + re.sub(NUMBER, "*", glob.escape(save)))
    return [path[len(top) :] for path in paths if shape_of(path[len(top) :]) == shape_of(save)]


def report(saves: dict[str, str], in_mirrors: dict[str, tuple[int, ...]]) -> Report:
    """Takes the job that has last made each save, since the runs of two jobs may overlap."""
    notes, replicas, runs, owner = _read_saves(), read_replicas(), _read_runs(), own_id()
    in_copy, parts = {}, []
    for save, job in saves.items():
        by_run = collections.defaultdict(list)
        for name in (save + rest for rest in files_of(path_of(save))):
            if found := stamp(name):
                in_copy[name] = found
                if name not in replicas:
                    by_run[_run_of(found[0], job, runs)].append(File(name, found, owner))
        note, links = notes.get(save, Save(save)), tuple(list_links(save)) if by_run else ()
        parts += [Part(Manifest(note, tuple(sorted(files)), links), run) for run, files in by_run.items()]
    open_runs = [it.run for it in runs if not it.closed]
    other_jobs = [run.job for run in open_runs if _is_another_running(run.job)]
    return Report(owner, [run.id for run in open_runs], other_jobs, parts, in_copy, in_mirrors)


def list_links(save: str) -> list[Link]:
    """Those beside the save or above it that lead to it, into it, or to a folder of it."""
    links, folders = [], [os.path.dirname(save)]
    while folders[-1] and not os.path.isabs(save):
        folders.append(os.path.dirname(folders[-1]))
    for folder in folders:
        with contextlib.suppress(OSError):
            for entry in [it for it in os.scandir(path_of(folder)) if it.is_symlink()]:
                name, target = os.path.join(folder, entry.name), _name_of(os.path.realpath(entry.path))
                if target != name and (f"{save}/".startswith(f"{target}/") or target.startswith(f"{save}/")):
                    made = entry.stat(follow_symlinks=False).st_mtime_ns
                    links.append(Link(made, name, os.path.relpath(path_of(target), path_of(folder))))
    return links


def make_links(links: Iterable[Link]) -> None:
    for link in {it.name: it for it in sorted(links)}.values():
        path = path_of(link.name)
        is_free = os.path.islink(path) or not os.path.exists(path)
        if is_free and os.path.realpath(path) != os.path.realpath(f"{os.path.dirname(path)}/{link.target}"):
            with contextlib.suppress(FileNotFoundError):
                os.remove(path)
            os.makedirs(os.path.dirname(path), exist_ok=True)
            os.symlink(link.target, path)
            os.utime(path, ns=(link.time, link.time), follow_symlinks=False)


def set_aside(name: str, save: str) -> str:
    """Returns the folder that it is then in. Outside the copy, that is on the same disk."""
    if os.path.isabs(name):
        return os.path.dirname(stage.set_aside(name, "older", beside=save))
    folder = f"{MAIN_COPY}.set-aside/{time.strftime('%Y%m%d-%H%M')}"
    place = f"{folder}/{name}"
    while os.path.lexists(place):
        place += "~"
    os.makedirs(os.path.dirname(place), exist_ok=True)
    shutil.move(path_of(name), place)
    return folder
