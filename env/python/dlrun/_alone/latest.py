"""Chooses the checkpoint to resume from. It changes nothing."""

from __future__ import annotations

import hashlib
import os
from pathlib import Path

from .._errors import FileSystemError, file_work, say
from . import manifest
from .checkpoints import mark_path
from .soundness import explain_resume, in_resume_order


def _hash_file(path: Path) -> str:
    digest = hashlib.blake2b(digest_size=32)
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()


def _check_files(directory: Path, files: list[manifest.File]) -> None:
    manifest.check_sizes(directory, files)
    for file in files:
        if file.blake2b and _hash_file(directory / file.path) != file.blake2b:
            raise ValueError(f"{file.path} does not match its hash")


def find_latest(root: Path) -> Path | None:
    """The first whole checkpoint in resume order. If all are damaged it raises, since None would start over."""
    with file_work(f"list the checkpoints in {root}"):
        directories = manifest.list_checkpoints(root)
    committed, damaged = {}, []
    for directory in directories:
        # A job may be at work here, so the mark is looked for both before and after.
        was_marked = os.path.lexists(mark_path(root, directory.name))
        try:
            content = manifest.read(directory)
        except manifest.TooNew:
            raise
        except (OSError, ValueError) as error:
            is_marked = was_marked or os.path.lexists(mark_path(root, directory.name))
            # One that merely cannot be read now may be a commit, mark or no mark.
            if (isinstance(error, OSError) or not is_marked) and (directory.is_dir() or directory.is_symlink()):
                damaged.append(f"{directory}: {error}")
            continue
        # A save may begin by copying another checkpoint.
        is_copy = content.summary.step != int(directory.name.split("-")[1])
        may_lack_parts = content.parts > 1  # On other nodes, until the mark goes.
        if not (was_marked and (is_copy or may_lack_parts)):
            committed[content.summary] = (content, directory)

    latest = None
    for summary in in_resume_order(list(committed)):
        content, directory = committed[summary]
        try:
            _check_files(directory, content.files)
        except (OSError, ValueError) as error:
            damaged.append(f"{directory}: {error}")
        else:
            latest = directory
            for sentence in explain_resume(summary, list(committed)):
                say(sentence)
            break
    if damaged and latest is None:
        raise FileSystemError(
            "cannot resume: every checkpoint is damaged. Repair one, or move them away to start over\n  "
            + "\n  ".join(damaged)
        )
    for problem in damaged:
        say(f"skipping the damaged checkpoint {problem}")
    return latest
