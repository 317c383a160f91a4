"""Keeps two output directories from sharing a checkpoints folder, as src/output/ownership.cpp does."""

from __future__ import annotations

import contextlib
import json
import os
from pathlib import Path

from .._errors import FileSystemError
from .._values import CHECKPOINT_FOLDER, OWN_FOLDER
from .files import discard, write_new
from .manifest import list_checkpoints


def _are_same(left: Path, right: Path) -> bool:
    try:
        return left.samefile(right)
    except (OSError, ValueError):
        return False


def _belongs_to(folder: Path, owner: Path, proof: Path) -> FileSystemError:
    return FileSystemError(
        f"'{folder}' leads to the checkpoints of another output directory, '{owner}'. Give this directory a "
        f"checkpoints folder of its own (cp -rL copies what a link leads to); if the other is no longer used, remove "
        f"'{proof}'"
    )


def own_checkpoint_folder(root: Path) -> None:
    """Raises if the folder is another output directory's. If it lies elsewhere, leaves a note that it is this one's."""
    folder = root / CHECKPOINT_FOLDER
    if not folder.is_dir() or not (folder.is_symlink() or folder.stat().st_dev != root.stat().st_dev):
        return
    target = folder.resolve()
    above = target.parent
    if target.name == CHECKPOINT_FOLDER and os.path.lexists(above / OWN_FOLDER) and not _are_same(above, root):
        raise _belongs_to(folder, above, above / OWN_FOLDER)

    path = folder / ".dlrun-owner"
    directory, inode = Path(os.fsencode(root.resolve()).decode(errors="replace")), root.stat().st_ino
    try:
        note = json.loads(path.read_bytes())
        owner, owner_inode, adopted = Path(note["directory"]), note["inode"], note["adopted"]
    except (OSError, ValueError, KeyError, TypeError):
        adopted = [checkpoint.name for checkpoint in list_checkpoints(root)]
    else:
        if (owner, owner_inode) == (directory, inode):
            return
        # A directory that was renamed keeps its inode, and a copy does not.
        was_renamed = owner_inode == inode and not _are_same(owner / CHECKPOINT_FOLDER, target)
        if not (owner == directory or _are_same(owner, root) or was_renamed):
            raise _belongs_to(folder, owner, path)
    discard(path)
    record = {"version": 1, "directory": str(directory), "inode": inode, "adopted": adopted}
    with contextlib.suppress(OSError):  # Without a note, nothing there is pruned.
        write_new(path, json.dumps(record, separators=(",", ":")).encode() + b"\n")
