"""Files that appear whole or not at all."""

from __future__ import annotations

import errno
import os
from pathlib import Path

from .._errors import UsageError, file_work
from .._values import OWN_FOLDER, why_reserved
from .files import discard, make_folders, remove_tree, sync, sync_tree

_AT_FDCWD = -100
_RENAME_EXCHANGE = 2


def _locate(root: Path, name: Path) -> Path:
    """Follows the links on the way to `name`, but not one in its last place."""
    real_root = Path(os.path.realpath(root))
    target = Path(os.path.realpath(root / name.parent)) / name.name
    if real_root not in target.parents:
        raise UsageError(f'"{name}" leads out of the output directory {root} by way of a link')
    if reason := why_reserved(target.relative_to(real_root).parts):
        raise UsageError(f'"{name}" leads by way of a link to {target}, which {reason}')
    return target


def _exchange(left: Path, right: Path) -> bool:
    """Swaps two names in one step, where the C library and the file system can."""
    try:
        import ctypes

        rename = ctypes.CDLL(None).renameat2
    except (ImportError, AttributeError):
        return False
    status: int = rename(_AT_FDCWD, os.fsencode(left), _AT_FDCWD, os.fsencode(right), _RENAME_EXCHANGE)
    return status == 0


def _replace(staged: Path, target: Path) -> None:
    """What was at `target` may end up in the staging folder."""
    try:
        os.replace(staged, target)
    except OSError as error:
        # One of the two is a directory.
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST, errno.EISDIR, errno.ENOTDIR):
            raise
        if _exchange(staged, target):
            return
        aside = staged.with_name("old" if staged.name != "old" else "older")
        os.rename(target, aside)
        try:
            os.rename(staged, target)
        except BaseException:
            os.rename(aside, target)
            raise


class Staged:
    def __init__(self, root: Path, name: Path) -> None:
        self._root = root
        self._name = name
        self.path = root / OWN_FOLDER / "staging" / os.urandom(8).hex() / name.name
        with file_work(f'publish "{name}"'):
            _locate(root, name)
            make_folders(self.path.parent.parent)
            self.path.parent.mkdir()

    def commit_publication(self) -> None:
        try:
            with file_work(f'publish "{self._name}"'):
                if not os.path.lexists(self.path):
                    raise UsageError(f'cannot publish "{self._name}": nothing was written to {self.path}')
                sync_tree(self.path)
                target = _locate(self._root, self._name)
                make_folders(target.parent)
                _replace(self.path, target)
                sync(target.parent)
        finally:
            discard(self.path.parent)

    def abort(self, reason: str) -> None:
        discard(self.path.parent)


def remove(root: Path, name: Path) -> None:
    with file_work(f'remove "{name}"'):
        target = _locate(root, name)
        remove_tree(target)
        if target.parent.is_dir():
            sync(target.parent)
