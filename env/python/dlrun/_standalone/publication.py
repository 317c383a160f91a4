"""Files that appear whole or not at all."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import stat
from pathlib import Path

from .._errors import FileSystemError, file_work
from .._values import CHECKPOINT_FOLDER, OWN_FOLDER, is_checkpoint_name, why_reserved
from .files import discard, exchange, make_folders, remove_tree, sync, sync_tree, write_new

# NFS and FUSE keep a removed file under such a name for as long as it is open.
_PLACEHOLDER = re.compile(r"\.(nfs|fuse_hidden)[0-9a-f]{16,}")


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _is_reserved(root: Path, target: Path) -> bool:
    """dlrun's own folders may themselves be links to other places in `root`."""
    own, checkpoints = _real(root / OWN_FOLDER), _real(root / CHECKPOINT_FOLDER)
    if why_reserved(target.relative_to(root).parts) or own in target.parents:
        return True
    if target in (own, *own.parents, checkpoints, *checkpoints.parents):
        return True
    return checkpoints in target.parents and is_checkpoint_name(target.relative_to(checkpoints).parts[0])


def _locate(root: Path, name: Path) -> Path:
    """Follows the links on the way to `name`, but not one in its last place."""
    real_root, target = _real(root), _real(root / name.parent) / name.name
    is_inside = real_root in target.parents
    if is_inside and not _is_reserved(real_root, target):
        return target
    place = "kept by dlrun" if is_inside else "outside the output directory"
    raise FileSystemError(f'the name "{name}" leads by way of a link to {target}, which is {place}')


def _new_staging_name(root: Path) -> Path:
    folder = root / OWN_FOLDER / "staging"
    make_folders(folder)
    return folder / os.urandom(8).hex()


def _replace_in_two_steps(name: Path, staged: Path, target: Path) -> None:
    """For file systems such as NFS. If it is cut short, the next job finds the note and puts the old one back."""
    aside = staged.parent.with_suffix(".replaced")
    aside.mkdir()
    try:
        write_new(aside / "name", os.fsencode(name))
        sync(aside.parent)
        os.rename(target, aside / "old")
        os.rename(staged, target)
    finally:
        if not os.path.lexists(target):
            os.rename(aside / "old", target)
        sync(target.parent)
        remove_tree(aside / "name")  # First, so that a half-removed directory is never put back.
        sync(aside)
        discard(aside)


def _put_folder(name: Path, staged: Path, target: Path) -> None:
    """What was at `target` may end up at `staged`."""
    mode = stat.S_IMODE(staged.stat().st_mode)
    is_read_only = not mode & stat.S_IWUSR  # Such a folder cannot move to another parent.
    if is_read_only:
        staged.chmod(mode | stat.S_IWUSR)
    try:
        os.rename(staged, target)
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST, errno.ENOTDIR):
            raise
        if not exchange(staged, target):
            _replace_in_two_steps(name, staged, target)
    if is_read_only:
        target.chmod(mode)


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


class Staged:
    def __init__(self, root: Path, name: Path) -> None:
        self._root = root
        self._name = name
        with file_work(f'publish "{name}"'):
            _locate(root, name)
            self.path = _new_staging_name(root) / name.name
            self.path.parent.mkdir()

    def commit_publication(self) -> None:
        try:
            with file_work(f'publish "{self._name}"'):
                if not os.path.lexists(self.path):
                    raise FileSystemError(f'cannot publish "{self._name}": nothing was written to {self.path}')
                self._refuse_sidecars()
                sync_tree(self.path)
                target = _locate(self._root, self._name)
                make_folders(target.parent)
                if _is_folder(self.path):
                    _put_folder(self._name, self.path, target)
                else:
                    os.replace(self.path, target)
                sync(target.parent)
        finally:
            discard(self.path.parent)

    def _refuse_sidecars(self) -> None:
        """Some libraries write more files beside the one they are asked for, which is useless without them."""
        names = sorted(os.listdir(self.path.parent))
        others = [f'"{name}"' for name in names if name != self.path.name and not _PLACEHOLDER.fullmatch(name)]
        if others:
            raise FileSystemError(
                f'cannot publish "{self._name}": {", ".join(others)} would be lost from beside it; '
                "publish a directory, and write all of the files into that"
            )

    def abort(self, reason: str) -> None:
        discard(self.path.parent)


def remove(root: Path, name: Path) -> None:
    with file_work(f'remove "{name}"'):
        doomed = target = _locate(root, name)
        if _is_folder(target):
            # Where it can, it leaves in one step, so that a kill leaves no part of it under its name.
            with contextlib.suppress(OSError):
                doomed = target.rename(_new_staging_name(root))
                sync(target.parent)
        remove_tree(doomed)
        if target.parent.is_dir():
            sync(target.parent)
