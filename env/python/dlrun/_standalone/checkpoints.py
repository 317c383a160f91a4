"""Chooses the checkpoint to resume from, and saves as a job does: the mark, the folder, the files, the manifest, and
then the mark goes."""

from __future__ import annotations

import contextlib
import os
import threading
from pathlib import Path

from .._errors import FileSystemError, file_work, say
from .._values import CHECKPOINT_FOLDER, OWN_FOLDER
from . import manifest
from .files import discard, make_folders, remove_tree, sync, sync_tree, write_new
from .lease import Lease
from .ownership import own_checkpoint_folder
from .soundness import Summary, assess, explain_resume, in_resume_order

# So that a checkpoint which is repaired later does not pass for newer than the work done since.
_ROOM_FOR_UNREADABLE = 1_000_000


def mark_path(root: Path, name: str) -> Path:
    return root / OWN_FOLDER / "open" / name


def _examine(root: Path, directory: Path) -> Summary | str | None:
    """The summary of a committed checkpoint, what is wrong with a damaged one, or None for an unfinished one."""
    # A job may be at work here, so the mark is looked for both before and after.
    was_marked = os.path.lexists(mark_path(root, directory.name))
    try:
        content = manifest.read(directory)
    except manifest.TooNew:
        raise
    except (OSError, ValueError) as error:
        is_marked = was_marked or os.path.lexists(mark_path(root, directory.name))
        # One that merely cannot be read now may be a commit, mark or no mark.
        is_damaged = (isinstance(error, OSError) or not is_marked) and (directory.is_dir() or directory.is_symlink())
        return str(error) if is_damaged else None
    is_copy = content.summary.step != int(directory.name.split("-")[1])  # A save may begin by copying another.
    may_lack_parts = content.parts > 1  # On other nodes, until the mark goes.
    return None if was_marked and (is_copy or may_lack_parts) else content.summary


def _skip_damaged(root: Path, committed: list[Summary], hashes: bool) -> tuple[list[Summary], list[str]]:
    """The checkpoints in resume order from the first whole one on, and what is wrong with those before it."""
    ordered, damaged = in_resume_order(committed), []
    while ordered:
        directory = root / CHECKPOINT_FOLDER / ordered[0].name
        try:
            manifest.check_files(directory, hashes)
            break
        except (OSError, ValueError) as error:
            damaged.append(f"{directory}: {error}")
            del ordered[0]
    return ordered, damaged


def find_latest(root: Path) -> Path | None:
    """It changes nothing. If every checkpoint is damaged it raises, since None would start over."""
    with file_work(f"list the checkpoints in {root}"):
        directories = manifest.list_checkpoints(root)
    found = {directory: _examine(root, directory) for directory in directories}
    usable, damaged = _skip_damaged(root, [one for one in found.values() if isinstance(one, Summary)], hashes=True)
    damaged += [f"{directory}: {one}" for directory, one in found.items() if isinstance(one, str)]
    if damaged and not usable:
        raise FileSystemError(
            "cannot resume: every checkpoint is damaged. Repair one, or move them away to start over\n  "
            + "\n  ".join(damaged)
        )
    for problem in damaged:
        say(f"skipping the damaged checkpoint {problem}")
    if not usable:
        return None
    for sentence in explain_resume(usable[0], usable):
        say(sentence)
    return root / CHECKPOINT_FOLDER / usable[0].name


class Saver:
    """Holds the directory's lease while any checkpoint is open."""

    def __init__(self, root: Path, job: str, host: str) -> None:
        self.root = root
        self.job = job
        self._host = host
        self._lock = threading.RLock()  # The garbage collector may abort a dropped checkpoint at any point.
        self._lease: Lease | None = None
        self._open = 0
        self._sequence = 0
        self._known: dict[Path, Summary | str] = {}  # As from _examine. Their sequences are at most _sequence.

    def begin(self, step: int) -> OpenSave:
        with self._lock, file_work(f"begin the checkpoint of step {step}"):
            self._open += 1
            try:
                if self._lease is None:
                    self._lease = Lease(self.root, self.job, self._host)
                    own_checkpoint_folder(self.root)
                self._survey()
                self._sequence += 1
                return OpenSave(self, self._lease, step, self._sequence)
            except BaseException:
                self.end()
                raise

    def end(self) -> None:
        with self._lock:
            self._open -= 1
            if self._open == 0 and self._lease is not None:
                lease, self._lease = self._lease, None
                lease.release()

    def committed(self) -> list[Summary]:
        """Without the damaged ones that a resume skips: to be behind them is no sign of another run."""
        with self._lock:
            self._survey()
            summaries = [one for one in self._known.values() if isinstance(one, Summary)]
        return _skip_damaged(self.root, summaries, hashes=False)[0]

    def _survey(self) -> None:
        """Reads each manifest only once, since a long run may have thousands."""
        paths = manifest.list_checkpoints(self.root)
        found = {path: self._known.get(path) or _examine(self.root, path) for path in paths}
        self._sequence = max([self._sequence, *(one.sequence for one in found.values() if isinstance(one, Summary))])
        newly_damaged = [path for path, one in found.items() if isinstance(one, str) and path not in self._known]
        self._sequence += _ROOM_FOR_UNREADABLE * len(newly_damaged)
        self._known = {path: one for path, one in found.items() if one}


class OpenSave:
    def __init__(self, saver: Saver, lease: Lease, step: int, sequence: int) -> None:
        self._saver = saver
        self._lease = lease
        self._step = step
        self._sequence = sequence
        self.directory = saver.root / CHECKPOINT_FOLDER / f"step-{step:08}-{os.urandom(4).hex()}"
        self._mark = mark_path(saver.root, self.directory.name)
        make_folders(self._mark.parent)
        write_new(self._mark, b"")
        try:
            make_folders(self.directory.parent)
            self.directory.mkdir()
            sync(self.directory.parent)
        except BaseException:
            self._erase()
            raise

    def commit_save(self, metrics: dict[str, float], timeout: float | None) -> None:
        try:
            with file_work(f"commit the checkpoint of step {self._step}"):
                if os.path.lexists(self.directory / manifest.NAME):
                    raise FileExistsError(f"it holds a {manifest.NAME} already; leave that out when you copy files")
                sizes = sync_tree(self.directory)
                earlier = self._saver.committed()
                if not sizes and any(one.files_with_data + one.empty_files for one in earlier):
                    raise FileSystemError(
                        f"step {self._step} was not committed: no rank wrote a file in it, though earlier checkpoints "
                        "have files; save into the directory that the checkpoint call gives"
                    )
                record = manifest.draft(self.directory, self._step, self._sequence, self._saver.job, metrics, sizes)
                assessed, warnings = assess(manifest.summarise(record, self.directory.name), earlier)
                self._lease.confirm()
                manifest.write(self.directory, record, assessed)
        except BaseException:
            self._erase()
            raise
        else:
            discard(self._mark)
            for warning in warnings:
                say(warning)
        finally:
            self._saver.end()

    def abort(self, reason: str) -> None:
        try:
            self._erase()
        finally:
            self._saver.end()

    def _erase(self) -> None:
        """If it fails, the mark stays and tells the next job that this is debris."""
        with contextlib.suppress(OSError):
            remove_tree(self.directory / manifest.NAME)
            remove_tree(self.directory)
            if self.directory.parent.is_dir():
                sync(self.directory.parent)
            self._mark.unlink()
