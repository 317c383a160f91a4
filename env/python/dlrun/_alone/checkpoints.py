"""Saves checkpoints as a job does: the mark, the folder, the files, the manifest, and then the mark goes."""

from __future__ import annotations

import contextlib
import os
import threading
from pathlib import Path

from .._errors import FileSystemError, file_work, say
from .._values import CHECKPOINT_FOLDER, OWN_FOLDER
from . import manifest
from .claim import Claim
from .files import discard, make_folders, remove_tree, sync, sync_tree, write_new
from .ownership import own_checkpoint_folder
from .soundness import Summary, assess

# So that a checkpoint which is repaired later does not pass for newer than the work done since.
_ROOM_FOR_UNREADABLE = 1_000_000


def mark_path(root: Path, name: str) -> Path:
    return root / OWN_FOLDER / "open" / name


def _is_whole(directory: Path) -> bool:
    try:
        manifest.check_sizes(directory, manifest.read(directory).files)
    except (OSError, ValueError):
        return False
    return True


class Saver:
    """Holds the directory's claim while any checkpoint is open."""

    def __init__(self, root: Path, job: str, host: str) -> None:
        self.root = root
        self.job = job
        self._host = host
        self._lock = threading.RLock()  # The garbage collector may abort a dropped checkpoint at any point.
        self._claim: Claim | None = None
        self._open = 0
        self._sequence = 0
        self._known: dict[Path, Summary | None] = {}  # Their sequences are at most _sequence. None if it is damaged.

    def begin(self, step: int) -> OpenSave:
        with self._lock, file_work(f"begin the checkpoint of step {step}"):
            self._open += 1
            try:
                if self._claim is None:
                    self._claim = Claim(self.root, self.job, self._host)
                    own_checkpoint_folder(self.root)
                return OpenSave(self, self._claim, step, self._next_sequence())
            except BaseException:
                self.end()
                raise

    def end(self) -> None:
        with self._lock:
            self._open -= 1
            if self._open == 0 and self._claim is not None:
                claim, self._claim = self._claim, None
                claim.release()

    def committed(self, step: int) -> list[Summary]:
        """Without the damaged ones beyond `step`. They were skipped, so to be behind them is no sign of another run."""
        with self._lock:
            self._survey()
            return [one for path, one in self._known.items() if one and (one.step <= step or _is_whole(path))]

    def _next_sequence(self) -> int:
        self._survey()
        self._sequence += 1
        return self._sequence

    def _survey(self) -> None:
        """Reads each manifest only once, since a long run may have thousands."""
        known, room = {}, 0
        for directory in manifest.list_checkpoints(self.root):
            if directory in self._known:
                known[directory] = self._known[directory]
                continue
            try:
                summary = manifest.read(directory).summary
            except manifest.TooNew:
                raise
            except (OSError, ValueError):
                if not os.path.lexists(mark_path(self.root, directory.name)):
                    known[directory] = None
                    room += _ROOM_FOR_UNREADABLE
            else:
                known[directory] = summary
                self._sequence = max(self._sequence, summary.sequence)
        self._known = known
        self._sequence += room


class OpenSave:
    def __init__(self, saver: Saver, claim: Claim, step: int, sequence: int) -> None:
        self._saver = saver
        self._claim = claim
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
                earlier = self._saver.committed(self._step)
                if not sizes and earlier and max(earlier).files_with_data + max(earlier).empty_files:
                    raise FileSystemError(
                        f"step {self._step} was not committed: no rank wrote a file in it, though earlier checkpoints "
                        "have files; save into the directory that the checkpoint call gives"
                    )
                record = manifest.draft(self.directory, self._step, self._sequence, self._saver.job, metrics, sizes)
                assessed, warnings = assess(manifest.summarise(record, self.directory.name), earlier)
                self._claim.confirm()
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
